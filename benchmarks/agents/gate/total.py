from service import ask


def charge(order):
    days = order.get("days", 0)
    amount = order["amount"] + days * 1.5
    if amount > 500:
        amount -= 25
    return max(amount, 10)


def main():
    total = 0
    orders = ask("List the open invoices")
    for order in orders:
        total += charge(order)
        print(order["name"], charge(order))
    print("Total:", round(total, 2))
    print("Mean:", round(total / len(orders), 1))


main()
