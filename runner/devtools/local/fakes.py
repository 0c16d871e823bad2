"""The fake network and state that an app's tests see."""

from collections.abc import Callable, Coroutine, Iterator, MutableMapping
from dataclasses import dataclass
from typing import Any

from runner.clock import Clock
from runner.guest.messages import HttpReply
from runner.model.base import FORMAT
from runner.model.manifest import matches_any
from runner.model.text import dumps, loads
from runner.runtime.capabilities.http import framed_reply
from runner.runtime.capabilities.state import place_of, unexpired
from runner.runtime.context import LOCAL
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
    """Names are in lower case."""
    body: bytes

    @property
    def json(self) -> Any:
        return loads(self.body)


class FakeHttp:
    """A network that records each call, and answers as the test has set up.

    Replies for one method and URL are given in order, and the last one repeats.
    """

    def __init__(self) -> None:
        self.calls: list[HttpCall] = []
        self._replies: dict[tuple[str, str], list[HttpReply | Refusal]] = {}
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
        reply = framed_reply(method.upper(), status, "", list(all_headers.items()), body)
        self._add(method, url, reply)

    def fail(self, method: str, url: str, *, timeout: bool = False) -> None:
        """The call meets a refused connection, or a timeout."""
        kind = "read_timeout" if timeout else "connect"
        self._add(method, url, Refusal(kind, "The fake network failed."))

    def _add(self, method: str, url: str, reply: HttpReply | Refusal) -> None:
        route = (method.upper(), url)
        if route in self._repeating:  # its last reply has been given, so the new one replaces it
            self._repeating.remove(route)
            del self._replies[route]
        self._replies.setdefault(route, []).append(reply)

    def _next_reply(self, route: tuple[str, str]) -> HttpReply | Refusal:
        replies = self._replies[route]
        if len(replies) > 1:
            return replies.pop(0)
        self._repeating.add(route)
        return replies[0]

    async def send(
        self, method: str, url: str, headers: list[tuple[str, str]], body: bytes, timeout: float
    ) -> HttpReply:
        lowered = {name.lower(): value for name, value in headers}
        self.calls.append(HttpCall(method, url, lowered, body))
        without_query = url.partition("?")[0]
        for route in reversed(self._replies):
            route_method, pattern = route
            fits_url = matches_any(url, [pattern]) or matches_any(without_query, [pattern])
            if route_method == method and fits_url:
                reply = self._next_reply(route)
                if isinstance(reply, Refusal):
                    raise reply
                return reply.copy()
        raise Interruption(
            "internal", f'No reply is set up. Add app.http.respond("{method}", "{url}").'
        )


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
