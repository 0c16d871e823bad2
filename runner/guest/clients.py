"""Has the commonest HTTP clients raise the exception that they would on a real network.

Any client works without this. But the host connects only once it has judged the request, so a
failure to connect shows when the reply is read, and a client would call it a failure to read.
The difference matters: only a request that was never sent is safe to send again.
"""

from __future__ import annotations

from runner.guest.channel import HELD_BACK
from runner.guest.direct import Direct
from runner.guest.exceptions import Ending
from runner.guest.links import HttpCall, cause_of, http_call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Translate = Callable[[str, Any], Exception | None]
    """Gives a client's own exception for the kind of a fault and its OSError."""

_BEFORE_SENDING = ("connect", "connect_timeout", "tls")
_CALLS_AT_ONCE = 100
_TURNS = "_hookrunner_turns"


class _Calling:
    """Surrounds a client's call, and translates the faults that come out of it."""

    def __init__(self, translate: Translate, connect_timeout: float | None = None) -> None:
        self._translate = translate
        self.call = HttpCall(connect_timeout)

    def __enter__(self) -> HttpCall:
        self._token = http_call.set(self.call)
        return self.call

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        http_call.reset(self._token)
        cause = cause_of(error) if isinstance(error, Exception) else None
        if cause is None:
            return
        if isinstance(cause, Ending):
            if isinstance(cause, OSError):  # which the client would take for a fault, and retry
                raise type(cause).__bases__[0](str(cause)) from None
            raise cause from None
        if translated := self._translate(vars(cause)["fault"], cause):
            raise translated from None


def _surround(owner: Any, name: str, translator: Callable[[Any], Translate]) -> None:
    """`translator` is given the object that the method is called on."""
    method = getattr(owner, name)

    def surrounded(self: Any, *arguments: Any, **named: Any) -> Any:
        with _Calling(translator(self)):
            return method(self, *arguments, **named)

    surrounded.__name__ = name
    vars(surrounded)["__wrapped__"] = method
    setattr(owner, name, surrounded)


def _untranslated(kind: str, error: OSError) -> None:
    return None


def adapt_http_client(client: Any) -> None:
    _surround(client.HTTPConnection, "connect", lambda _: _untranslated)


def adapt_urllib(request: Any) -> None:
    def translate(kind: str, error: OSError) -> Any:
        return request.URLError(error) if kind in _BEFORE_SENDING else error

    do_open = request.AbstractHTTPHandler.do_open

    def with_true_length(self: Any, connection: Any, call: Any, **options: Any) -> Any:
        if isinstance(call.data, bytes) and call.has_header("Content-length"):
            call.add_unredirected_header("Content-length", str(len(call.data)))
        return do_open(self, connection, call, **options)

    request.AbstractHTTPHandler.do_open = with_true_length
    _surround(request.AbstractHTTPHandler, "do_open", lambda _: translate)


def adapt_urllib3(urllib3: Any) -> None:
    errors = {
        "connect": urllib3.exceptions.NewConnectionError,
        "connect_timeout": urllib3.exceptions.ConnectTimeoutError,
    }

    def translator(connection: Any) -> Translate:
        return lambda kind, error: errors[kind](connection, str(error)) if kind in errors else None

    for name in ("connect", "request", "getresponse"):
        _surround(urllib3.connection.HTTPConnection, name, translator)
    _surround(urllib3.connection.HTTPSConnection, "connect", translator)


def _forgive(httpx: Any, request: Any) -> None:
    """Handlers rely on these slips being harmless, as when they pass a webhook's headers on."""
    if any(value != value.strip() for _, value in request.headers.raw):
        trimmed = [(name, value.strip()) for name, value in request.headers.raw]
        request.headers = httpx.Headers(trimmed)
    if isinstance(request.stream, httpx.ByteStream) and "Content-Length" in request.headers:
        request.headers["Content-Length"] = str(sum(map(len, request.stream)))
    # Calls that are gathered wait their turn for a connection, for as long as the run may.
    request.extensions["timeout"] = {**request.extensions.get("timeout", {}), "pool": None}


def adapt_httpx(httpx: Any) -> None:
    errors = {
        "connect": httpx.ConnectError,
        "tls": httpx.ConnectError,
        "connect_timeout": httpx.ConnectTimeout,
        "read_timeout": httpx.ReadTimeout,
        HELD_BACK: httpx.PoolTimeout,
    }
    handle = httpx.HTTPTransport.handle_request
    handle_async = httpx.AsyncHTTPTransport.handle_async_request

    def translate(kind: str, error: OSError) -> Any:
        return errors.get(kind, httpx.ReadError)(str(error))

    direct = Direct(httpx, translate)

    def calling(request: Any) -> _Calling:
        return _Calling(translate, request.extensions["timeout"].get("connect"))

    def handle_request(self: Any, request: Any) -> Any:
        _forgive(httpx, request)
        if (response := direct.response_to(self, request)) is not None:
            return response
        with calling(request):
            return handle(self, request)

    async def handle_in_turn(self: Any, request: Any) -> Any:
        """The pool's own queue takes seconds for a few hundred calls that are gathered."""
        import asyncio

        if _TURNS not in vars(self):
            vars(self)[_TURNS] = asyncio.Semaphore(_CALLS_AT_ONCE)
        async with vars(self)[_TURNS]:
            return await handle_async(self, request)

    async def handle_async_request(self: Any, request: Any) -> Any:
        _forgive(httpx, request)
        with calling(request) as call:
            while True:
                try:
                    return await handle_in_turn(self, request)
                except (httpx.ReadTimeout, httpx.WriteTimeout, httpx.NetworkError) as error:
                    # The event loop may have timed this out itself, or have dropped the cause.
                    fault = call.link.error(timed_out=True) if call.link else None
                    if fault is None:
                        raise
                    was_never_sent = vars(fault).get("fault") == HELD_BACK
                    if not (was_never_sent and isinstance(request.stream, httpx.ByteStream)):
                        raise error from fault
                    call.link = None

    httpx.HTTPTransport.handle_request = handle_request
    httpx.AsyncHTTPTransport.handle_async_request = handle_async_request


def adapt_aiohttp(aiohttp: Any) -> None:
    import ssl

    connect = aiohttp.BaseConnector.connect
    start = aiohttp.ClientResponse.start

    async def connect_for_http(self: Any, *arguments: Any, **named: Any) -> Any:
        with _Calling(_untranslated):
            return await connect(self, *arguments, **named)

    async def start_reading(self: Any, connection: Any) -> Any:
        def translate(kind: str, error: OSError) -> Any:
            if isinstance(error, ssl.SSLCertVerificationError):
                return aiohttp.ClientConnectorCertificateError(connection._key, error)
            if kind == "tls":
                return aiohttp.ClientConnectorSSLError(connection._key, error)
            if kind == "connect":
                return aiohttp.ClientConnectorError(connection._key, error)
            return aiohttp.ServerTimeoutError(str(error)) if kind.endswith("timeout") else None

        with _Calling(translate):
            return await start(self, connection)

    aiohttp.connector.DefaultResolver = aiohttp.ThreadedResolver  # aiodns would want UDP
    aiohttp.BaseConnector.connect = connect_for_http
    aiohttp.ClientResponse.start = start_reading
