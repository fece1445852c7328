"""Detects that the model's call does not fit the tool's schema or signature."""

import re
from collections.abc import Iterator
from typing import Any

from ...model.diagnosis import Finding
from ...model.kinds import Kind
from ...model.message import PartType, ToolDefinition
from ..names import RootCause
from ..run_facts import RunFacts
from ..symptom import Symptom
from ..text import parts_of_type, quote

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
_JSON_TYPES: dict[str, type | tuple[type, ...]] = {
    "string": str,
    "integer": (int, float),
    "number": (int, float),
    "boolean": bool,
    "array": list,
    "object": dict,
}


def detect(facts: RunFacts, symptom: Symptom) -> Iterator[Finding]:
    call = symptom.call
    if not symptom.error or symptom.step is None or (call and call.check):
        return
    failed = call if call and call.error else None
    number = failed.step.step if failed else symptom.step
    model_call = next((step for step in reversed(facts.run.steps[:number]) if step.kind == Kind.MODEL), None)
    offered = {
        tool.get("name"): tool for tool in (model_call and model_call.tools) or () if isinstance(tool, dict)
    }
    if failed:
        asked = [(failed.step.name, failed.step.input)] if failed.step.name in offered else []
    else:  # the agent may have crashed before the call could start
        finished_ids = {each.step.call_id for each in facts.calls if each.succeeded}
        requested = parts_of_type(model_call.output, PartType.TOOL_CALL) if model_call and facts.crash else []
        asked = [
            (str(part.get("name")), part.get("arguments"))
            for part in requested
            if str(part.get("id")) not in finished_ids
        ]
    for name, arguments in asked:
        if offered and (problem := _schema_violation(offered.get(name), arguments)):
            evidence = f"The call of {name} with {quote(arguments)} {problem}."
            yield Finding(RootCause.TOOL_SCHEMA_MISMATCH, number, 0.9, evidence, _ACTION)
            return
    # If the message names another function, it is about that function's arguments and not the tool's.
    named_function = re.search(r"(\w{1,100})\(\) (?:got|missing)", symptom.error[:300])
    names = [failed.step.name] if failed else [name for name, _ in asked]
    if names and _REJECTED.search(symptom.error) and (not named_function or named_function[1] in names):
        evidence = f"The arguments of {names[0]} were refused: {quote(symptom.error)}."
        yield Finding(RootCause.TOOL_SCHEMA_MISMATCH, number, 0.8, evidence, _ACTION)


def _schema_violation(tool: ToolDefinition | None, arguments: Any) -> str | None:
    """Describe the first way in which the top-level arguments break the tool's schema, if any."""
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
            if not isinstance(value, _JSON_TYPES.get(str(rule.get("type")), object)):
                return f"has a {quote(name)} that is not of type {rule['type']}"
            if isinstance(rule.get("enum"), list) and value not in rule["enum"]:
                return f"has a {quote(name)} that is none of {quote(rule['enum'])}"
    return None
