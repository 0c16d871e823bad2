"""Hands a simple call of httpx to the host as a message, with no socket and no HTTP in between.

That halves what the call costs both sides. Any other call goes through a socket, as do all those
of other clients, and the host makes and judges them all in the same way.
"""

from __future__ import annotations

from runner.guest import calls, current, links
from runner.guest.channel import MAX_DIRECT_BODY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from runner.guest.messages import DirectRequest, RefusalReport, ReplyPart

_MAX_HEAD = 32 << 10
_PORTS = {"http": 80, "https": 443}
_BEFORE_THE_HEAD = "Server disconnected without sending a response."
_IN_THE_BODY = "peer closed connection without sending complete message body"


def _is_plain(transport: Any) -> bool:
    """Whether it has no proxy, local socket or client certificate, and speaks HTTP/1.1."""
    pool = transport._pool
    if type(pool).__name__ != "ConnectionPool":
        return False
    options = vars(pool)
    has_certificate = hasattr(options.get("_ssl_context"), "_has_client_certificate")
    has_detour = options.get("_proxy") or options.get("_uds")
    return bool(options.get("_http1")) and not has_detour and not has_certificate


def _described(request: Any) -> DirectRequest:
    url = request.url
    timeouts = request.extensions["timeout"]
    return {
        "method": request.method,
        "scheme": url.scheme,
        "host": url.raw_host.decode("latin-1"),
        "port": url.port or _PORTS.get(url.scheme, 0),
        "target": url.raw_path.decode("latin-1"),
        "headers": [
            (name.decode("latin-1"), value.decode("latin-1")) for name, value in request.headers.raw
        ],
        "connect_timeout": timeouts.get("connect"),
        "read_timeout": timeouts.get("read"),
    }


def _skip_absent_cookies(cookies: Any) -> None:
    """httpx takes a quarter of a call's time to find that a reply sets none."""
    extract = cookies.extract_cookies

    def extract_cookies(self: Any, response: Any) -> None:
        if any(name.lower().startswith(b"set-cookie") for name, _ in response.headers.raw):
            extract(self, response)

    cookies.extract_cookies = extract_cookies


class Direct:
    """For one copy of httpx. `translate` gives its exception for a fault of the network."""

    def __init__(self, httpx: Any, translate: Callable[[str, Any], Exception]) -> None:
        self._httpx = httpx
        self._translate = translate
        self._wants_it_whole = False
        """The host holds a reply's parts back until it has many, which a stream must not."""
        send = httpx.Client.send
        raised_by = self._raised_by

        def noting_streams(client: Any, request: Any, **options: Any) -> Any:
            before = self._wants_it_whole
            self._wants_it_whole = not options.get("stream")
            try:
                return send(client, request, **options)
            finally:
                self._wants_it_whole = before

        class Body(httpx.SyncByteStream):  # type: ignore[misc]
            def __init__(self, first: ReplyPart) -> None:
                self._part = first

            def __iter__(self) -> Iterator[bytes]:
                yield self._part["body"]
                while self._part["has_more"]:
                    self._part = calls.http_more(is_wanted=True)
                    yield self._part["body"]
                if fault := self._part["fault"]:
                    raise raised_by(fault, _IN_THE_BODY)

            def close(self) -> None:
                if self._part["has_more"]:
                    self._part = calls.http_more(is_wanted=False)

        self._body_of = Body
        vars(noting_streams)["__wrapped__"] = send
        noting_streams.__name__ = "send"
        httpx.Client.send = noting_streams
        _skip_absent_cookies(httpx.Cookies)

    def _raised_by(self, fault: RefusalReport, if_closed: str) -> Exception:
        if fault["kind"] == "read_timeout":  # in the words of a socket, which handlers look for
            fault = {**fault, "message": "timed out"}
        error = links.error_of(fault, as_os_error=False)
        if error is None:
            closed: Exception = self._httpx.RemoteProtocolError(if_closed)
            return closed
        return self._translate(fault["kind"], error) if "fault" in vars(error) else error

    def response_to(self, transport: Any, request: Any) -> Any:
        """None if the call must go through a socket. Nothing has been sent then."""
        if not self._wants_it_whole or current.has_started_threads or not _is_plain(transport):
            return None
        if type(request.stream) is not self._httpx.ByteStream or len(request.extensions) > 1:
            return None
        body = b"".join(request.stream)
        described = _described(request)
        head_size = len(described["target"]) + sum(len(value) for _, value in described["headers"])
        if len(body) > MAX_DIRECT_BODY or head_size > _MAX_HEAD:
            return None
        part = calls.http_request(described, body)
        if part is None:
            return None
        if part["head"] is None:
            assert part["fault"] is not None
            raise self._raised_by(part["fault"], _BEFORE_THE_HEAD)
        status, reason, headers = part["head"]
        extensions = {"http_version": b"HTTP/1.1", "reason_phrase": reason}
        stream = self._body_of(part)
        return self._httpx.Response(status, headers=headers, stream=stream, extensions=extensions)
