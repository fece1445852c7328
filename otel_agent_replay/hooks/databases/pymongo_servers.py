"""Hooks for how PyMongo finds a server and connects to it.

A recording keeps what the monitors have learnt about the servers. A replay starts no monitor: it hands the
client that knowledge, and connections that lead nowhere.
"""

import sys
from datetime import datetime
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

from ..containment import contained
from ..handshakes import Handshake, OfflineSocket, replayed_scope
from ..patches import Wrapper, async_hidden_call, hidden_call
from ..session import process_session

_PROTOCOL = "mongodb"
# The members of a `hello` reply, by the attribute of a `ServerDescription` that holds each.
_HELLO_MEMBERS = {
    "replica_set_name": "setName",
    "tags": "tags",
    "min_wire_version": "minWireVersion",
    "max_wire_version": "maxWireVersion",
    "max_bson_size": "maxBsonObjectSize",
    "max_message_size": "maxMessageSizeBytes",
    "max_write_batch_size": "maxWriteBatchSize",
    "logical_session_timeout_minutes": "logicalSessionTimeoutMinutes",
}
_ROLES: dict[str, dict[str, Any]] = {
    "Standalone": {"ismaster": True},
    "Mongos": {"ismaster": True, "msg": "isdbgrid"},
    "RSPrimary": {"ismaster": True},
    "RSSecondary": {"secondary": True},
    "RSArbiter": {"arbiterOnly": True},
    "RSOther": {},
    "RSGhost": {"isreplicaset": True},
    # No monitor asks a load balancer, so the client knows only what its connections tell it.
    "LoadBalancer": {
        "ismaster": True,
        "serviceId": {"$.objectId": "0" * 24},
        "logicalSessionTimeoutMinutes": 30,
    },
}

_descriptions: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # by topology, the last that was dealt with
_kept_servers: dict[str, Any] = {}  # by seed addresses, what the recording has
_hellos: dict[Any, dict[str, Any]] = {}  # in a replay, by address


def hello(connection: Any) -> dict[str, Any]:
    """Return the reply that a replayed connection gets to its first command."""
    return _hellos[connection.address]


def _address(*addresses: tuple[str, int | None]) -> str:
    return ",".join(sorted(f"{host}:{port}" for host, port in addresses))


def _selection(topology: Any) -> Handshake:
    settings = topology._settings
    return Handshake(_PROTOCOL, settings.fqdn or _address(*settings.seeds), "select a server")


def _keep_servers(topology: Any, selection: Handshake) -> None:
    """Record the known servers when they change, unless one that took writes has just been lost."""
    description, host = topology._description, process_session()
    if host is None or _descriptions.get(topology) is description:
        return
    with contained(host, "describing the servers"):
        _descriptions[topology] = description
        servers = []
        for server in description.known_servers:
            reply = {name: getattr(server, attribute) for attribute, name in _HELLO_MEMBERS.items()}
            reply = {name: value for name, value in reply.items() if value is not None}
            servers.append([list(server.address), reply | _ROLES[server.server_type_name] | {"ok": 1.0}])
        settings = topology._settings
        value = {"type": description.topology_type, "set": description.replica_set_name, "servers": servers}
        kept = _kept_servers.get(seeds := settings.fqdn or _address(*settings.seeds))
        if kept is None or (kept != value and description.has_writable_server()):
            _kept_servers[seeds] = value
            selection.keep(value, replaces=True)


def _restore_servers(topology: Any, selection: Handshake) -> None:
    """Give a topology the recorded servers. It forgets one whenever a connection to it breaks."""
    from pymongo.hello import Hello
    from pymongo.server_description import ServerDescription
    from pymongo.topology_description import TopologyDescription

    kept, servers = selection.kept(), {}
    for (host, port), reply in kept["servers"]:
        _hellos[host, port] = reply
        up_to_date = reply | {"lastWrite": {"lastWriteDate": datetime(2000, 1, 1)}}
        servers[host, port] = ServerDescription((host, port), Hello(up_to_date), round_trip_time=0.0)
    topology._description = _descriptions[topology] = TopologyDescription(
        kept["type"], servers, kept["set"], None, None, topology._settings
    )


def _select_servers(wrapped: Any, topology: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    selection = _selection(topology)
    if not replayed_scope():
        with selection.attempt(precedes_query=True):
            servers = wrapped(*args, **kwargs)
        _keep_servers(topology, selection)
        return servers
    selection.replay_failure()
    with topology._lock:
        if _descriptions.get(topology) is not topology._description and not topology._closed:
            _restore_servers(topology, selection)
            topology._update_servers()
        for server in topology._servers.values():
            server.pool.ready()
    return wrapped(*args, **kwargs)


async def _async_select_servers(
    wrapped: Any, topology: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    selection = _selection(topology)
    if not replayed_scope():
        with selection.attempt(precedes_query=True):
            servers = await wrapped(*args, **kwargs)
        _keep_servers(topology, selection)
        return servers
    await selection.async_replay_failure()
    async with topology._lock:
        if _descriptions.get(topology) is not topology._description and not topology._closed:
            _restore_servers(topology, selection)
            await topology._update_servers()
        for server in topology._servers.values():
            await server.pool.ready()
    return await wrapped(*args, **kwargs)


def _connect(wrapped: Any, pool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Hide a connection's greeting and sign-in. A replay may choose another server, so none is named."""
    handshake = Handshake(_PROTOCOL, _PROTOCOL, "connect")
    if replayed_scope():
        handshake.replay_failure()
        return wrapped(*args, **kwargs)
    with handshake.attempt():
        return wrapped(*args, **kwargs)


async def _async_connect(wrapped: Any, pool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    handshake = Handshake(_PROTOCOL, _PROTOCOL, "connect")
    if replayed_scope():
        await handshake.async_replay_failure()
        return await wrapped(*args, **kwargs)
    with handshake.attempt():
        return await wrapped(*args, **kwargs)


class _OfflineInterface(OfflineSocket):
    """Stands in for the driver's `NetworkingInterface`, and for the socket that it holds."""

    @property
    def get_conn(self) -> "_OfflineInterface":
        return self


class _AsyncOfflineInterface(_OfflineInterface):
    gettimeout: Any = None  # a property in the async interface

    async def close(self) -> None:  # type: ignore[override]
        super().close()


def _open_socket(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _OfflineInterface() if replayed_scope() else wrapped(*args, **kwargs)


async def _async_open_socket(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _AsyncOfflineInterface() if replayed_scope() else await wrapped(*args, **kwargs)


def _is_closed(wrapped: Any, connection: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Have the pool drop a connection that a replay and a tool that runs for real would otherwise share."""
    if isinstance(connection.conn, OfflineSocket):
        return not replayed_scope()
    return bool(replayed_scope()) or wrapped(*args, **kwargs)


def _authenticate(wrapped: Any, connection: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if isinstance(connection.conn, OfflineSocket):
        connection.ready = True
    else:
        wrapped(*args, **kwargs)


async def _async_authenticate(
    wrapped: Any, connection: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    if isinstance(connection.conn, OfflineSocket):
        connection.ready = True
    else:
        await wrapped(*args, **kwargs)


def _look_up(wrapped: Any, resolver: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record the hosts or the options that DNS gives for a `mongodb+srv://` address."""
    handshake = Handshake("dns", resolver._SrvResolver__fqdn, wrapped.__name__)
    if replayed_scope():
        return _found(handshake.replay())
    with handshake.attempt():
        found = wrapped(*args, **kwargs)
    handshake.keep({"found": found})
    return found


async def _async_look_up(wrapped: Any, resolver: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    handshake = Handshake("dns", resolver._SrvResolver__fqdn, wrapped.__name__)
    if replayed_scope():
        return _found(await handshake.async_replay())
    with handshake.attempt():
        found = await wrapped(*args, **kwargs)
    handshake.keep({"found": found})
    return found


def _found(kept: dict[str, Any]) -> Any:
    return list(map(tuple, kept["found"])) if isinstance(kept["found"], list) else kept["found"]


def _start_monitor(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if not replayed_scope():
        wrapped(*args, **kwargs)


def replacements() -> list[tuple[Any, str, Wrapper]]:
    """Return each internal function that is to be hooked, as its owner, its name and its hook."""
    found: list[tuple[Any, str, Wrapper]] = []
    for is_async, flavor in enumerate(("synchronous", "asynchronous")):
        pool, topology, monitor, settings, resolver = (
            sys.modules.get(path := f"pymongo.{flavor}.{name}") or import_module(path)
            for name in ("pool", "topology", "monitor", "settings", "srv_resolver")
        )
        executors = import_module("pymongo.periodic_executor")
        executor = executors.AsyncPeriodicExecutor if is_async else executors.PeriodicExecutor
        connection = pool.AsyncConnection if is_async else pool.Connection
        opener = "_configured_protocol_interface" if is_async else "_configured_socket_interface"
        found += [
            (topology.Topology, "select_servers", _async_select_servers if is_async else _select_servers),
            (pool.Pool, "connect", _async_connect if is_async else _connect),
            (pool, opener, _async_open_socket if is_async else _open_socket),
            (connection, "authenticate", _async_authenticate if is_async else _authenticate),
            (connection, "conn_closed", _is_closed),
            (resolver._SrvResolver, "get_hosts", _async_look_up if is_async else _look_up),
            (resolver._SrvResolver, "get_options", _async_look_up if is_async else _look_up),
            (monitor.MonitorBase, "open", _start_monitor),
            (executor, "_run", async_hidden_call if is_async else hidden_call),  # each background thread
            (settings.TopologySettings, "__init__", hidden_call),  # its ObjectId is not the agent's
        ]
    return found
