"""An authorizer is how a library learns which tables a statement names."""


def test_an_authorizer_is_called_again(project):
    run = project.round_trip(
        """
        import sqlite3

        def authorize(action, table, *_):
            print(action, table)
            return sqlite3.SQLITE_OK

        connection = sqlite3.connect("shop.db")
        connection.execute("CREATE TABLE orders (id)")
        connection.set_authorizer(authorize)
        connection.execute("SELECT * FROM orders LIMIT 0").fetchall()
        connection.set_authorizer(None)
        connection.execute("SELECT 1").fetchall()
        """
    )
    assert "orders" in run["stdout"]
