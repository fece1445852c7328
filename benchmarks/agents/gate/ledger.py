import sqlite3

from service import ask


def book(db, order):
    days = order.get("days", 0)
    fee = days * 2 + 5
    db.execute("INSERT INTO fees VALUES (?, ?)", (order["name"], fee))
    if order["amount"] > 100:
        db.execute("UPDATE accounts SET due = due + ? WHERE name = ?", (fee, order["name"]))


def main():
    db = sqlite3.connect("shop.db")
    for order in ask("List the open invoices"):
        book(db, order)
    db.execute("DELETE FROM accounts WHERE due = 0 AND closed = 1")
    db.commit()
    print("Booked")


main()
