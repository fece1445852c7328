"""The cases that the JavaScript redactor has to pass as well. A step without `gives` changes nothing."""

import pytest
from support.redacting import run, shared_cases


@pytest.mark.parametrize("case", shared_cases(), ids=lambda case: case["name"])
def test_shared_case(case):
    results = [step.get("gives", step["with"][step["do"] == "field"]) for step in case["steps"]]
    assert run(case) == {"results": results, "rules": case["rules"]}
