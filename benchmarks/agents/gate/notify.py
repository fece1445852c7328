from service import ask, call


def overdue(order):
    days = order.get("days", 0)
    return days > 7 and order["amount"] > 0


def main():
    orders = ask("List the open invoices")
    limit = call("limits")["limit"]
    names = []
    owed = 0
    for order in orders:
        if overdue(order):
            names.append(order["name"])
            owed += order["amount"] * 100
    print("Overdue:", len(names))
    call("reminders", {"names": names, "cents": owed, "urgent": owed > limit, "within": 14})


main()
