"""Jobs that each run one tool. Prints the CPU seconds of a job. Usage: jobs.py CASE small|large"""

import gc
import json
import sys
import time
from dataclasses import dataclass

from openai import OpenAI

from otel_agent_replay import capture

CASE, IS_LARGE, JOBS = sys.argv[1], sys.argv[2] == "large", 60
TOOLS = [{"type": "function", "function": {"name": "find_order", "parameters": {"type": "object"}}}]


@dataclass
class Order:
    number: int
    customer: str
    total: float


def answer(tools):
    messages = [{"role": "user", "content": "Where is order 3?"}]
    while True:
        reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=TOOLS)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        call = message.tool_calls[0]
        result = tools[call.function.name](**json.loads(call.function.arguments))
        messages += [message, {"role": "tool", "tool_call_id": call.id, "content": str(result)}]


def closure(user):
    def find_order(number):
        return f"{user} has order {number}"

    gc.collect(1)  # as happens when a job loads its data, or waits while others do
    return answer({"find_order": find_order})


def bound(user):
    return lambda number: f"{user} has order {number}"


def factory(user):
    tools = {"find_order": bound(user)}
    gc.collect(1)
    return answer(tools)


def look_up(number):
    return orders[number]


def reader(_):
    return answer({"find_order": look_up})


client, size = OpenAI(), (1000 if IS_LARGE else 1)
if CASE in ("closure", "factory"):
    job, heap = globals()[CASE], [{"id": n, "tags": [n]} for n in range(300 * size)]
elif CASE == "objects":
    job, orders = reader, [Order(n, f"c{n}", n / 2) for n in range(4 * size)]
else:
    count = {"dicts": 4, "oversized": 200}[CASE] * size
    job, orders = reader, {n: {"customer": f"c{n}", "total": n / 2, "paid": True} for n in range(count)}
times = []
for number in range(JOBS):
    started = time.process_time()
    with capture("job"):
        job(f"user {number}")
    times.append(time.process_time() - started)
print(sum(times[10:]) / len(times[10:]))
