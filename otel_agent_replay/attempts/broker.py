"""Calls real models on behalf of a replaying process, which has no network of its own."""

import json
import os
import pickle
import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, build_opener

from .. import providers
from ..backend.workers import workers
from ..errors import AgentReplayError
from ..ingest.prices import price
from ..model.run import Run, Step
from ..providers import writers
from ..replay.broker_client import PIPE
from ..wire.http import NoRedirects
from .live_address import LiveAddresser
from .target import ReplayTarget

_NOT_PASSED_ON = (
    "host",
    "content-length",
    "content-encoding",
    "transfer-encoding",
    "accept-encoding",
    "connection",
)
_SILENCE_SECONDS = 600


class Budget:
    """What one command may spend. Its workers share it."""

    def __init__(self, limit: float | None) -> None:
        self.limit, self._spent = limit, workers().Value("d", 0.0) if limit is not None else None

    def add(self, dollars: float, *, if_it_fits: bool = False) -> bool:
        if self._spent is None or self.limit is None:
            return True
        with self._spent.get_lock():
            if fits := not if_it_fits or self._spent.value + dollars <= self.limit:
                self._spent.value += dollars
        return fits


budgets: dict[float | None, Budget] = {}
"""This command's, by limit. Its workers are handed them."""


def budget_for(limit: float | None) -> Budget:
    if limit not in budgets:
        budgets[limit] = Budget(limit)
    return budgets[limit]


class Broker:
    """One for each sample. An attempt that is started again gets the same answers, and pays once."""

    def __init__(self, subject: ReplayTarget, sources: list[str], max_cost: float | None) -> None:
        self.calls, self.cost = 0, 0.0
        self.is_priced = True
        self._addresser, self._budget = LiveAddresser(subject, sources), budget_for(max_cost)
        self._answers: dict[bytes, list[dict[str, Any]]] = {}
        self._unused: dict[bytes, list[dict[str, Any]]] = {}

    @contextmanager
    def serving(self, scratch: str) -> Iterator[None]:
        self._unused = {key: list(answers) for key, answers in self._answers.items()}
        os.mkfifo(path := os.path.join(scratch, PIPE), 0o600)
        pipe = os.open(path, os.O_RDWR)
        before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are the launcher's
        threading.Thread(target=self._listen, args=[pipe], daemon=True).start()
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        try:
            yield
        finally:
            os.write(pipe, b"null\n")

    def _listen(self, pipe: int) -> None:
        with open(pipe, "rb") as lines:
            while path := json.loads(lines.readline()):
                threading.Thread(target=self._answer, args=[path], daemon=True).start()

    def _answer(self, path: str) -> None:
        with suppress(OSError):  # the replay is over
            with open(path, "rb") as file:
                question = pickle.load(file)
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
        asked, request = body, json.loads(body)
        if changes:
            if headers.get("authorization", "").startswith("AWS4"):
                raise AgentReplayError(
                    "A request that AWS credentials have signed cannot be changed. Use a Bedrock API key."
                )
            url, request = writers.changed(protocol, url, request, **changes)
            body = json.dumps(request).encode()
        reader = providers.by_name(protocol)
        assert reader is not None
        model, provider = (
            reader.ask(urlsplit(url).path, request).model,
            providers.provider_name(reader, urlsplit(url).hostname or ""),
        )
        url, headers = self._addresser.addressed(
            url, {k: v for k, v in headers.items() if k not in _NOT_PASSED_ON}
        )
        reserved = 0.0
        if self._budget.limit is not None:
            ceiling = re.search(rb'"max_?\w*?[tT]okens": ?(\d{1,9})', body)
            guess = providers.ModelReply(
                input_tokens=len(body) // 3, output_tokens=int(ceiling[1]) if ceiling else 0
            )
            if (estimate := _cost(model, provider, guess)) is None:
                raise AgentReplayError(
                    f"The price of {model} is unknown, so --max-cost cannot hold. Give "
                    "it in AGENT_REPLAY_PRICES."
                )
            if not self._budget.add(reserved := estimate, if_it_fits=True):
                return {"halt": f"The next call to {model} could take the cost past ${self._budget.limit:g}."}
        head, content = _send(url, headers, body)
        if head["status"] in (401, 403):
            said = reader.reply(content, "").error or head["reason"]
            raise AgentReplayError(
                f"{urlsplit(url).hostname} refused the live call ({head['status']}: "
                f"{said[:200]}). Check its API key."
            )
        cost = _cost(model, provider, reader.reply(content, "")) if head["status"] < 400 else 0.0
        self._budget.add(0 if cost is None else cost - reserved)
        self.calls, self.cost, self.is_priced = (
            self.calls + 1,
            self.cost + (cost or 0),
            self.is_priced and cost is not None,
        )
        answer = {"head": head, "chunks": [content] if content else []}
        self._answers.setdefault(asked, []).append(answer)
        return answer


def _send(url: str, headers: dict[str, str], body: bytes) -> tuple[dict[str, Any], bytes]:
    try:
        try:
            response = build_opener(NoRedirects).open(Request(url, body, headers), timeout=_SILENCE_SECONDS)
        except HTTPError as refusal:
            response = refusal
        with response:
            kept = [
                [name, value]
                for name, value in response.headers.items()
                if name.lower() not in _NOT_PASSED_ON
            ]
            return {
                "status": response.status,
                "reason": response.reason,
                "version": "HTTP/1.1",
                "headers": kept,
            }, response.read()
    except (OSError, HTTPException, ValueError) as error:
        raise AgentReplayError(
            f"The live call to {urlsplit(url).netloc.rpartition('@')[2]} failed "
            f"({getattr(error, 'reason', None) or type(error).__name__}). "
            "Check the network, and the model's base URL."
        ) from None


def _cost(model: str, provider: str, reply: providers.ModelReply) -> float | None:
    now = datetime.now(UTC)
    step = Step(1, "model", model, "", now, provider=provider, response_model=reply.model)
    for member in "input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens":
        setattr(step, member, getattr(reply, member))
    price(Run("", "", "", "", now, "", "", steps=[step]))
    return step.cost_usd
