"""A fix need not repeat the queries that the failure caused."""

AGENT = """
    import sqlite3
    db = sqlite3.connect("shop.db")
    db.execute("create table t (n)")
    try:
        db.execute("select nothing_here")
    except sqlite3.Error:
        db.execute("insert into t values ('survived')")
    items = []
    try:
        with db:
            db.execute("insert into t values (1)")
            print(1 / len(items))
    except ZeroDivisionError:
        db.execute("insert into t values ('failed')")
        raise
    """


def test_a_fix_that_commits_where_the_failure_rolled_back_is_cleared(project):
    project.write("agent.py", AGENT)
    run = project.record("agent.py", code=1)["trace_id"]
    project.edit("agent.py", "len(items)", "max(len(items), 1)")
    [verdict] = project.json("verify", run, code=3)
    assert verdict["verdict"] == "cleared"

    project.edit("agent.py", "with db:", "if db:")  # it now sends nothing that was not recorded
    [verdict] = project.json("verify", run, code=3)
    assert "ROLLBACK" in str(verdict["changes"]) and not verdict["drops_work"]

    project.edit("agent.py", """db.execute("insert into t values ('survived')")""", "pass")
    [verdict] = project.json("verify", run, code=1)
    assert verdict["verdict"] == "diverged"
