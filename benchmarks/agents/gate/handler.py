from service import ask, call

from otel_agent_replay import capture


def credit(order):
    days = order.get("days", 0)
    return order["amount"] / 2 - days


@capture()
def handle(request):
    orders = ask("List the invoices of " + request["user"])
    call("tickets", {"user": request["user"], "open": len(orders), "priority": 2})
    total = 0
    for order in orders:
        if order["amount"] > request["above"]:
            total += credit(order)
    return {"status": 200, "credit": round(total, 1), "final": True}


if __name__ == "__main__":
    print(handle({"user": "ada", "above": 10}))
