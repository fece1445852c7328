"""Real clients meet servers whose replies are damaged, and fare the same bare, recorded and replayed."""

import os
import random
import socket
import threading
from contextlib import suppress

import pytest
from support.mutating import damaged

REPLIES = {
    b"": b"220 ready",
    b"EHLO": b"250-mail\r\n250 AUTH CRAM-MD5",
    b"AUTH": b"334 VXNlcm5hbWU6",
    b"DATA": b"354 go on",
    b"QUIT": b"221 bye",
}
CODES = [b"220", b"235", b"250", b"334", b"354", b"421", b"503", b"550", b"999", b"-12", b"abc"]

AGENT = """
    import asyncio, os, smtplib, aiosmtplib
    MAIL = "bot@example.com", ["ann@example.com", "bo@example.com"], "Subject: Hello\\n\\nText"
    def send(port):
        with smtplib.SMTP("127.0.0.1", port, "me", timeout=20) as client:
            return client.login("bot", "pass" + "w0rd-9"), client.sendmail(*MAIL), client.noop()
    async def async_send(port):
        async with aiosmtplib.SMTP(hostname="127.0.0.1", port=port, local_hostname="me", timeout=20) as client:
            return await client.login("bot", "pass" + "w0rd-9"), await client.sendmail(*MAIL)
    for seed, port in enumerate(map(int, os.environ["PORTS"].split())):
        try:
            print(seed, ascii(asyncio.run(async_send(port)) if seed % 2 else send(port)))
        except Exception as error:
            print(seed, ascii(error))
    """


def converse(connection, rng):
    """Answer each command in one line, so that the outcome never depends on timing."""
    verb, was_challenge = b"", False
    while verb is not None and rng.random() > 0.02:
        reply = b"235 welcome" if was_challenge else REPLIES.get(verb, b"250 OK")
        if rng.random() < 0.15:
            text = damaged(reply.rpartition(b"\n")[2][4:], rng).replace(b"\n", b"").replace(b"\r", b"")
            reply = rng.choice([reply[:3], *CODES]) + b" " + text
        connection.sendall(reply + b"\r\n")
        verb, was_challenge = connection.recv(4096)[:4].upper() or None, reply.startswith(b"334")


def serve(listener, seed):
    with suppress(OSError):
        while True:
            with listener.accept()[0] as connection, suppress(OSError):
                converse(connection, random.Random(seed))


@pytest.mark.thorough
def test_damaged_replies_are_recorded_and_replayed(project):
    count = 100 * int(os.environ.get("FUZZ_SCALE", 1))
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    for seed, listener in enumerate(listeners):
        threading.Thread(target=serve, args=[listener, seed], daemon=True).start()
    project.env["PORTS"] = " ".join(str(each.getsockname()[1]) for each in listeners)
    try:
        run = project.round_trip(AGENT)
        assert run["stdout"] == project.shell("python", "agent.py").stdout
    finally:
        for listener in listeners:
            with listener, suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
    assert run["gaps"] == [] and b"passw0rd-9" not in project.stored_bytes()
