"""Keeps idle connections, and hands one out only if its server is not about to close it.

A request that meets a closing connection may or may not have arrived, so it cannot be sent again.
The pool therefore learns how long each server keeps a connection, and stays well within that.
"""

import asyncio
import time
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from runner.runtime.network.stream import Stream

Origin = tuple[bool, str, int, bool]
"""Whether it is TLS, the host, the port, and whether only a private address would do."""

_IDLE_SECONDS = 15.0
_PROOF_FOR_READS = 0.02
"""A server that closes after each reply, without saying so, has done it by then."""
_PROOF_FOR_WRITES = 1.0
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_IDLE_FOR_AN_ORIGIN = 100
_IDLE_IN_ALL = 512
_ORIGINS = 1024


@dataclass(slots=True)
class _Server:
    """What is known of one origin."""

    idle: dict[Stream, float] = field(default_factory=dict)
    """Each with the time that it became idle, the oldest first."""
    keeps_for: float = 0.0
    """The seconds that it has been seen to keep an idle connection."""
    has_closed_one: bool = False

    def may_reuse(self, idle_for: float, method: str) -> bool:
        is_safe = method in _SAFE_METHODS
        if self.keeps_for < (_PROOF_FOR_READS if is_safe else _PROOF_FOR_WRITES):
            return False
        return idle_for < self.keeps_for / 2 or (is_safe and not self.has_closed_one)


class Pool:
    """The idle connections of one process. They carry no run's cookies or credentials."""

    def __init__(self) -> None:
        self._servers: dict[Origin, _Server] = {}
        self._timers: dict[Stream, asyncio.TimerHandle] = {}

    async def take(self, origin: Origin, method: str) -> Stream | None:
        server = self._servers.get(origin)
        if server is None or not server.idle:
            return None
        is_unproven = not server.has_closed_one and server.keeps_for < _PROOF_FOR_READS
        if is_unproven and method in _SAFE_METHODS:  # once for a server, and less than a handshake
            await asyncio.sleep(_PROOF_FOR_READS * 1.1)
            if not server.idle:
                return None
        now = time.monotonic()
        oldest_since = next(iter(server.idle.values()))
        if not server.has_closed_one:
            server.keeps_for = max(server.keeps_for, now - oldest_since)
        newest = next(reversed(server.idle))
        if not server.may_reuse(now - server.idle[newest], method):
            return None
        self._forget(server, newest)
        return newest

    def put(self, origin: Origin, stream: Stream) -> None:
        server = self._servers.pop(origin, None) or _Server()
        self._servers[origin] = server  # at the recent end
        if len(self._servers) > _ORIGINS:
            self._empty(self._servers.pop(next(iter(self._servers))))
        if len(server.idle) >= _IDLE_FOR_AN_ORIGIN or len(self._timers) >= _IDLE_IN_ALL:
            # Old ones may be too old to use. The oldest stays, to show how long the server waits.
            spared = next(islice(server.idle, 1, None), None)
            if spared is None:
                stream.abort()
                return
            self._forget(server, spared)
            spared.abort()
        server.idle[stream] = time.monotonic()
        stream.watch(partial(self._drop, server, stream, by_server=True))
        expire = partial(self._drop, server, stream, by_server=False)
        self._timers[stream] = asyncio.get_running_loop().call_later(_IDLE_SECONDS, expire)

    def _drop(self, server: _Server, stream: Stream, by_server: bool) -> None:
        """Anything that a server sends on an idle connection, such as a 408, means its end."""
        server.keeps_for = time.monotonic() - server.idle[stream]
        server.has_closed_one = by_server
        self._forget(server, stream)
        stream.abort()

    def _forget(self, server: _Server, stream: Stream) -> None:
        del server.idle[stream]
        self._timers.pop(stream).cancel()
        stream.watch(None)

    def _empty(self, server: _Server) -> None:
        for stream in list(server.idle):
            self._forget(server, stream)
            stream.abort()

    def close(self) -> None:
        for server in self._servers.values():
            self._empty(server)
