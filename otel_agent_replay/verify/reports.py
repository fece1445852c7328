"""Verdicts as CI systems read them: JUnit XML and Markdown."""

import json
import re
from collections import Counter
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from ..model.run import replay_id
from ..model.verdict import Verdict, VerdictKind

if TYPE_CHECKING:
    from .gate import CheckedRun

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$!]")
_ALIVE = re.compile(r"[@#]\S*|\S*(?:://|www\.)\S*")  # mentions, references and links ignore escapes
_VALUE, _BLOCK, _OUTPUT, _DETAILED = 1000, 6000, 64_000, 50  # GitHub drops a summary over 1 MiB


def is_open(result: "CheckedRun", accept_cleared: bool) -> bool:
    kind = result.verdict.verdict if result.verdict else None
    return kind == VerdictKind.PASSED or (accept_cleared and kind == VerdictKind.CLEARED)


def explained(verdict: Verdict) -> str:
    """Why, as plain text."""
    lines: list[str] = [verdict.summary or verdict.verdict]
    if divergence := verdict.divergence:
        if not verdict.summary:  # a summary from `verify` includes the divergence's
            lines.append(divergence.summary)
        facts = {"step": divergence.step, "called from": divergence.call_site, "field": divergence.path}
        lines += [f"  {name}: {fact}" for name, fact in facts.items() if fact]
        for name, value in (("recorded", divergence.recorded), ("now", divergence.actual)):
            if divergence.path:
                lines.append(f"  {name}: {cut(json.dumps(value, ensure_ascii=False, default=str), _VALUE)}")
    lines += [f"note: {note}" for note in verdict.notes]
    return "\n".join([*lines, *([verdict.error.rstrip()] if verdict.error else [])])


def cut(text: str, size: int) -> str:
    """Keeps both ends, since a traceback's point is at its end."""
    return text if len(text) <= size else f"{text[: size // 2]}\n[…]\n{text[-(size // 2) :]}"


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip(chr(10))}\n{fence}"


def junit(results: "list[CheckedRun]", accept_cleared: bool) -> str:
    errors = sum(result.verdict is None for result in results)
    seconds = [(result.verdict.duration_ms or 0) / 1000 if result.verdict else 0 for result in results]
    totals = {
        "name": "agent-replay verify",
        "tests": str(len(results)),
        "failures": str(sum(not is_open(result, accept_cleared) for result in results) - errors),
        "errors": str(errors),
        "time": f"{sum(seconds):.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, skipped="0")
    for result, time in zip(results, seconds, strict=True):
        names = {"classname": _printable(result.agent or "agent"), "name": _printable(_title(result))}
        case = ElementTree.SubElement(suite, "testcase", names, time=f"{time:.3f}")
        if is_open(result, accept_cleared):
            ElementTree.SubElement(case, "system-out").text = _printable(
                f"{_word(result)}: {_details(result)}"
            )
            continue
        message = _printable(cut(f"{_word(result)}: {_why(result)}", _VALUE))
        kind = "failure" if result.verdict else "error"
        fault = ElementTree.SubElement(case, kind, type=_word(result), message=message)
        fault.text = _printable(_details(result))
        if result.output:
            ElementTree.SubElement(case, "system-out").text = _printable(cut(result.output, _OUTPUT))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def markdown(results: "list[CheckedRun]", accept_cleared: bool) -> str:
    shut = [result for result in results if not is_open(result, accept_cleared)]
    tally = ", ".join(f"{number} {word}" for word, number in Counter(map(_word, results)).items())
    lines = [
        f"## agent-replay verify: the gate is {'open' if results and not shut else 'shut'}",
        "",
        f"{tally or 'No runs'}.",
        "",
        "| Run | Agent | Verdict | Red | Why |",
        "|---|---|---|---|---|",
    ]
    for result in sorted(results, key=lambda result: is_open(result, accept_cleared)):
        red = result.verdict.red if result.verdict else None
        cells = [_code(_title(result)), _text(result.agent or ""), f"**{_word(result)}**", red or ""]
        lines.append(f"| {' | '.join([*cells, _text(cut(_why(result), 400))])} |")
    noted = [r for r in results if r.verdict and r.verdict.notes and is_open(r, accept_cleared)]
    for result in (shut + noted)[:_DETAILED]:
        heading = f"### {_code(_title(result))}: {_word(result)}"
        lines += ["", heading, "", fenced(_printable(cut(_details(result), _BLOCK)))]
    return "\n".join(lines) + "\n"


def _word(result: "CheckedRun") -> str:
    return result.verdict.verdict if result.verdict else "not verified"


def _why(result: "CheckedRun") -> str:
    return (result.verdict.summary if result.verdict else result.problem) or ""


def _details(result: "CheckedRun") -> str:
    return explained(result.verdict) if result.verdict else _why(result)


def _title(result: "CheckedRun") -> str:
    if result.verdict is None:
        return result.name
    run = replay_id(result.verdict.trace_id)
    is_id = result.name == "last" or run.startswith(result.name) or result.name in result.verdict.trace_id
    return run if is_id else f"{result.name} ({run})"


def _printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def _code(text: str) -> str:
    text = " ".join(_printable(text).split()).replace("`", "'")
    return "`" + re.sub(r"(\\*)\|", r"\1\1\\|", text) + "`"


def _text(text: str) -> str:
    words = _printable(text).split()
    return " ".join(
        _code(word) if _ALIVE.search(word[:200]) else _MARKUP.sub(r"\\\g<0>", word) for word in words
    )
