"""Takes a tool's arguments and result out of what a framework, or its instrumentor, has wrapped them in."""

from ...providers.loose_json import as_object
from .parsed_span import ParsedSpan, structured, text_of


def unwrap(seen: ParsedSpan) -> None:
    """Arguments that cannot be found are left out, so that those of the model's request are used."""
    given = as_object(seen.input)
    if "input_str" in given and "metadata" in given:  # LangChain's callback
        seen.call_id = seen.call_id or text_of(as_object(given["metadata"]), "lc_tool_call_id")
        seen.input = given.get("inputs")
        seen.output = as_object(seen.output).get("output", seen.output)
    elif isinstance(given.get("args"), list) and isinstance(given.get("kwargs"), dict):
        seen.input = None if given["args"] else given["kwargs"]
    wrapped = as_object(seen.output)
    message = as_object(wrapped.get("data") or wrapped.get("kwargs")) or wrapped
    if message.get("type", wrapped.get("type")) == "tool" and "tool_call_id" in message:  # a ToolMessage
        seen.output = structured(message.get("content"))
        seen.call_id = seen.call_id or text_of(message, "tool_call_id")
