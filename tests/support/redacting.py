"""Runs a case of js/test/redact-cases.json in Python, as js/test/redact-steps.js does in JavaScript."""

import json
import os
import re
from pathlib import Path
from unittest.mock import patch

from otel_agent_replay.config import personal
from otel_agent_replay.redact import Redactor, is_secret_name
from otel_agent_replay.redact.harmless import read_exempt_names

FOLDER = Path(__file__).parents[2] / "js" / "test"


def shared_cases():
    return json.loads((FOLDER / "redact-cases.json").read_text("utf-8").replace("~~", ""))


def run(case):
    try:
        with patch.dict(os.environ, AGENT_REPLAY_REDACT_EXEMPT=" ".join(case.get("exempt", ()))):
            return _run(case)
    finally:
        read_exempt_names()


def _run(case):
    redactor = Redactor(
        [*map(re.compile, case.get("patterns", ())), *personal.patterns(case.get("personal", ""))]
    )
    redactor.learn_environment(case.get("env", {}))
    special = {
        "data": lambda text: redactor.data(text.encode("latin-1")).decode("latin-1"),
        "chunks": lambda texts: [
            chunk.decode("latin-1") for chunk in redactor.chunks([text.encode("latin-1") for text in texts])
        ],
        "names": lambda names: " ".join(filter(is_secret_name, names.split(" "))),
        "header": redactor.learn_header,
    }
    results = [
        (special.get(step["do"]) or getattr(redactor, step["do"]))(*step["with"]) for step in case["steps"]
    ]
    return {"results": results, "rules": sorted(redactor.rules)}
