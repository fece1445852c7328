"""Which definitions an edit changes, which decides the tools that `replay` and `fork` run."""

import pytest

from otel_agent_replay.edits.definitions import changed_definitions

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
