"""Calls real models on behalf of a replaying process, which has no network of its own.

The process writes its question to a file, and sends the path down a FIFO. The answer is put beside it.
"""

import json
import os
import pickle
import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from .. import providers
from ..errors import AgentReplayError
from ..ingest.prices import price_steps
from ..model.kinds import Kind
from ..model.run import Step
from ..providers import writers
from ..replay.broker_client import PIPE
from ..replay.plan import load_pickle
from ..wire import http
from .budget import Budget
from .live_address import LiveAddresser
from .spec import AttemptSpec

# These headers describe one connection or one encoding of the body, and do not hold for the next hop.
_NOT_PASSED_ON = (
    "host",
    "content-length",
    "content-encoding",
    "transfer-encoding",
    "accept-encoding",
    "connection",
)
_SILENCE_SECONDS = 600
_OUTPUT_LIMIT = re.compile(rb'"max_?\w*?[tT]okens": ?(\d{1,9})')
_BYTES_PER_TOKEN = 3  # fewer than is usual, so that an estimate errs on the high side


class Broker:
    """Makes the live calls of one sample. An attempt that starts again gets the same answers for free."""

    def __init__(self, spec: AttemptSpec, sources: list[str], budget: Budget) -> None:
        """`sources` are the texts of today's source files."""
        self.calls, self.cost = 0, 0.0
        self.is_priced = True  # False once a call's cost is unknown
        self._addresser, self._budget = LiveAddresser(spec, sources), budget
        self._answers: dict[bytes, list[dict[str, Any]]] = {}  # all so far, by the request's body
        self._unused: dict[bytes, list[dict[str, Any]]] = {}  # those that this attempt has not had yet

    @contextmanager
    def serving(self, scratch: str) -> Iterator[None]:
        """Answer the processes of the attempt that has this scratch folder."""
        self._unused = {body: list(answers) for body, answers in self._answers.items()}
        os.mkfifo(path := os.path.join(scratch, PIPE), 0o600)
        pipe = os.open(path, os.O_RDWR)  # as a writer too, so that it never reads the end of the file
        # A new thread inherits this mask, and so leaves all signals to the launcher's thread.
        old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        threading.Thread(target=self._listen, args=[pipe], daemon=True).start()
        signal.pthread_sigmask(signal.SIG_SETMASK, old_mask)
        try:
            yield
        finally:
            os.write(pipe, b"null\n")  # which ends the listener

    def _listen(self, pipe: int) -> None:
        with open(pipe, "rb") as lines:
            while path := json.loads(lines.readline()):
                threading.Thread(target=self._answer, args=[path], daemon=True).start()

    def _answer(self, path: str) -> None:
        with suppress(OSError):  # the attempt is over, and its folder is gone
            with open(path, "rb") as file:
                question = load_pickle(file)
            try:
                unused = self._unused.get(question["body"])
                answer = unused.pop(0) if unused else self._call(**question)
            except AgentReplayError as error:
                answer = {"problem": str(error)}
            except Exception as error:
                answer = {"problem": f"The live call failed in agent-replay ({error!r}). Please report this."}
            with open(path + ".partial", "wb") as file:
                pickle.dump(answer, file)
            os.replace(path + ".partial", path + ".answer")

    def _call(
        self, url: str, headers: dict[str, str], body: bytes, changes: dict[str, Any], protocol: str
    ) -> dict[str, Any]:
        """Call the model, with a fork's `changes`. Return the response, or why the attempt has to halt."""
        original_body, request = body, json.loads(body)
        if changes:
            if headers.get("authorization", "").startswith("AWS4"):
                raise AgentReplayError(
                    "A request that AWS credentials have signed cannot be changed. Use a Bedrock API key."
                )
            url, request = writers.changed(protocol, url, request, **changes)
            body = json.dumps(request).encode()
        reader = providers.by_name(protocol)
        assert reader is not None
        model = reader.parse_request(urlsplit(url).path, request).model
        provider = providers.provider_name(reader, urlsplit(url).hostname or "")
        url, headers = self._addresser.addressed(
            url, {name: value for name, value in headers.items() if name not in _NOT_PASSED_ON}
        )
        reserved = 0.0
        if self._budget.limit is not None:
            reserved = _estimated_cost(model, provider, body)
            if not self._budget.add(reserved, if_it_fits=True):
                return {"halt": f"The next call to {model} could take the cost past ${self._budget.limit:g}."}
        head, content = _send(url, headers, body)
        if head["status"] in (401, 403):
            reason = reader.parse_reply(content, "").error or head["reason"]
            raise AgentReplayError(
                f"{urlsplit(url).hostname} refused the live call ({head['status']}: {reason[:200]}). "
                "Check its API key."
            )
        cost = _cost(model, provider, reader.parse_reply(content, "")) if head["status"] < 400 else 0.0
        self.calls += 1
        if cost is None:
            self.is_priced = False
        else:
            self.cost += cost
            self._budget.add(cost - reserved)
        answer = {"head": head, "chunks": [content] if content else []}
        self._answers.setdefault(original_body, []).append(answer)
        return answer


def _send(url: str, headers: dict[str, str], body: bytes) -> tuple[dict[str, Any], bytes]:
    try:
        response = http.send(url, body, headers, timeout=_SILENCE_SECONDS)
    except http.NoHttpResponse as error:
        raise AgentReplayError(
            f"The live call to {urlsplit(url).netloc.rpartition('@')[2]} failed ({error.detail}). "
            "Check the network, and the model's base URL."
        ) from None
    kept = [[name, value] for name, value in response.headers.items() if name.lower() not in _NOT_PASSED_ON]
    head = {"status": response.status, "reason": response.reason, "version": "HTTP/1.1", "headers": kept}
    return head, response.body


def _estimated_cost(model: str, provider: str, body: bytes) -> float:
    """Return the cost of a request's input, and of as much output as it allows if it sets a limit."""
    limit = _OUTPUT_LIMIT.search(body)
    usage = providers.ModelReply(
        input_tokens=len(body) // _BYTES_PER_TOKEN, output_tokens=int(limit[1]) if limit else 0
    )
    if (estimate := _cost(model, provider, usage)) is None:
        raise AgentReplayError(
            f"The price of {model} is unknown, so --max-cost cannot hold. Give it in AGENT_REPLAY_PRICES."
        )
    return estimate


def _cost(model: str, provider: str, reply: providers.ModelReply) -> float | None:
    step = Step(
        step=1,
        kind=Kind.MODEL,
        name=model,
        span_id="",
        started_at=datetime.now(UTC),
        provider=provider,
        response_model=reply.model,
        input_tokens=reply.input_tokens,
        cached_tokens=reply.cached_tokens,
        cache_write_tokens=reply.cache_write_tokens,
        output_tokens=reply.output_tokens,
    )
    if step.input_tokens is not None or step.output_tokens is not None:
        price_steps([step])
    return step.cost_usd
