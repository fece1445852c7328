"""Finds what a request has the provider run or read, apart from the model and its history."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from ...errors import AgentReplayError
from ..loose_json import JsonObject, as_list, as_object, as_text, objects

# The starts of tool types, as `_plain` spells them: those that the provider runs without acting on the
# world, and those that it only offers to the agent. Any other type is taken to act on the world.
_HARMLESS_HOSTED_TOOLS = (
    *("websearch", "webfetch", "filesearch", "xsearch", "browsersearch", "urlcontext", "retrieval"),
    *("googlesearch", "googlemaps", "enterprisewebsearch", "parallelaisearch", "exaaisearch"),
    *("novagrounding", "novacodeinterpreter", "codeinterpreter", "codeexecution", "shell"),
    *("imagegeneration", "advisor", "programmatictoolcalling", "videoread", "clock"),
)
_AGENT_TOOLS = (
    *("function", "custom", "namespace", "toolspec", "cachepoint", "toolsearch", "wait"),
    *("computer", "browser", "bash", "localshell", "applypatch", "texteditor", "memory"),
)
_CONTAINER_TOOLS = ("codeinterpreter", "codeexecution", "shell")
_RESOURCE_FIELDS = (
    *("fileid", "fileids", "fileuri", "vectorstoreids", "filesearchstorenames", "skillid"),
    *("ragcorpus", "datastore", "s3location", "guardrailidentifier"),
)
OWN_DATA_FIELDS = (
    *("parameters", "parametersJsonSchema", "input_schema", "inputSchema", "schema", "responseSchema"),
    *("args", "arguments", "json", "response", "toolUse", "metadata", "annotations", "citations", "results"),
)
"""The fields whose keys the agent, a tool or the model chose, and which name nothing to the provider."""


class HostedTool(NamedTuple):
    """A tool that the provider runs during the call."""

    name: str
    can_act: bool  # False if it only reads, or computes in a sandbox without a network


def hosted_tools(request: JsonObject) -> list[HostedTool]:
    """Return the tools of a request, in any protocol, that the provider would run."""
    servers = objects(request.get("mcp_servers"))
    found = [HostedTool(name, False) for name in ("web_search_options", "data_sources") if name in request]
    for tool in _declared_tools(request):
        servers += objects(tool.get("mcpServers") or tool.get("mcp_servers"))
        if kind := as_text(tool.get("type")) or as_text(as_object(tool.get("systemTool")).get("name")):
            kinds = [kind]
        else:  # Anthropic's own tools need no type, and Gemini and Bedrock give it as a key
            kinds = (
                [] if "name" in tool or "function" in tool else [key for key in tool if tool[key] is not None]
            )
        for kind in kinds:
            environment = as_object(tool.get("environment") or tool.get("container"))
            if _plain(kind) == "mcpservers" or (
                kind == "shell" and environment.get("type", "local") == "local"
            ):
                continue
            if _plain(kind).startswith(_HARMLESS_HOSTED_TOOLS):
                network = as_object(environment.get("network_policy")).get("type", "disabled")
                found.append(HostedTool(as_text(tool.get("name")) or kind, network != "disabled"))
            elif not _plain(kind).startswith(_AGENT_TOOLS):
                label = tool.get("server_label") or tool.get("mcp_server_name") or tool.get("name")
                found.append(HostedTool(as_text(label) or kind, True))
    return found + [HostedTool(as_text(server.get("name")) or "mcp", True) for server in servers]


def check_resources(
    request: JsonObject, allowed: Collection[str], is_new: Callable[[str], bool]
) -> list[str]:
    """Raise if the call could change anything. Otherwise return a note on each thing that it depends on.

    `allowed` is from `--allow-tool`. `is_new` tells whether an id comes from one of our own live answers.
    """
    notes = []
    tools = hosted_tools(request)
    for name, can_act in tools:
        if can_act and name not in allowed:
            raise AgentReplayError(
                f"The request lets the provider run {name}, which can act on the world, so it was not sent. "
                f"Take it out of the request, or let it run for real with --allow-tool {name}."
            )
        reason = ", for real, since --allow-tool names it" if can_act else ""
        notes.append(f"A live call let the provider run {name}{reason}.")
    runner = next((name for name, _ in tools if _plain(name).startswith(_CONTAINER_TOOLS)), None)
    for name in _containers(request, has_runner=runner is not None):
        if not (is_new(name) or (runner or "container") in allowed):
            raise AgentReplayError(
                f"The request runs code in the provider's container {name}, whose files it could change, so "
                "it was not sent. Go live at the step that made the container, or let it run there with "
                f"--allow-tool {runner or 'container'}."
            )
    for name in _unfinished_turns(request):
        if not is_new(name):
            raise AgentReplayError(
                "The request continues a paused or spoken answer that only the provider holds, so it was "
                "not sent. Go live at the step that gave that answer, or earlier."
            )
    for key, value in _fields(request):
        if _plain(key) in _RESOURCE_FIELDS:
            names = as_list(value) or [as_object(value).get("uri", value)]
            notes += [_dependency_note(name) for name in names if as_text(name) and not is_new(name)]
    return notes


def check_managed_prompt(model: str, changes: JsonObject) -> list[str]:
    """Raise if a fork changes a request whose model is one of Bedrock's prompts. Otherwise return notes."""
    if not (model.startswith("arn:") and ":prompt/" in model):
        return []
    if changes:
        raise AgentReplayError(
            f"The request uses the managed prompt {model}, which keeps its own model, system prompt and "
            "settings, so a fork cannot change them. Have the agent send the prompt itself."
        )
    return [_dependency_note(model)]


def _dependency_note(name: str) -> str:
    return f"A live call depended on {name} as the provider has it today, which the recording does not hold."


def _declared_tools(request: JsonObject) -> Iterator[JsonObject]:
    """Yield each tool, with those in a namespace and those that an item of the conversation adds."""
    added = [item for item in objects(request.get("input")) if item.get("type") != "mcp_list_tools"]
    holders = [request, as_object(request.get("toolConfig")), *added]
    while holders:
        declared = holders.pop().get("tools")
        tools = [declared] if isinstance(declared, dict) else objects(declared)
        yield from tools
        holders += [tool for tool in tools if tool.get("type") == "namespace"]


def _containers(request: JsonObject, *, has_runner: bool) -> Iterator[str]:
    """Yield the existing containers that code could run in."""
    for holder in request, *_declared_tools(request):
        container = holder.get("container")
        if name := as_text(container) or as_text(as_object(container).get("id")):
            yield name
    if has_runner:  # OpenAI's `auto` reuses the container of an earlier call in the conversation
        yield from (value for key, value in _fields(request) if key == "container_id" and as_text(value))


def _unfinished_turns(request: JsonObject) -> Iterator[str]:
    """Yield tokens that resume an answer, and the ids by which Chat Completions recalls spoken answers."""
    audio = (as_object(message.get("audio")).get("id") for message in objects(request.get("messages")))
    tokens = as_object(request.get("resumption")).get("token"), request.get("continuation_token")
    return filter(None, map(as_text, [*tokens, *audio]))


def _fields(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield each member, at any depth, that the protocol defines."""
    if isinstance(value, list):
        for item in value:
            yield from _fields(item)
    elif isinstance(value, dict) and not as_text(value.get("type")).endswith("tool_use"):
        for key, member in value.items():
            if key not in OWN_DATA_FIELDS:
                yield key, member
                yield from _fields(member)


def _plain(name: str) -> str:
    """Return a name in a spelling that is the same for camel case and snake case."""
    return name.replace("_", "").lower()
