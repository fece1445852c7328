"""Mail through smtplib and aiosmtplib, against real servers. A replay's guard stops any connection to them."""

import base64
import ssl

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from support.project import free_port, outline

PASSWORD = "harbour-light-5521"
MAIL = """
    import asyncio, os, smtplib, ssl
    from email.message import EmailMessage
    from email.utils import formatdate, make_msgid
    PLAIN, TLS, CLOSED = map(int, os.environ["PORTS"].split())
    trusting = ssl.create_default_context(cadata=os.environ["AUTHORITY"])
    secret = "-".join(["harbour", "light", "5521"])
    def mail(text, to="ann@example.com"):
        message, image = EmailMessage(), make_msgid(str(os.getpid()), "example.com")
        message["From"], message["To"], message["Subject"] = "bot@example.com", to, "Größe"
        message["Date"], message["Message-ID"] = formatdate(os.getpid()), make_msgid(str(os.getpid()), "example.com")
        message.set_content(text, cte="base64")
        message.add_alternative(f'<img src="cid:{image[1:-1]}">', subtype="html")
        message.add_attachment(b"\\x89PNG\\0", "image", "png", cid=image)
        message.set_boundary(f"b{os.getpid()}")
        return message
    def attempt(work):
        try:
            print(work())
        except Exception as error:
            print(repr(error))
"""


class Mailbox:
    def __init__(self):
        self.received = []

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody"):
            return "550 no such user"
        if address.startswith("hangup"):
            server.transport.close()
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.received.append(envelope)
        return f"250 queued as {len(self.received)}"


@pytest.fixture
def mailbox(project):
    authority, context, mailbox = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), Mailbox()
    authority.issue_cert("127.0.0.1").configure_cert(context)
    options = {
        "hostname": "127.0.0.1",
        "server_hostname": "mail.example.com",
        "ready_timeout": 60,
        "authenticator": lambda *given: AuthResult(
            success=given[-1].password == PASSWORD.encode(), handled=False
        ),
    }
    servers = [
        Controller(mailbox, port=free_port(), tls_context=context, **options),
        Controller(mailbox, port=free_port(), ssl_context=context, **options),
    ]
    project.env["PORTS"] = f"{servers[0].port} {servers[1].port} {free_port()}"
    project.env["AUTHORITY"] = authority.cert_pem.bytes().decode()
    for server in servers:
        server.start()
    yield mailbox
    for server in servers:
        server.stop()


def test_each_mail_is_a_step_that_a_replay_does_not_send(project, mailbox):
    run = project.round_trip(
        MAIL,
        """
        attempt(lambda: smtplib.SMTP("127.0.0.1", CLOSED))
        attempt(lambda: smtplib.SMTP("127.0.0.1", PLAIN).starttls(context=ssl.create_default_context()))
        with smtplib.SMTP("127.0.0.1", PLAIN) as client:
            print(client.ehlo(), client.starttls(context=trusting), client.ehlo(), client.noop())
            attempt(lambda: client.login("bot", "wrong"))
            print(client.login("bot", secret), client.send_message(mail("Your order is late")))
            print(client.send_message(mail("two", "nobody@example.com, bob@example.com")))
            attempt(lambda: client.send_message(mail("three", "nobody@example.com")))
            print(client.mail("bot@example.com"), client.rcpt("cy@example.com"), client.data("Subject: 4\\n\\nfour"))
            attempt(lambda: client.sendmail("bot@example.com", "hangup@example.com", "five"))
            attempt(client.noop)
        with smtplib.SMTP_SSL("127.0.0.1", TLS, context=trusting) as client:
            print(client.sendmail("bot@example.com", ["di@example.com"], b"six"))

        import aiosmtplib
        def send(message, **options):
            return asyncio.run(aiosmtplib.send(message, hostname="127.0.0.1", tls_context=trusting, **options))
        attempt(lambda: send(mail("seven"), port=CLOSED))
        attempt(lambda: send(mail("seven"), port=PLAIN, username="bot", password="wrong"))
        attempt(lambda: send(mail("seven", "nobody@example.com, ed@example.com"), port=PLAIN, username="bot", password=secret))
        attempt(lambda: send(mail("eight", "nobody@example.com"), port=TLS, use_tls=True))
        attempt(lambda: send(mail("nine", "hangup@example.com"), port=TLS, use_tls=True))
        """,
    )
    assert run["gaps"] == [] and len(mailbox.received) == 5
    assert [kind for kind, _ in outline(run)] == ["mail"] * 9
    first = run["steps"][0]
    assert first["name"] == "ann@example.com" and first["output"]["replies"][-1] == "250 queued as 1"
    assert first["input"]["message"]["headers"]["Subject"] == "Größe"
    assert run["steps"][2]["error"]["type"] == "SMTPRecipientsRefused"
    spans = project.cli("sql", "--csv", "select * from spans").stdout
    for spelling in PASSWORD, f"\0bot\0{PASSWORD}":
        assert base64.b64encode(spelling.encode()).decode() not in spans and PASSWORD not in spans
    project.edit("agent.py", "is late", "is lost")
    divergence = project.diverges(run)
    assert (divergence["step"], divergence["actual"]) == (1, "Your order is lost\n")


def test_a_change_to_a_mail_that_is_written_by_hand_diverges(project, mailbox):
    run = project.round_trip(
        MAIL,
        r"""
        with smtplib.SMTP("127.0.0.1", PLAIN) as client:
            client.helo(), client.mail("bot@example.com"), client.rcpt("cy@example.com"), client.docmd("DATA")
            client.send("Subject: late\r\n\r\n"), client.send(b"Sorry\r\n.\r\n")
            print(client.getreply())
        """,
    )
    project.edit("agent.py", "Subject: late", "Subject: lost")
    project.diverges(run)
    assert len(mailbox.received) == 1


def test_a_connection_that_opened_does_not_get_the_error_of_the_next(project, mailbox):
    run = project.round_trip(
        MAIL,
        """
        for timeout in 30, 0:  # which smtplib refuses
            attempt(lambda: smtplib.SMTP("127.0.0.1", PLAIN, timeout=timeout).close())
        """,
    )
    assert run["stdout"].startswith("None\nValueError")


def test_a_job_replays_alone_though_an_earlier_one_signed_in(project, mailbox):
    project.write(
        "agent.py",
        MAIL,
        """
        import functools
        from otel_agent_replay import capture
        @functools.cache
        def client():
            made = smtplib.SMTP("127.0.0.1", PLAIN)
            made.starttls(context=trusting), made.login("bot", secret)
            return made
        @capture
        def job(to):
            client().send_message(mail("hello", to))
        for to in "ann@example.com", "nobody@example.com":
            attempt(lambda: job(to))
        """,
    )
    project.shell("python", "agent.py")
    [run] = project.json("ls", "--failed")
    assert project.json("replay", run["trace_id"])["verdict"] == "reproduced"
