"""The fake network and state that an app's tests see."""

from collections.abc import Callable, Coroutine, Iterator, MutableMapping
from dataclasses import dataclass
from typing import Any

from runner.clock import Clock
from runner.model.base import FORMAT
from runner.model.encodings import encodings_in, inflated
from runner.model.manifest import matches_any
from runner.model.text import dumps, loads
from runner.runtime.capabilities.http import MAX_BODY
from runner.runtime.capabilities.http_replies import framed, has_body
from runner.runtime.capabilities.state import place_of, unexpired
from runner.runtime.context import LOCAL
from runner.runtime.network.messages import Destination, Outgoing, ReplyHead, host_and_port
from runner.runtime.network.stream import Stream
from runner.sandbox.job import Interruption, Refusal
from runner.store.collections import StateRecord
from runner.store.table import Table

Wait = Callable[[Coroutine[Any, Any, Any]], Any]
UNSET: Any = object()


@dataclass(frozen=True)
class HttpCall:
    """A request that the handler made."""

    method: str
    url: str
    headers: dict[str, str]
    """Names are in lower case. The values of a repeated one are joined by commas."""
    body: bytes

    @property
    def json(self) -> Any:
        return loads(inflated(self.body, encodings_in(self.headers.items()), MAX_BODY))


_Reply = tuple[ReplyHead, bytes]


class _FakeServer:
    """Answers one call, with the reply that `reply_to` gives for it."""

    def __init__(self, reply_to: Callable[[Outgoing, bytes], _Reply]) -> None:
        self._reply_to = reply_to
        self._unread = b""

    async def send(self, request: Outgoing) -> ReplyHead:
        parts = [part async for part in request.body] if request.body else []
        head, self._unread = self._reply_to(request, b"".join(parts))
        return head

    async def read(self) -> bytes:
        body = self._unread
        self._unread = b""
        return body

    def release(self) -> None:
        pass


class FakeHttp:
    """A network that records each call, and answers as the test has set up.

    Replies for one method and URL are given in order, and the last one repeats.
    """

    def __init__(self) -> None:
        self.calls: list[HttpCall] = []
        self._replies: dict[tuple[str, str], list[_Reply | Refusal]] = {}
        self._repeating: set[tuple[str, str]] = set()

    def respond(
        self,
        method: str,
        url: str,
        *,
        status: int = 200,
        json: Any = UNSET,
        text: str = "",
        headers: dict[str, str] | None = None,
    ) -> None:
        """Adds a reply. `url` may be a shell-style pattern, and may leave out the query."""
        if json is UNSET:
            body = text.encode()
            content_type = "text/plain; charset=utf-8"
        else:
            body = dumps(json)
            content_type = "application/json"
        given = {name.lower(): value for name, value in (headers or {}).items()}
        all_headers = {"content-type": content_type} | given
        all_headers.pop("content-encoding", None)  # the body is given as it is to be read
        pairs = list(all_headers.items())
        if has_body(method, status):
            self._add(method, url, (ReplyHead(status, "", framed(pairs, len(body))), body))
        else:
            self._add(method, url, (ReplyHead(status, "", pairs), b""))

    def fail(self, method: str, url: str, *, timeout: bool = False) -> None:
        """The call meets a refused connection, or a timeout."""
        kind = "read_timeout" if timeout else "connect"
        self._add(method, url, Refusal(kind, "The fake network failed."))

    def _add(self, method: str, url: str, reply: _Reply | Refusal) -> None:
        route = (method.upper(), url)
        if route in self._repeating:  # its last reply has been given, so the new one replaces it
            self._repeating.remove(route)
            del self._replies[route]
        self._replies.setdefault(route, []).append(reply)

    def _next_reply(self, route: tuple[str, str]) -> _Reply | Refusal:
        replies = self._replies[route]
        if len(replies) > 1:
            return replies.pop(0)
        self._repeating.add(route)
        return replies[0]

    async def open(self, method: str, to: Destination, confidential: bool = False) -> _FakeServer:
        return _FakeServer(self._reply_to)

    async def open_raw(self, host: str, port: int) -> Stream:
        place = host_and_port(host, port)
        raise Refusal("connect", f"A test has no real network, and cannot connect to {place}.")

    def _find_route(self, method: str, url: str) -> tuple[tuple[str, str] | None, str]:
        """The last route that fits, and the URL as that route spells it."""
        origin_and_path, question_mark, query = url.partition("?")
        spellings = [url]
        if origin_and_path.count("/") == 3 and origin_and_path.endswith("/"):  # it has no path
            spellings.append(origin_and_path[:-1] + question_mark + query)
        for route in reversed(self._replies):
            route_method, pattern = route
            for spelling in spellings:
                forms = (spelling, spelling.partition("?")[0])
                if route_method == method and any(matches_any(each, [pattern]) for each in forms):
                    return route, spelling
        return None, url

    def _reply_to(self, request: Outgoing, body: bytes) -> _Reply:
        method = request.method
        route, url = self._find_route(method, request.to.url)
        headers: dict[str, str] = {}
        for name, value in request.headers:
            earlier = headers.get(name.lower())
            headers[name.lower()] = value if earlier is None else f"{earlier}, {value}"
        self.calls.append(HttpCall(method, url, headers, body))
        if route is None:
            raise Interruption(
                "internal", f'No reply is set up. Add app.http.respond("{method}", "{url}").'
            )
        reply = self._next_reply(route)
        if isinstance(reply, Refusal):
            raise reply
        return reply


class FakeState(MutableMapping[str, Any]):
    """The installation's state, as a dict."""

    def __init__(self, table: Table[StateRecord], clock: Clock, wait: Wait) -> None:
        self._table = table
        self._clock = clock
        self._wait = wait

    def _values(self) -> dict[str, Any]:
        records = self._wait(self._table.all())
        now = self._clock.now()
        return {record["key"]: record["value"] for record in records if unexpired(record, now)}

    def __getitem__(self, key: str) -> Any:
        return self._values()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        record = StateRecord(format=FORMAT, key=key, value=value, expires=None, secret=False)
        self._wait(self._table.put(place_of(LOCAL, LOCAL, key), record))

    def __delitem__(self, key: str) -> None:
        self._wait(self._table.remove(place_of(LOCAL, LOCAL, key)))

    def __iter__(self) -> Iterator[str]:
        return iter(self._values())

    def __len__(self) -> int:
        return len(self._values())

    def __repr__(self) -> str:
        return repr(self._values())
