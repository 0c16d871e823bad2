"""Gives `http.client`, `urllib3` and `httpx` a transport that asks the host.

Only the connection is replaced. Redirects, retries, cookies and auth stay the library's own,
so each hop is a separate call that the host judges.
"""

from __future__ import annotations

import io

from runner.guest import calls
from runner.guest.exceptions import NetworkFault

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from runner.guest.messages import HttpReply, HttpRequest

_BEFORE_SENDING = ("connect", "connect_timeout", "tls")


def _request(method: str, url: str, headers: Any, timeout: object) -> HttpRequest:
    limit = timeout if isinstance(timeout, int | float) else None
    return {"method": method, "url": url, "headers": list(headers), "timeout": limit}


def _unchunk(data: bytes) -> bytes:
    stream = io.BytesIO(data)
    chunks: list[bytes] = []
    while True:
        size_in_hex = stream.readline().partition(b";")[0].strip()
        size = int(size_in_hex or b"0", 16)
        if not size:
            return b"".join(chunks)
        chunks.append(stream.read(size))
        stream.readline()


def _parse_head(head: bytes) -> tuple[str, str, list[tuple[str, str]]]:
    """The method, target and headers of a request that `http.client` wrote."""
    request_line, *header_lines = head.decode("latin-1").split("\r\n")
    method, target, _version = request_line.split(" ")
    headers = []
    for line in header_lines:
        name, _colon, value = line.partition(":")
        headers.append((name, value.strip()))
    return method, target, headers


def _is_chunked(headers: list[tuple[str, str]]) -> bool:
    lowered = [(name.lower(), value.lower()) for name, value in headers]
    return ("transfer-encoding", "chunked") in lowered


def _format_response(reply: HttpReply) -> bytes:
    head = f"HTTP/1.1 {reply['status']} {reply['reason']}\r\n"
    for name, value in reply["headers"]:
        if name.lower() != "transfer-encoding":  # the body is whole, however it came to the host
            head += f"{name}: {value}\r\n"
    return head.encode("latin-1", "replace") + b"\r\n" + reply["body"]


class _Socket:
    """Collects one request as `http.client` writes it, and reads back the host's answer."""

    def __init__(
        self, connection: Any, scheme: str, translate: Callable[[NetworkFault], Exception]
    ) -> None:
        host = f"[{connection.host}]" if ":" in connection.host else connection.host
        default_port = 443 if scheme == "https" else 80
        port = "" if connection.port == default_port else f":{connection.port}"
        self._origin = f"{scheme}://{host}{port}"
        self._timeout = connection.timeout
        self._translate = translate
        self._written = bytearray()

    def sendall(self, data: bytes) -> None:
        self._written += data

    def settimeout(self, timeout: float | None) -> None:
        self._timeout = timeout

    def close(self) -> None:
        self._written.clear()

    def makefile(self, *_: object, **__: object) -> io.BytesIO:
        """Make the call. `http.client` asks for this file once it wants the response."""
        head, _separator, body = bytes(self._written).partition(b"\r\n\r\n")
        self._written.clear()
        method, target, headers = _parse_head(head)
        if _is_chunked(headers):
            body = _unchunk(body)
        request = _request(method, self._origin + target, headers, self._timeout)
        try:
            reply = calls.http(request, body)
        except NetworkFault as fault:
            raise self._translate(fault) from None
        return io.BytesIO(_format_response(reply))


def _scheme(connection: Any) -> str:
    return "https" if connection.default_port == 443 else "http"


def _os_error(fault: NetworkFault) -> Exception:
    if fault.reason == "tls":
        import ssl

        return ssl.SSLError(1, str(fault))
    if fault.reason in ("connect_timeout", "read_timeout"):
        return TimeoutError(str(fault))
    kind = ConnectionRefusedError if fault.reason == "connect" else ConnectionResetError
    return kind(str(fault))


def adapt_http_client(client: Any) -> None:
    def connect(self: Any) -> None:
        self.sock = _Socket(self, _scheme(self), _os_error)

    client.HTTPConnection.connect = client.HTTPSConnection.connect = connect


def adapt_urllib(request: Any) -> None:
    do_open = request.AbstractHTTPHandler.do_open

    def open_or_explain(*arguments: Any, **named: Any) -> Any:
        try:
            return do_open(*arguments, **named)
        except OSError as error:
            fault = error.__context__
            if isinstance(fault, NetworkFault) and fault.reason in _BEFORE_SENDING:
                raise request.URLError(error) from None  # urllib wraps only these
            raise

    request.AbstractHTTPHandler.do_open = open_or_explain


def adapt_urllib3(urllib3: Any) -> None:
    def connect(self: Any) -> None:
        def translate(fault: NetworkFault) -> Any:
            if fault.reason == "connect":
                return urllib3.exceptions.NewConnectionError(self, str(fault))
            if fault.reason == "connect_timeout":
                return urllib3.exceptions.ConnectTimeoutError(self, str(fault))
            return _os_error(fault)

        self.sock = _Socket(self, _scheme(self), translate)
        self.is_verified = True  # the host always verifies

    for kind in (urllib3.connection.HTTPConnection, urllib3.connection.HTTPSConnection):
        kind.connect = connect
        kind.is_connected = False


def adapt_httpx(httpx: Any) -> None:
    errors = {
        "connect": httpx.ConnectError,
        "tls": httpx.ConnectError,
        "connect_timeout": httpx.ConnectTimeout,
        "read_timeout": httpx.ReadTimeout,
    }

    def describe(request: Any) -> HttpRequest:
        headers = [
            (name.decode("latin-1"), value.decode("latin-1")) for name, value in request.headers.raw
        ]
        timeout = request.extensions.get("timeout", {}).get("read")
        return _request(request.method, str(request.url), headers, timeout)

    def respond(reply: HttpReply) -> Any:
        headers = [
            (name.encode("latin-1", "replace"), value.encode("latin-1", "replace"))
            for name, value in reply["headers"]
        ]
        return httpx.Response(
            reply["status"],
            headers=headers,
            stream=httpx.ByteStream(reply["body"]),
            extensions={"reason_phrase": reply["reason"].encode("ascii", "replace")},
        )

    def translate(fault: NetworkFault) -> Any:
        kind = errors.get(fault.reason, httpx.ReadError)
        return kind(str(fault))

    def handle(self: Any, request: Any) -> Any:
        try:
            return respond(calls.http(describe(request), request.read()))
        except NetworkFault as fault:
            raise translate(fault) from None

    async def handle_async(self: Any, request: Any) -> Any:
        body = await request.aread()
        try:
            return respond(await calls.http_async(describe(request), body))
        except NetworkFault as fault:
            raise translate(fault) from None

    for kind, base, names in (
        (httpx.HTTPTransport, httpx.BaseTransport, ("__enter__", "__exit__", "close")),
        (httpx.AsyncHTTPTransport, httpx.AsyncBaseTransport, ("__aenter__", "__aexit__", "aclose")),
    ):
        kind.__init__ = lambda *_, **__: None  # it would build a pool and load certificates
        for name in names:
            setattr(kind, name, getattr(base, name))
    httpx.HTTPTransport.handle_request = handle
    httpx.AsyncHTTPTransport.handle_async_request = handle_async
