"""A support agent with a bug. It knows nothing of agent-replay, and needs no package."""

import json
import os
import random
import urllib.request
from datetime import datetime
from typing import Any

ORDERS: dict[str, dict[str, Any]] = {
    "A-1042": {"item": "desk lamp", "paid": 89.5, "coupon": None},
    "A-1043": {"item": "kettle", "paid": 30.0, "coupon": {"value": 5.0}},
}


def look_up_order(order_id: str) -> dict[str, Any]:
    return ORDERS[order_id]


def email_customer(text: str) -> str:
    with open("outbox.txt", "a") as outbox:  # the side effect that must not happen twice
        outbox.write(text + "\n")
    return f"sent as message {random.randrange(1000, 9999)}"


def refund(order_id: str) -> str:
    order = ORDERS[order_id]
    amount = order["paid"] - order["coupon"]["value"]  # the bug: not every order has a coupon
    with open("payments.csv", "a") as payments:
        payments.write(f"{order_id},{amount}\n")
    return "refunded"


TOOLS: dict[str, Any] = {tool.__name__: tool for tool in (look_up_order, email_customer, refund)}


def ask_model(messages: list[dict[str, Any]]) -> Any:
    tools = [{"type": "function", "function": {"name": name}} for name in TOOLS]
    body = json.dumps({"model": "stand-in", "messages": messages, "tools": tools}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urllib.request.urlopen(
        urllib.request.Request(url, body, {"content-type": "application/json"})
    ) as reply:
        return json.load(reply)["choices"][0]["message"]


def main() -> None:
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": f"You handle refunds. It is now {datetime.now()}."},
        {"role": "user", "content": "Please refund order A-1042."},
    ]
    while calls := (message := ask_model(messages)).get("tool_calls"):
        messages.append(message)
        for call in calls:
            name = call["function"]["name"]
            result = TOOLS[name](**json.loads(call["function"]["arguments"]))
            print(f"{name} -> {result}", flush=True)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
    print(message["content"])


if __name__ == "__main__":
    main()
