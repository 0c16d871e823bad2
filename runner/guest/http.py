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
    stream, parts = io.BytesIO(data), []
    while size := int(stream.readline().partition(b";")[0].strip() or b"0", 16):
        parts.append(stream.read(size))
        stream.readline()
    return b"".join(parts)


class _Socket:
    """Collects one request as `http.client` writes it, and reads back the host's answer."""

    def __init__(
        self, connection: Any, scheme: str, translate: Callable[[NetworkFault], Exception]
    ) -> None:
        host = f"[{connection.host}]" if ":" in connection.host else connection.host
        usual = connection.port == (443 if scheme == "https" else 80)
        self._origin = f"{scheme}://{host}" + ("" if usual else f":{connection.port}")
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
        head, _separator, body = bytes(self._written).partition(b"\r\n\r\n")
        self._written.clear()
        first, *lines = head.decode("latin-1").split("\r\n")
        method, target, _version = first.split(" ")
        headers = [(name, value.strip()) for name, _s, value in (x.partition(":") for x in lines)]
        if any((k.lower(), v.lower()) == ("transfer-encoding", "chunked") for k, v in headers):
            body = _unchunk(body)
        request = _request(method, self._origin + target, headers, self._timeout)
        try:
            reply = calls.http(request, body)
        except NetworkFault as fault:
            raise self._translate(fault) from None
        lines = [f"HTTP/1.1 {reply['status']} {reply['reason']}"]
        lines += [  # the body is whole, however it came to the host
            f"{name}: {value}"
            for name, value in reply["headers"]
            if name.lower() != "transfer-encoding"
        ]
        return io.BytesIO(
            "\r\n".join([*lines, "", ""]).encode("latin-1", "replace") + reply["body"]
        )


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
        self.sock = _Socket(self, "https" if self.default_port == 443 else "http", _os_error)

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

        self.sock = _Socket(self, "https" if self.default_port == 443 else "http", translate)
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
        headers = ((k.decode("latin-1"), v.decode("latin-1")) for k, v in request.headers.raw)
        timeout = request.extensions.get("timeout", {}).get("read")
        return _request(request.method, str(request.url), headers, timeout)

    def respond(reply: HttpReply) -> Any:
        return httpx.Response(
            reply["status"],
            headers=[[x.encode("latin-1", "replace") for x in pair] for pair in reply["headers"]],
            stream=httpx.ByteStream(reply["body"]),
            extensions={"reason_phrase": reply["reason"].encode("ascii", "replace")},
        )

    def handle(self: Any, request: Any) -> Any:
        try:
            return respond(calls.http(describe(request), request.read()))
        except NetworkFault as fault:
            raise errors.get(fault.reason, httpx.ReadError)(str(fault)) from None

    async def handle_async(self: Any, request: Any) -> Any:
        body = await request.aread()
        try:
            return respond(await calls.http_async(describe(request), body))
        except NetworkFault as fault:
            raise errors.get(fault.reason, httpx.ReadError)(str(fault)) from None

    for kind, base, names in (
        (httpx.HTTPTransport, httpx.BaseTransport, ("__enter__", "__exit__", "close")),
        (httpx.AsyncHTTPTransport, httpx.AsyncBaseTransport, ("__aenter__", "__aexit__", "aclose")),
    ):
        kind.__init__ = lambda *_, **__: None  # it would build a pool and load certificates
        for name in names:
            setattr(kind, name, getattr(base, name))
    httpx.HTTPTransport.handle_request = handle
    httpx.AsyncHTTPTransport.handle_async_request = handle_async
