"""The requests of a proxied command that come by `http_proxy` and `https_proxy`."""

import shutil
import socket
import ssl
import threading
from urllib.parse import urlsplit

import pytest
import trustme
from support.world import World

from otel_agent_replay.launcher.proxy import can_confine
from otel_agent_replay.launcher.proxy.forward_proxy import ForwardProxy

pytestmark = pytest.mark.skipif(not (shutil.which("curl") and can_confine()), reason="needs curl, and Linux")

ASK = """curl -sS "$OPENAI_BASE_URL/chat/completions" -d '{"model": "m", "messages": []}' > /dev/null\n"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_plain_http_is_a_step_that_is_never_sent_again(project, world):
    world.routes["/moved"] = lambda handler: handler.send(302, b"", headers={"location": "/data/price"})
    world.data["price"] = 5
    project.write(
        "agent.sh",
        ASK,
        'curl -sSL "$SERVICE_URL/moved"\n',
        'curl -sS --proxy-anyauth "$SERVICE_URL/payments" -H "Host: shop" -d cents=500\n',
    )
    run = project.record("--proxy", "sh", "agent.sh", env={"no_proxy": "127.0.0.1"})
    assert [step["kind"] for step in run["steps"]] == ["model", "http", "http", "http"]
    [payment] = world.received("/payments")
    assert payment.headers["host"] == "shop" and not any("proxy" in name for name in payment.headers)
    project.reproduces(run)
    project.cli("fork", "last", "--at", 1)
    project.edit("agent.sh", "500", "900")
    assert project.cli("verify", "last", "--live", code=None).returncode
    assert len(world.received("/payments")) == 1


def test_https_is_tunnelled_and_stops_a_replay(project):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(project.dir / "ca.pem")
    bank = World(tls)
    project.write("agent.sh", ASK, f"curl -sS --cacert ca.pem {bank.url}/payments -d 5 || true\n")
    run = project.record("--proxy", "sh", "agent.sh")
    host = urlsplit(bank.url).netloc
    assert host in run["gaps"][-1]
    assert project.diverges(run)["actual"] == f"connect to {host}"
    assert len(bank.requests) == 1
    bank.close()


def test_the_users_own_proxy_is_obeyed(project):
    company = World()
    project.write("agent.sh", ASK, f"curl -sS http://localhost:{(port := free_port())}/payments -d 5\n")
    own = {"http_proxy": company.url.replace("//", "//bo:pw@"), "no_proxy": "127.0.0.0/8"}
    project.reproduces(project.record("--proxy", "sh", "agent.sh", env=own))
    [request] = company.requests
    assert request.headers["host"] == f"localhost:{port}"
    assert request.headers["proxy-authorization"] == "Basic Ym86cHc="
    company.close()


def test_a_server_that_the_command_starts_and_polls_is_no_step(project):
    script = f"""
        python -S -m http.server -b 127.0.0.1 {(port := free_port())} > /dev/null 2>&1 &
        until curl -s http://127.0.0.1:{port}/agent.sh; do sleep 0.1; done
        kill $!
    """
    project.write("agent.sh", ASK, script)
    run = project.record("--proxy", "sh", "agent.sh")
    assert len(run["steps"]) == 1 and "until curl" in run["stdout"]
    project.reproduces(run)


def test_a_process_that_outlives_the_command_keeps_its_network(project, world):
    paid = threading.Event()
    world.routes["/late"] = lambda handler: (handler.send(200, b""), paid.set())
    later = 'mkfifo go; (read line < go; curl "$SERVICE_URL/late") > /dev/null 2>&1 &\n'
    project.write("agent.sh", ASK, later)
    run = project.record("--proxy", "sh", "agent.sh")
    (project.dir / "go").write_text("\n")
    assert paid.wait(60) and "left a process running" in run["gaps"][-1]


@pytest.mark.parametrize(
    ("entry", "url", "is_direct"),
    [
        ("*", "http://a.test", True),
        (".a.test", "http://b.a.test", True),
        ("a.test", "http://ba.test", False),
        ("a.test:81", "http://a.test", False),
        ("x, A.test:443", "https://a.test", True),
        ("10.0.0.0/8", "http://10.1.2.3", True),
        ("::1", "http://[::1]:8", True),
    ],
)
def test_which_hosts_pass_the_users_proxy_by(entry, url, is_direct):
    forwarding = ForwardProxy({"ALL_PROXY": "proxy.test:3128", "NO_PROXY": entry})
    assert (forwarding.next_proxy(urlsplit(url)) is None) == is_direct


def test_a_socks_proxy_is_left_alone():
    assert not ForwardProxy({"all_proxy": "socks5://proxy.test"}).can_obey_user
