"""The commands and replies on one SMTP connection, whichever client speaks.

A mail is one effect, whose outcome is the server's replies from MAIL to the end of DATA. Every other command
is a `Handshake`. Of a sign-in, only the mechanism and the replies are kept.
"""

import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...model.effect import Effect
from ...model.kinds import Kind
from ...model.requests import MailRequest
from .. import playback
from ..containment import contained
from ..handshakes import Handshake
from ..lanes import call_site
from ..session import END, Call, Scope, ServedOutcome
from .smtp_message import readable_message

Reply = tuple[int, str]

_ATTRIBUTE = "_agent_replay_dialogue"
_GREETINGS = ("EHLO", "HELO", "LHLO")  # these name the client's machine
_CONNECTION_STEPS = ("connect", "TLS", *_GREETINGS, "STARTTLS", "AUTH", "NOOP", "RSET", "QUIT")
_ENVELOPE = ("MAIL", "RCPT", "DATA", "RSET")
_AUTH_CHALLENGE, _START_INPUT, _FIRST_REFUSAL = 334, 354, 400  # reply codes


class Dialogue:
    """Is told of each command that is sent. It then records the reply, or gives the recorded one."""

    def __init__(self, address: str) -> None:
        self.address, self.is_encrypted = address, False
        self.sender, self.recipients = "", list[str]()  # from MAIL and RCPT commands
        self._step, self._code, self._checksum = "connect", 0, 0
        self._is_about_mail = False  # the last command belongs to the mail in progress
        self._mail: Call | None = None
        self._replies: list[Reply] = []
        self._recorded: deque[Reply] = deque()

    @staticmethod
    def of(client: Any, address: str, *, is_new: bool = False) -> "Dialogue":
        if is_new or _ATTRIBUTE not in vars(client):
            vars(client)[_ATTRIBUTE] = Dialogue(address)
        dialogue: Dialogue = vars(client)[_ATTRIBUTE]
        return dialogue

    @property
    def is_in_mail(self) -> bool:
        return self._mail is not None

    def handshake(self, step: str | None = None) -> Handshake:
        """Return the handshake of a step, or of the last command. A server says other things after TLS."""
        step = step or self._step
        name = f"{step}, encrypted" if self.is_encrypted else step
        is_shared = step.startswith(_CONNECTION_STEPS)
        return Handshake("smtp", self.address, name, is_optional=step == "NOOP", is_shared=is_shared)

    def sent(self, data: bytes | bytearray | str) -> None:
        if self._code == _AUTH_CHALLENGE:
            self._step += ", continued"
            return
        if self._code == _START_INPUT:
            self._step = "message" if self.is_in_mail else self._raw_message_step(data)
            return
        self._checksum = 0
        line = (data if isinstance(data, str) else bytes(data).decode(errors="replace")).strip()
        verb, _, rest = line.partition(" ")
        verb = verb.upper()
        self._is_about_mail = self.is_in_mail and verb in _ENVELOPE
        address = rest.partition("<")[2].partition(">")[0]
        if verb == "MAIL":
            self.sender, self.recipients = address, []
        elif verb == "RCPT":
            self.recipients.append(address)
        if verb in ("MAIL", "RCPT"):
            rest = address
        elif verb == "AUTH":
            rest = rest.partition(" ")[0]
        self._step = verb if verb in _GREETINGS else f"{verb} {rest}".strip()

    def _raw_message_step(self, data: bytes | bytearray | str) -> str:
        """Name a message that the agent writes to the connection itself by a checksum of all its pieces."""
        self._checksum = zlib.crc32(
            data.encode(errors="replace") if isinstance(data, str) else data, self._checksum
        )
        return f"message {self._checksum:08x}"

    def received(self, reply: Reply) -> None:
        """Record a real reply."""
        self._code = reply[0]
        if self._is_about_mail:
            self._replies.append(reply)
        elif 0 <= reply[0] < _FIRST_REFUSAL:
            self.handshake().keep({"reply": reply})
        else:
            self.handshake().fail(refusal={"reply": reply})

    def broke(self, error: BaseException) -> None:
        """Record that a command got no reply. The mail in progress records that for its own."""
        self._code = 0
        if not self._is_about_mail:
            self.handshake().fail(error)

    def replay(self) -> Reply:
        if not (answer := self._mail_answer()):
            return self._served(self.handshake().replay()["reply"])
        if not self._recorded:
            playback.result(answer)
            answer.overrun()
        answer.wait_for_turn(END)
        return self._served(self._recorded.popleft())

    async def async_replay(self) -> Reply:
        if not (answer := self._mail_answer()):
            return self._served((await self.handshake().async_replay())["reply"])
        if not self._recorded:
            await playback.async_result(answer)
            answer.overrun()
        await answer.async_wait_for_turn(END)
        return self._served(self._recorded.popleft())

    def _mail_answer(self) -> ServedOutcome | None:
        return self._mail.answer if self._mail and self._is_about_mail else None

    def _served(self, reply: Any) -> Reply:
        self._code, text = reply
        if self._is_about_mail:
            self._replies.append((self._code, text))
        return self._code, text

    @contextmanager
    def mail(self, scope: Scope, sender: Any, recipients: list[Any], content: Any) -> Iterator[None]:
        """Make one effect of the block, which sends this mail."""
        call, attributes = Call(), {"server.address": self.address}
        with contained(scope.session, "describing a mail"):
            if isinstance(content, str | bytes | bytearray):  # or else the client raises its own error
                to = list(map(str, recipients))
                message = readable_message(content if isinstance(content, str) else bytes(content))
                request = MailRequest(sender=str(sender), recipients=to, message=message)
                effect = Effect(Kind.MAIL, ", ".join(to), request, call_site(scope), attributes=attributes)
                call = scope.session.begin(scope, effect)
        recorded = call.answer.outcome.value if call.answer else None
        self._mail, self._replies, self._recorded = call, [], deque((recorded or {}).get("replies", ()))
        try:
            yield
        except BaseException as error:
            call.finish({"replies": self._replies}, error=error)
            raise
        finally:
            call.finish({"replies": self._replies})
            self._mail, self._is_about_mail = None, False
