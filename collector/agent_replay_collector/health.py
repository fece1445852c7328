"""The container's health check.

It exits 0 if the collector that the settings describe answers on loopback.
"""

import ssl
from http.client import HTTPConnection, HTTPSConnection

from otel_agent_replay import config

_TIMEOUT_SECONDS = 4


def is_healthy() -> bool:
    port = config.http_port() or 4318
    connection = HTTPConnection("127.0.0.1", port, _TIMEOUT_SECONDS)
    if config.tls_cert():
        # The certificate is not for 127.0.0.1, so it is not verified. Nothing secret is sent.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = HTTPSConnection("127.0.0.1", port, timeout=_TIMEOUT_SECONDS, context=context)
    try:
        connection.request("GET", "/healthz")
        return connection.getresponse().status == 200
    except OSError:
        return False


if __name__ == "__main__":
    raise SystemExit(not is_healthy())
