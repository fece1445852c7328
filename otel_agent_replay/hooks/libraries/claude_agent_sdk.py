"""Hooks for the Claude Agent SDK, which talks to a Claude Code process in lines of JSON.

The process is one effect, whose chunks are its messages. Each line that is sent to it is an effect too. A
replay starts no process. The SDK still calls the agent's hooks and permission callbacks, and what they
answer must match the recording.
"""

import copy
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, TypedDict
from weakref import WeakSet

import anyio

from ...model.effect import Effect, End
from ...model.kinds import Kind
from ...model.requests import ProcessDetails, ProcessRequest, SocketRequest
from ...providers.loose_json import JsonObject, as_object, parse_json
from ...wire.own_errors import suppress_own
from .. import callers, playback, real_clock
from ..containment import contained
from ..lanes import call_site
from ..patches import argument, hide_our_frames, patch, with_argument
from ..session import Call, Scope, ServedOutcome, current, within
from ..tools import dispatch
from .claude_code_steps import ClaudeCodeSteps

_Arguments = tuple[Any, ...]
_PROGRAM = "claude"
_ATTRIBUTE = "_agent_replay_process"  # of a transport
_PATIENCE_SECONDS = 20.0  # how long a replay waits, beyond the recorded time, for a line that may never come
_REST_SECONDS = 0.1  # a child of Claude Code may keep its pipe open

_processes: WeakSet["_ClaudeCode"] = WeakSet()


class _Output(TypedDict, total=False):
    """A chunk of the process's effect. One with neither `message` nor `stderr` is the end of its output."""

    message: JsonObject
    stderr: str
    is_unread: bool  # it came after the SDK had stopped reading
    sent: int  # how many lines had been sent to it, with the end of its input counted as one
    prompts: int  # how many of those were prompts
    seconds: float  # since the chunk before


class _ClaudeCode:
    """One Claude Code process, which is either running or being played from a recording."""

    def __init__(self, scope: Scope, call: Call, options: Any) -> None:
        self.scope, self.call = scope, call
        self.steps = ClaudeCodeSteps(scope, options.system_prompt)
        self._on_stderr = options.stderr
        self._id = ""  # the same in a replay as in its recording
        self._sent, self._has_sent = 0, anyio.Event()
        self._prompts: list[JsonObject] = []
        self._prompts_read = self._position = 0
        self._request_ids: list[str] = []  # they are random, so each is stored as its place in this list
        self._last_output = real_clock.monotonic()
        self._is_finished = False

    def opened(self, process_id: str) -> None:
        self._id = process_id
        self.call.opened({"id": process_id})
        self.scope.session.state.unfinished[id(self)] = partial(self.finish, end=End.UNFINISHED)
        _processes.add(self)

    def finish(self, error: BaseException | None = None, end: End = End.COMPLETE) -> None:
        if self._is_finished:
            return
        session = self.scope.session
        if not self.call.answer:
            self._record({})
        with contained(session, "recording Claude Code"):
            # The recording may have read further ahead before the agent lost interest.
            for output in self.call.answer.outcome.chunks[self._position :] if self.call.answer else ():
                if output["sent"] <= self._sent:
                    self._take(output)
            self.steps.close()
        self._is_finished = True
        session.state.unfinished.pop(id(self), None)
        _processes.discard(self)
        self.call.finish(error=error, end=end)

    # Input.

    def count_sent(self) -> None:
        self._sent += 1
        self._has_sent.set()

    async def write(self, line: str, send: Callable[[], Any]) -> None:
        call = Call()
        with contained(self.scope.session, "recording a message to Claude Code"):
            message = as_object(parse_json(line)) or {"text": line}
            if message.get("type") == "control_request":
                self._request_ids.append(message.pop("request_id", ""))
            elif message.get("type") == "user":
                self._prompts.append(message)
            request = SocketRequest(protocol="stream-json", address=f"{_PROGRAM}:{self._id}", sent=message)
            effect = Effect(Kind.SOCKET, "Claude Code", request, site=call_site(self.scope))
            call = self.scope.session.begin(self.scope, effect)
        self.count_sent()
        try:
            await (playback.async_result(call.answer) if call.answer else send())
        except BaseException as error:
            call.finish(error=error)
            raise
        call.finish()

    # Output.

    def stderr(self, line: str) -> None:
        self._record({"stderr": line})
        with within(self.scope):
            self._on_stderr(line)

    async def messages(self, read: Callable[[], AsyncIterator[JsonObject]]) -> AsyncIterator[JsonObject]:
        try:
            async for message in self._play(self.call.answer) if self.call.answer else read():
                if not self.call.answer:
                    self._record({"message": message})
                yield message
        except Exception as error:
            hide_our_frames(error)
            self.finish(error)
            raise
        self.finish()

    async def read_rest(self, stdout: AsyncIterator[str]) -> None:
        """Record what the process, which has ended, said while it was being closed. Sub-agents work on."""
        pieces = []
        with anyio.move_on_after(_REST_SECONDS, shield=True), suppress_own(Exception):
            async for piece in stdout:
                pieces.append(piece)
        for line in "".join(pieces).split("\n"):
            if message := as_object(parse_json(line)):
                self._record({"message": message, "is_unread": True})

    def _record(self, output: _Output) -> None:
        if self._is_finished:
            return
        with contained(self.scope.session, "recording a message from Claude Code"):
            output, now = copy.deepcopy(output), real_clock.monotonic()  # the agent may change the message
            response = _response_in(output)
            if response.get("request_id") in self._request_ids:
                response["request_id"] = self._request_ids.index(response["request_id"])
            seconds, self._last_output = round(now - self._last_output, 3), now
            self._take(output | {"sent": self._sent, "prompts": len(self._prompts), "seconds": seconds})

    def _take(self, output: _Output) -> None:
        """Store a chunk, and make steps of it. A prompt joins the conversation where it first did."""
        self._position += 1
        self.call.chunk(output)
        prompts = self._prompts[self._prompts_read : output["prompts"]]
        self._prompts_read += len(prompts)
        for message in *prompts, output.get("message", {}):
            self.steps.read(message)

    async def _play(self, answer: ServedOutcome) -> AsyncIterator[JsonObject]:
        """Yield each recorded message, once the agent has sent all that it had sent by then."""
        for output in answer.outcome.chunks[self._position :]:
            if output.get("is_unread"):
                break
            with anyio.move_on_after(output["seconds"] + _PATIENCE_SECONDS):
                while self._sent < output["sent"]:
                    self._has_sent = anyio.Event()
                    await self._has_sent.wait()
            await answer.async_wait_for_turn(self._position + 1)
            await anyio.lowlevel.checkpoint()
            if self._is_finished:
                return
            with contained(self.scope.session, "replaying a message from Claude Code"):
                self._take(output)
            if "stderr" in output and self._on_stderr:
                with suppress_own(Exception):  # as the SDK does
                    self._on_stderr(output["stderr"])
            elif "message" in output:
                output = copy.deepcopy(output)
                response = _response_in(output)
                if response.get("request_id") in range(len(self._request_ids)):
                    response["request_id"] = self._request_ids[response["request_id"]]
                yield output["message"]
        if answer.outcome.end != End.COMPLETE:  # the SDK reads on until the agent closes it
            rest = answer.outcome.chunks[self._position - 1 :]
            await anyio.sleep(sum(output["seconds"] for output in rest) + _PATIENCE_SECONDS)
            answer.overrun()
        await playback.async_result(answer)


def _response_in(output: _Output) -> JsonObject:
    """Return Claude Code's response to one of the SDK's control requests, or an empty object."""
    message = output.get("message", {})
    return as_object(message.get("response")) if message.get("type") == "control_response" else {}


def _describe_process(scope: Scope, transport: Any) -> Effect:
    """Describe the process by its arguments, without those that depend on how Claude Code is installed."""
    stand_in = copy.copy(transport)
    stand_in._cli_path = _PROGRAM
    arguments = [word for word in stand_in._build_command() if word != "--await-initialize"]
    request = ProcessRequest(command=arguments)
    if transport._cwd:
        request["cwd"] = callers.relative(transport._cwd, scope.session.root)
    return Effect(Kind.PROCESS, _PROGRAM, request, call_site(scope), ProcessDetails(by_message=True))


def _is_recorded_by_message(scope: Scope) -> bool:
    """False in the replay of a recording that holds Claude Code as it holds any other process."""
    session = scope.session
    return session.is_live or bool(session.next_recorded(scope, lambda each: "by_message" in each.details))


async def _connect(wrapped: Any, transport: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    scope, effect = current(), None
    if scope is not None and not transport.is_ready() and _is_recorded_by_message(scope):
        with suppress_own(Exception):  # for bad options, which `connect` reports itself
            effect = _describe_process(scope, transport)
    if scope is None or effect is None:
        return await wrapped(*args, **kwargs)
    call = scope.session.begin(scope, effect)
    process = _ClaudeCode(scope, call, transport._options)
    try:
        if call.answer:
            process_id = (await playback.async_head(call.answer))["id"]
            transport._ready = True
        else:
            # The transport's private copy of the options gets our additions, and the agent's stays as it is.
            transport._options = options = copy.copy(transport._options)
            options.env = call.child_environment() | options.env
            options.stderr = options.stderr and process.stderr
            with within(None):
                await wrapped(*args, **kwargs)
            process_id = call.span_id
    except BaseException as error:
        call.finish(error=error)
        raise
    process.opened(process_id)
    vars(transport)[_ATTRIBUTE] = process
    return None


def _process_of(transport: Any) -> _ClaudeCode | None:
    return getattr(transport, _ATTRIBUTE, None)


async def _write(wrapped: Any, transport: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    send = partial(wrapped, *args, **kwargs)
    process = _process_of(transport)
    return await (process.write(argument(args, kwargs, 0, "data"), send) if process else send())


async def _end_input(wrapped: Any, transport: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    if process := _process_of(transport):
        process.count_sent()
    return await wrapped(*args, **kwargs)


def _read_messages(wrapped: Any, transport: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    read = partial(wrapped, *args, **kwargs)
    return process.messages(read) if (process := _process_of(transport)) else read()


async def _close(wrapped: Any, transport: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    process, stdout = _process_of(transport), getattr(transport, "_stdout_stream", None)
    try:
        await wrapped(*args, **kwargs)
        if process and stdout:
            await process.read_rest(stdout)
    finally:
        if process:
            process.finish(end=End.CLOSED)


# Tools that run in this process.


def _describe_tool(tool: Any, arguments: JsonObject) -> dispatch.ToolCall | None:
    """Describe a call of a tool's handler, under the name by which Claude Code has asked for it."""
    scope = current()
    for process in list(_processes):
        for use in (
            process.steps.tool_uses.values() if scope and process.scope.session is scope.session else ()
        ):
            if not use.is_step and (use.name_in_server, use.arguments) == (tool.name, arguments):
                use.is_step = True
                return dispatch.ToolCall(use.name, arguments, use.id, function=tool.handler)
    return None


def _with_hooked_handler(tool: Any) -> Any:
    def handler(arguments: JsonObject) -> Any:
        describe = partial(_describe_tool, tool, arguments)
        return dispatch.call_tool(describe, tool.handler, (arguments,), {}, in_every_recording=True)

    hooked = copy.copy(tool)
    hooked.handler = handler
    return hooked


def _create_server(wrapped: Any, _: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    tools = argument(args, kwargs, 2, "tools")
    if isinstance(tools, list | tuple) and all(hasattr(tool, "handler") for tool in tools):
        args, kwargs = with_argument(args, kwargs, 2, "tools", list(map(_with_hooked_handler, tools)))
    return wrapped(*args, **kwargs)


def install(module: Any) -> None:
    patch(module, "create_sdk_mcp_server", _create_server)


def install_transport(module: Any) -> None:
    transport = module.SubprocessCLITransport
    for name, wrapper in (
        ("write", _write),
        ("end_input", _end_input),
        ("read_messages", _read_messages),
        ("close", _close),
        ("connect", _connect),  # last, so that the others do nothing if one of them does not fit
    ):
        patch(transport, name, wrapper)
