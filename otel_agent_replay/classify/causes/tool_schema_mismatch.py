"""The model's call does not fit the tool."""

import re
from collections.abc import Iterator
from typing import Any

from ...model.diagnosis import Finding
from ..run_facts import RunFacts
from ..symptom import Symptom
from ..text import parts, quote

_ACTION = (
    "Make the tool's schema, description and signature agree, and send a bad call's error back to the model."
)
_REJECTED = re.compile(
    r"(?i)unexpected keyword argument|missing \d{0,3} ?required (?:\S{1,20} )?(?:argument|parameter"
    r"|field|propert)"
    r"|InputValidationError|validation errors? for|invalid (?:tool )?(?:argument|parameter|params)"
    r"|(?:unknown|no such) tool|is not a valid tool|is a required property"
    r"|failed to parse (?:function )?arguments"
)
_TYPES: dict[str, type | tuple[type, ...]] = {
    "string": str,
    "integer": (int, float),
    "number": (int, float),
    "boolean": bool,
    "array": list,
    "object": dict,
}


def detect(case: RunFacts, symptom: Symptom) -> Iterator[Finding]:
    call = symptom.call
    if not symptom.error or symptom.step is None or (call and call.check):
        return
    failed = call if call and call.error else None
    number = failed.step.step if failed else symptom.step
    asker = next((step for step in reversed(case.run.steps[:number]) if step.kind == "model"), None)
    offered = {t.get("name"): t for t in (asker and asker.tools) or () if isinstance(t, dict)}
    if failed:
        asked = [(failed.step.name, failed.step.input)] if failed.step.name in offered else []
    else:  # the agent may have crashed before the call could start
        ran = {c.step.call_id for c in case.calls if c.succeeded}
        wanted = parts(asker.output, "tool_call") if asker and case.crash else []
        asked = [
            (str(part.get("name")), part.get("arguments"))
            for part in wanted
            if str(part.get("id")) not in ran
        ]
    for name, arguments in asked:
        if offered and (problem := _problem(offered.get(name), arguments)):
            evidence = f"The call of {name} with {quote(arguments)} {problem}."
            yield Finding("tool_schema_mismatch", number, 0.9, evidence, _ACTION)
            return
    # Deeper in the traceback, the same words are about some other function's arguments.
    inner = re.search(r"(\w{1,100})\(\) (?:got|missing)", symptom.error[:300])
    names = [failed.step.name] if failed else [name for name, _ in asked]
    if names and _REJECTED.search(symptom.error) and (not inner or inner[1] in names):
        evidence = f"The arguments of {names[0]} were refused: {quote(symptom.error)}."
        yield Finding("tool_schema_mismatch", number, 0.8, evidence, _ACTION)


def _problem(tool: dict[str, Any] | None, arguments: Any) -> str | None:
    if tool is None:
        return "names a tool that was not offered"
    schema = tool.get("parameters")
    if not isinstance(schema, dict) or arguments is None:
        return None
    if not isinstance(arguments, dict):
        return "is not a JSON object"
    properties, required = schema.get("properties"), schema.get("required")
    for name in required if isinstance(required, list) else ():
        if str(name) not in arguments:
            return f"lacks the required {quote(name)}"
    if not isinstance(properties, dict):
        return None
    for name, value in arguments.items():
        rule = properties.get(name)
        if rule is None and schema.get("additionalProperties") is False:
            return f"has {quote(name)}, which the schema does not allow"
        if isinstance(rule, dict) and value is not None:
            if not isinstance(value, _TYPES.get(str(rule.get("type")), object)):
                return f"has a {quote(name)} that is not of type {rule['type']}"
            if isinstance(rule.get("enum"), list) and value not in rule["enum"]:
                return f"has a {quote(name)} that is none of {quote(rule['enum'])}"
    return None
