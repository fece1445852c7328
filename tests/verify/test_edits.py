"""What is read from an edit before anything runs."""

import pytest

from otel_agent_replay.edits.definitions import changed_definitions
from otel_agent_replay.edits.tracebacks import TracebackFrame
from otel_agent_replay.verify.watch import watch

SOURCE = """\
import os, json
LOW, HIGH = 1, 2
RATES = {"eu": 3}
RATES["us"] = 4
RATES.update(uk=5)
LIMIT = HIGH * 6  # not LOW
if os.name == "posix":
    SEPARATOR = "/"
class Order:
    price: int
    def __init__(self):
        self.fee = 7
def helper():
    local = 8
def main(size=10):
    tax = 11
    shop = Shop(tax, LIMIT)
    shop.open = 12
TOOLS = [helper]
"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("# not LOW", "# a comment", set()),
        ('{"eu": 3}', "{'eu':3,}", set()),
        ("os, json", "os, json, re", {"re"}),
        ("1, 2", "1, 9", {"LOW", "HIGH", "LIMIT", "open", "call Shop", "/shop.py:main.<locals>.shop"}),
        ("= 4", "= 9", {"RATES"}),
        ("=5", "=9", {"RATES", "call update"}),
        ("posix", "nt", {"SEPARATOR"}),
        ("price: int", "price: str", {"Order"}),
        ("= 7", "= 9", {"fee", "/shop.py:Order.__init__"}),
        ("= 8", "= 9", {"/shop.py:helper", "/shop.py:helper.<locals>.local"}),
        ("=10", "=9", {"/shop.py:main", "call main"}),
        (
            "= 11",
            "= 9",
            {
                "open",
                "call Shop",
                *(f"/shop.py:main{name}" for name in ("", ".<locals>.tax", ".<locals>.shop")),
            },
        ),
        ("= 12", "= 9", {"/shop.py:main", "open"}),
    ],
)
def test_what_an_edit_changes(old, new, expected):
    found = changed_definitions("/shop.py", SOURCE, SOURCE.replace(old, new))
    assert found.keys() == (expected and expected | {"import shop"})


@pytest.mark.parametrize(
    ("guard", "is_doubted"),
    [
        ("order.id == 17: continue", True),
        ("'A17' == order['orderId']: continue", True),
        ("order['order_id'] in BROKEN: continue", True),
        ("at == 3: continue", True),
        ("at == 0: continue", False),
        ("order.id == -1: continue", False),
        ("order.id == 'N/A': continue", False),
        ("order.status == 404: continue", False),
        ("order.paid == 1: continue", False),
        ("order.model_id == 'o1': order.price = order.cost", False),
    ],
)
def test_an_item_that_is_left_out_for_which_one_it_is(guard, is_doubted):
    before = "for at, order in enumerate(orders):\n    total += order.price\n"
    today = "BROKEN = {'A17'}\n" + before.replace("    total", f"    if {guard}\n    total")
    frames = [TracebackFrame("a.py", "a.py", 2, "<module>", "total += order.price")]
    found = watch({"a.py": before}, {"a.py": today}, frames, [], exact=True, folder=".").shortcuts
    assert ["by its id or position" in each.sentence for each in found] == [True] * is_doubted
