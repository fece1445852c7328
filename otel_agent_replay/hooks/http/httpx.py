"""Hooks for the network transports of httpx2 and httpx, which the OpenAI, Anthropic and Gemini SDKs use."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from ...model.effect import End
from .. import playback
from ..patches import argument, hide_our_frames, on_import, patch
from ..session import current, within
from .exchange import Exchange, served_body


class _ResponseTee:
    """Records a response body while passing it on as it arrives."""

    def __init__(self, inner: Any, exchange: Exchange) -> None:
        self._inner, self._exchange = inner, exchange

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._inner:
                self._exchange.received(chunk)
                yield chunk
        except GeneratorExit:
            raise
        except BaseException as error:
            hide_our_frames(error)
            self._exchange.finish(error)
            raise
        self._exchange.finish()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._inner:
                self._exchange.received(chunk)
                yield chunk
        except GeneratorExit:
            raise
        except BaseException as error:
            hide_our_frames(error)
            self._exchange.finish(error)
            raise
        self._exchange.finish()

    def close(self) -> None:
        self._exchange.finish(end=End.CLOSED)
        self._inner.close()

    async def aclose(self) -> None:
        self._exchange.finish(end=End.CLOSED)
        await self._inner.aclose()


class _RequestTee:
    """Passes a streamed request body on, and begins the effect once all of it is known.

    The agent's code yields the body, so it runs in the agent's scope, where the hooks see it.
    """

    def __init__(self, inner: Any, exchange: Exchange) -> None:
        self._inner, self._exchange = inner, exchange

    def __iter__(self) -> Iterator[bytes]:
        chunks = iter(self._inner)
        while True:
            with within(self._exchange.scope):
                chunk = next(chunks, None)
            if chunk is None:
                break
            self._exchange.sent(chunk)
            yield chunk
        self._exchange.begin()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = aiter(self._inner)
        while True:
            with within(self._exchange.scope):
                chunk = await anext(chunks, None)
            if chunk is None:
                break
            self._exchange.sent(chunk)
            yield chunk
        self._exchange.begin()


class _HttpxHooks:
    """The wrappers for the transports of one module, httpx or httpx2."""

    def __init__(self, httpx: Any) -> None:
        self._httpx = httpx
        # The client checks a stream's class with `isinstance`, and each module has base classes of its own.
        sync, asynchronous = httpx.SyncByteStream, httpx.AsyncByteStream
        self._response_tee = type("ResponseStream", (_ResponseTee, sync), {})
        self._async_response_tee = type("AsyncResponseStream", (_ResponseTee, asynchronous), {})
        self._request_tee = type("RequestStream", (_RequestTee, sync, asynchronous), {})

    def send(self, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        request = argument(args, kwargs, 0, "request")
        exchange, body = self._start_exchange(request), request.stream
        if exchange is None or (exchange.is_telemetry and exchange.scope.session.is_live):
            with within(None):
                return wrapped(*args, **kwargs)
        if exchange.is_telemetry:
            return self._httpx.Response(200, stream=self._httpx.ByteStream(b""))
        try:
            self._prepare(request, exchange)
            if not (exchange.begun or exchange.scope.session.is_live):
                # A replay sends nothing, so read the streamed body here, which begins the effect.
                for _chunk in request.stream:
                    pass
            if answer := exchange.call.answer:
                head = playback.head(answer)
                headers, chunks = served_body(answer.outcome, request.method)
                response = self._response(head, headers, playback.chunks(answer, chunks))
            else:
                with within(None):
                    response = wrapped(*args, **kwargs)
        except BaseException as error:
            exchange.finish(error)
            raise
        finally:
            request.stream = body
        return _watch_response(response, exchange, self._response_tee)

    async def async_send(self, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        request = argument(args, kwargs, 0, "request")
        exchange, body = self._start_exchange(request), request.stream
        if exchange is None or (exchange.is_telemetry and exchange.scope.session.is_live):
            with within(None):
                return await wrapped(*args, **kwargs)
        if exchange.is_telemetry:
            return self._httpx.Response(200, stream=self._httpx.ByteStream(b""))
        try:
            self._prepare(request, exchange)
            if not (exchange.begun or exchange.scope.session.is_live):
                async for _chunk in request.stream:
                    pass
            if answer := exchange.call.answer:
                head = await playback.async_head(answer)
                headers, chunks = served_body(answer.outcome, request.method)
                response = self._response(head, headers, playback.async_chunks(answer, chunks))
            else:
                with within(None):
                    response = await wrapped(*args, **kwargs)
        except BaseException as error:
            exchange.finish(error)
            raise
        finally:
            request.stream = body
        return _watch_response(response, exchange, self._async_response_tee)

    def _start_exchange(self, request: Any) -> Exchange | None:
        scope = current()
        return (
            Exchange(scope, request.method, str(request.url), _header_pairs(request.headers))
            if scope
            else None
        )

    def _prepare(self, request: Any, exchange: Exchange) -> None:
        """Begin the effect if the request's body is in memory, and otherwise wrap the body's stream."""
        if isinstance(request.stream, self._httpx.ByteStream):
            exchange.sent(b"".join(request.stream))
            exchange.begin()
        else:
            request.stream = self._request_tee(request.stream, exchange)

    def _response(self, head: dict[str, Any], headers: list[list[str]], chunks: Any) -> Any:
        return self._httpx.Response(
            head["status"],
            headers=[(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers],
            stream=chunks,
            extensions={"http_version": head["version"].encode(), "reason_phrase": head["reason"].encode()},
        )


def _header_pairs(headers: Any) -> list[tuple[str, str]]:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers.raw]


def _watch_response(response: Any, exchange: Exchange, tee: type) -> Any:
    """Record the response's head, and wrap its stream to record the body."""
    headers = [list(pair) for pair in _header_pairs(response.headers)]
    exchange.opened(response.status_code, response.reason_phrase, response.http_version, headers)
    response.stream = tee(response.stream, exchange)
    return response


def _install(httpx: Any) -> None:
    if "_agent_replay_hooked" in vars(httpx.HTTPTransport):  # httpx2 can be installed under both names
        return
    httpx.HTTPTransport._agent_replay_hooked = True
    hooks = _HttpxHooks(httpx)
    patch(httpx.HTTPTransport, "handle_request", hooks.send)
    patch(httpx.AsyncHTTPTransport, "handle_async_request", hooks.async_send)


def install() -> None:
    on_import("httpx2", _install)
    on_import("httpx", _install)
