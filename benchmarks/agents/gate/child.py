import json
import sys


def interest(order):
    days = order.get("days", 0)
    rate = 0.02 if days > 7 else 0.01
    return round(order["amount"] * rate + days, 2)


def main():
    orders = json.loads(sys.argv[1])
    owed = {}
    for order in orders:
        if order["amount"] > 0:
            owed[order["name"]] = interest(order)
    with open("interest.json", "w") as file:
        file.write(json.dumps(owed))
    print("Accounts:", len(owed))


main()
