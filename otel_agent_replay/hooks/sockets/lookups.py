"""Hooks for looking up a host, which may not resolve where the run is replayed."""

import ipaddress
import os
import socket
from contextlib import suppress
from functools import partial
from typing import Any

from ...model.effect import Effect
from ...model.kinds import Kind
from .. import playback
from ..containment import contained
from ..guarded_calls import HOST_LOOKUP_FUNCTIONS
from ..lanes import call_site
from ..patches import argument, patch
from ..session import Call, Scope, current, within
from ..unrecorded_calls import is_infrastructure_call
from .certificates import as_tuples
from .peer import speaks_http
from .turns import Event, TurnRequest

_OPTIONS = ("family", "type", "proto", "flags")
_MAX_NAMES = 4096
_UNROUTABLE = "192.0.2.1"  # reserved for documentation

# By IP address, the name that last gave it. A connection goes by that name, since the address may vary.
_names: dict[str, str] = {}


def address_text(address: Any) -> str:
    """Return `host:port`, or the path of a Unix socket."""
    if isinstance(address, tuple):
        host = os.fsdecode(address[0])
        return f"{_names.get(host, host)}:{address[1]}"
    return os.fsdecode(bytes(address) if isinstance(address, bytearray | memoryview) else address)


def is_name(host: Any) -> bool:
    """True unless `host` is an IP address, or stands for every interface."""
    if not isinstance(host, str | bytes) or not host:
        return False
    with suppress(ValueError):
        ipaddress.ip_address(os.fsdecode(host))
        return False
    return True


def _request(function: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> TurnRequest | None:
    """Describe a lookup, unless it needs no name server or is for a server's own address."""
    host, sent = argument(args, kwargs, 0, "host"), {"function": function}
    if not (is_name(host) or (function == "gethostbyaddr" and isinstance(host, str))):
        return None
    if function == "getaddrinfo":
        options = {name: argument(args, kwargs, at, name, 0) for at, name in enumerate(_OPTIONS, 2)}
        if (
            not all(isinstance(value, int) for value in options.values())
            or options["flags"] & socket.AI_PASSIVE
        ):
            return None
        sent["port"] = str(argument(args, kwargs, 1, "port"))
        sent |= {name: str(int(value)) for name, value in options.items() if value}
    return TurnRequest(protocol="dns", address=os.fsdecode(host), event=Event.LOOKUP.value, sent=sent)


def _begin(scope: Scope, request: TurnRequest) -> Call | None:
    """Begin the effect. Return None in a replay that has no answer, where the guard decides."""
    session = scope.session
    if not (session.is_live or session.next_recorded(scope, lambda effect: effect.request == request)):
        return None
    with contained(session, "describing a lookup"):
        effect = Effect(Kind.SOCKET, request["address"], request, site=call_site(scope), background=True)
        return session.begin(scope, effect)
    return Call()


def _stand_in(scope: Scope, request: TurnRequest) -> Any:
    """Return an address for a host whose connection was opened elsewhere in the recording, or None."""
    port = request["sent"].get("port", "")
    address = f"{request['address']}:{port}"
    if port.isdecimal() and (
        scope.session.next_recorded(scope, lambda each: each.request.get("address") == address)
        or speaks_http(scope, address)
    ):
        _names[_UNROUTABLE] = request["address"]
        return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (_UNROUTABLE, int(port)))]
    return None


def _finish(call: Call, request: TurnRequest, result: Any) -> Any:
    """Record a result, and return it with the types that the function gives."""
    function, host = request["sent"]["function"], request["address"]
    call.finish({"result": result})
    if len(_names) > _MAX_NAMES:
        _names.clear()
    if function == "gethostbyname" and isinstance(result, str):
        _names[result] = host
    elif function == "getaddrinfo":
        with suppress(TypeError, LookupError):  # the function may be mocked
            _names.update({found[4][0]: host for found in result})
    if call.answer is None or function == "gethostbyname":
        return result
    if function != "getaddrinfo":
        return tuple(result)
    return [
        (socket.AddressFamily(family), socket.SocketKind(kind) if kind else 0, *as_tuples(rest))
        for family, kind, *rest in result
    ]


def _look_up(function: str, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = current()
    if scope is None or not (request := _request(function, args, kwargs)) or is_infrastructure_call():
        return wrapped(*args, **kwargs)
    if (call := _begin(scope, request)) is None:
        return _stand_in(scope, request) or wrapped(*args, **kwargs)
    try:
        with within(None):
            result = playback.result(call.answer)["result"] if call.answer else wrapped(*args, **kwargs)
    except BaseException as error:
        call.finish(error=error)
        raise
    return _finish(call, request, result)


async def async_look_up(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The hook for the `getaddrinfo` of an event loop that does not call the function in `socket`."""
    scope = current()
    if scope is None or not (request := _request("getaddrinfo", args, kwargs)):
        return await wrapped(*args, **kwargs)
    if (call := _begin(scope, request)) is None:
        return _stand_in(scope, request) or socket.getaddrinfo(*args, **kwargs)  # which the guard sees
    try:
        if call.answer:
            result = (await playback.async_result(call.answer))["result"]
        else:
            result = await wrapped(*args, **kwargs)
    except BaseException as error:
        call.finish(error=error)
        raise
    return _finish(call, request, result)


def install_in(module: Any) -> None:
    for function in HOST_LOOKUP_FUNCTIONS:
        patch(module, function, partial(_look_up, function))


def install() -> None:
    install_in(socket)
