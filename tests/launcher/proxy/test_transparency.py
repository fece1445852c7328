"""What a command sees through the proxy is as near as can be to what it would see without it."""

import socket
import threading

import pytest
from support.project import free_port

from otel_agent_replay.launcher.proxy import peers


@pytest.fixture
def serve():
    """Answers one connection with a function, which is given the socket as a file. Gives the port."""
    listener = socket.create_server(("127.0.0.1", 0))

    def start(answer):
        def run():
            with listener.accept()[0] as connection, connection.makefile("rwb", 0) as file:
                answer(file)

        threading.Thread(target=run, daemon=True).start()
        return listener.getsockname()[1]

    with listener:
        yield start


def read_until(file, end):
    data = b""
    while not data.endswith(end) and (byte := file.read(1)):
        data += byte
    return data


UPLOAD = """
    import http.client, os, sys, time, urllib.parse

    def pieces():
        yield b"first"
        while not os.path.exists("arrived"):
            time.sleep(0.01)
        yield b"last"

    url = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"])
    connection = http.client.HTTPConnection(url.netloc)
    connection.request("POST", url.path + "/files", pieces())
    print(connection.getresponse().read())
"""


@pytest.mark.parametrize("answers_early", [False, True])
def test_an_upload_arrives_as_it_is_sent(project, serve, answers_early):
    def answer(file):
        read_until(file, b"first")
        response = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
        file.write(response if answers_early else b"")
        project.write("arrived", "")
        read_until(file, b"last\r\n0\r\n\r\n")
        file.write(b"" if answers_early else response)

    project.write("agent.py", UPLOAD)
    address = {"OPENAI_BASE_URL": f"http://127.0.0.1:{serve(answer)}/v1"}
    run = project.record("--proxy", "--", "python", "agent.py", env=address)
    assert run["stdout"] == "b'ok'\n"
    project.reproduces(run)


def test_a_host_that_cannot_be_reached_is_a_network_error(project):
    closed = f"127.0.0.1:{free_port()}"
    urls = f'"$OPENAI_BASE_URL/models" http://{closed}/ https://{closed}/'
    project.write("agent.sh", f'for url in {urls}; do curl -sS "$url" 2>&1; done; true')
    address = {"OPENAI_BASE_URL": f"http://127.0.0.1:{free_port()}/v1"}
    run = project.record("--proxy", "sh", "agent.sh", env=address)
    assert run["stdout"].count("reset by peer") == 3
    project.reproduces(run)


@pytest.mark.parametrize("is_tunnel", [False, True])
def test_a_request_that_outlives_the_command_is_not_cut(project, serve, is_tunnel):
    released = threading.Event()

    def answer(file):
        read_until(file, b"\r\n\r\n")
        file.write(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nebb")
        project.write("begun", "")
        released.wait(60 if is_tunnel else 2.5)  # `run` waits for a request, but not for a tunnel
        file.write(b"flow")

    curl = f"curl -s {'-p' * is_tunnel} http://127.0.0.1:{serve(answer)}/"
    script = f'mkfifo out; (text=$({curl}); echo "$text" > out) > /dev/null 2>&1 &'
    project.write("agent.sh", script, "\nuntil [ -e begun ]; do sleep 0.05; done")
    project.cli("run", "--proxy", "sh", "agent.sh")
    released.set()
    assert project.read("out") == "ebbflow\n"


def test_without_the_kernels_word_only_a_socket_of_ones_own_processes_passes():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as client,
        server.accept()[0],
    ):
        ends = client.getsockname(), server.getsockname()
        is_found = peers.is_held_by_own_process(*ends)
        client.close()
        assert not peers.is_held_by_own_process(*ends)  # although our own end is still open
    assert is_found or not peers.which("lsof")
