from service import ask, call

from otel_agent_replay import tool


@tool
def pay(payee, amount):
    cents = round(amount * 100)
    if cents > 50000:
        call("reviews", {"payee": payee, "cents": cents})
    receipt = call("payments", {"payee": payee, "cents": cents, "currency": "EUR"})
    return receipt["id"]


def settle(orders):
    receipts = []
    for order in orders:
        if order["amount"] > 0:
            receipts.append(pay(order["name"], order["amount"] - 2))
    return receipts


def main():
    orders = ask("List the open invoices")
    receipts = settle(orders)
    late = sum(order.get("days", 0) for order in orders)
    print("Paid", len(receipts), "invoices, days late:", late + 1)


main()
