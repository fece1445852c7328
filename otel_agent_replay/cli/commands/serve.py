"""`agent-replay serve`: runs the collector."""

import argparse
import os

from ... import config
from ...errors import AgentReplayError

_EPILOG = """\
To listen beyond loopback, as with --host 0.0.0.0, it needs a token and TLS. A port of 0 picks a free one.

Examples:
  agent-replay serve
  OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 python traced_agent.py"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    parser.add_argument("--host", help="the address to listen on (default: loopback only)")
    for name, port_help in (
        ("grpc", "the port for OTLP/gRPC (default: 4317)"),
        ("http", "the port for OTLP/HTTP, the API and the dashboard (default: 4318)"),
    ):
        parser.add_argument(f"--{name}-port", type=_parse_port, metavar="PORT", help=port_help)
    parser.add_argument(
        "--tls-cert", metavar="FILE", help="serve TLS on both ports with this PEM certificate"
    )
    parser.add_argument("--tls-key", metavar="FILE", help="the certificate's private key")
    plaintext_help = (
        "serve beyond loopback with no TLS, where a proxy or a private network protects the ports"
    )
    parser.add_argument("--allow-plaintext", action="store_true", help=plaintext_help)
    first_token_help = "if the store has never had a token, make an admin token and print it"
    parser.add_argument("--first-token", action="store_true", help=first_token_help)


def run(arguments: argparse.Namespace) -> int:
    from importlib.metadata import entry_points

    grpc_port = _first_given(arguments.grpc_port, config.grpc_port(), 4317)
    http_port = _first_given(arguments.http_port, config.http_port(), 4318)
    if grpc_port == http_port != 0:
        raise AgentReplayError("gRPC and HTTP cannot share a port. Change --grpc-port or --http-port.")
    tls = arguments.tls_cert or config.tls_cert(), arguments.tls_key or config.tls_key()
    if any(tls) and not all(tls):
        flag, setting = ("--tls-key", config.tls_key) if tls[0] else ("--tls-cert", config.tls_cert)
        raise AgentReplayError(
            f"TLS needs both a certificate and its key. Give {flag}, or {setting.variable}."
        )
    # This package may not import the collector, so it is reached through an entry point.
    collectors = entry_points(group="otel_agent_replay.collector", name="serve")
    if not collectors:
        raise AgentReplayError("The collector is not installed. Install otel-agent-replay again.")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # otherwise gRPC logs every client's protocol error
    # Arrow reads this when it is imported. Its default allocator would hold on to its peak memory use.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    collectors["serve"].load()(
        config.home(),
        arguments.host or config.host() or None,
        grpc_port,
        http_port,
        tls_files=tls if all(tls) else None,
        allow_plaintext=arguments.allow_plaintext,
        first_token=arguments.first_token,
    )
    return 0


def _first_given(*ports: int | None) -> int:
    return next(port for port in ports if port is not None)


def _parse_port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**16):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port: give a number from 0 to 65535")
    return int(text)
