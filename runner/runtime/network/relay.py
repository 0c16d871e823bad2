"""Answers a guest's calls for sockets, and holds one attempt to its number of connections."""

import asyncio
import resource
from functools import partial
from typing import Any, Protocol

from pydantic import ValidationError

from runner.guest.channel import HELD_BACK
from runner.guest.messages import Connected, RefusalReport
from runner.model.base import Input
from runner.model.recordings import UNRECORDED
from runner.runtime.network.direct import DirectExchange, DirectRequest
from runner.runtime.network.exchange import Exchange
from runner.runtime.network.guest_end import Connect, GuestEnd
from runner.runtime.network.http_relay import HttpRelay
from runner.runtime.network.tunnel import Tunnel
from runner.sandbox.job import Handover, Interruption, Refusal

NETWORK_CALLS = ("socket.connect", "socket.fault", "http.request", "http.more")
MAX_CONNECTIONS = 500
MAX_EXCHANGES = 100
"""HTTP calls in progress at once. The rest wait."""
_SURE_CONNECTIONS = 8
"""A run may have these even when other runs have taken the process's share of descriptors."""

_open_in_process: set[GuestEnd] = set()


class Outside(Protocol):
    """Judges what comes through the relay, and carries it out or plays it back."""

    def is_raw(self, asked: Connect) -> bool:
        """Raises a Refusal if the app may not connect there at all."""

    async def call_http(self, exchange: Exchange) -> None: ...

    async def call_tcp(self, tunnel: Tunnel) -> None: ...

    def warn(self, message: str, **fields: str) -> None: ...


class _AskedFault(Input):
    connection: int
    timed_out: bool


class Relay:
    """The connections of one attempt."""

    def __init__(self, outside: Outside) -> None:
        self._outside = outside
        self._count = 0
        self._open: dict[int, tuple[GuestEnd, asyncio.Event]] = {}
        """Each with an event that is set once it is closed."""
        self._faults: dict[int, Refusal] = {}
        self._proxies: set[str] = set()
        self._slots = asyncio.Semaphore(MAX_EXCHANGES)
        self._direct: DirectExchange | None = None

    async def answer(self, call: str, arguments: dict[str, Any], body: bytes) -> Any:
        try:
            if call == "http.request":
                return await self._call_directly(arguments, body)
            if call == "http.more":
                return await self._more(bool(arguments.get("is_wanted")))
            if call == "socket.connect":
                return self._connect(Connect.model_validate(arguments))
            return await self._fault(_AskedFault.model_validate(arguments))
        except ValidationError:
            raise Refusal("connect", "This is not a valid host and port.") from None
        except Refusal as refusal:
            self._log(refusal)
            raise

    async def _call_directly(self, arguments: dict[str, Any], body: bytes) -> Any:
        """Gives None for a call that must come through a socket, as while another is under way."""
        try:
            request = DirectRequest.model_validate(arguments)
            timeout = request.connect_timeout
            asked = Connect(host=request.host, port=request.port, timeout=timeout, is_http=True)
        except ValidationError:
            return None
        is_free = self._direct is None or self._direct.is_over
        if not is_free or not request.fits(body) or self._outside.is_raw(asked):
            return None
        self._direct = DirectExchange(request, asked, body)
        return await self._direct.answer(self._call_http)

    async def _call_http(self, exchange: Exchange) -> None:
        try:
            await self._outside.call_http(exchange)
        except Refusal as refusal:
            self._log(refusal)
            raise

    async def _more(self, is_wanted: bool) -> Any:
        if self._direct is None or self._direct.is_over:
            raise Refusal("value", "No reply is being read.")
        if not is_wanted:
            await self._direct.hang_up()
        return await self._direct.next_part()

    def _log(self, refusal: Refusal) -> None:
        if refusal.kind == "security":  # the handler may catch it, or never read it
            self._outside.warn(refusal.message, violation="security")

    def _check_room(self) -> None:
        if len(self._open) >= MAX_CONNECTIONS:
            raise Refusal(
                "policy", f"A run may have at most {MAX_CONNECTIONS} connections open at once."
            )
        # Each takes two descriptors, and half of them all are kept for the service itself.
        share = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4
        if len(self._open) >= _SURE_CONNECTIONS and len(_open_in_process) >= share:
            raise Refusal("connect", "The host has too many connections open. Use fewer at once.")

    def _connect(self, asked: Connect) -> Handover:
        is_raw = self._outside.is_raw(asked)
        self._check_room()
        guest = GuestEnd(asked)
        if is_raw:
            guest.hold_writes()
        self._count += 1
        self._open[self._count] = (guest, asyncio.Event())
        connected: Connected = {"connection": self._count, "is_raw": is_raw}
        return Handover(connected, guest.theirs, partial(self._serve, self._count, is_raw))

    async def _serve(self, number: int, is_raw: bool) -> None:
        guest, closed = self._open[number]
        _open_in_process.add(guest)
        try:
            if is_raw:
                await self._outside.call_tcp(Tunnel(guest))
            else:
                perform = self._outside.call_http
                await HttpRelay(guest, perform, self._note_proxy, self._slots).serve()
        except Refusal as refusal:
            self._log(refusal)
            # A copy, since an exception holds its frames, and they the request.
            self._faults[number] = Refusal(refusal.kind, refusal.message)
        finally:
            # After an Interruption the guest cannot act on this: it asks why, and gets no answer.
            guest.close()
            _open_in_process.discard(guest)
            del self._open[number]
            closed.set()

    def _note_proxy(self, proxy: str) -> None:
        if proxy not in self._proxies:
            self._proxies.add(proxy)
            self._outside.warn(
                f"The proxy {proxy} is not used. The host makes each call itself, and only the "
                "operator can set a proxy (egress_proxy)."
            )

    async def _fault(self, asked: _AskedFault) -> RefusalReport | None:
        if asked.timed_out and asked.connection in self._open:
            guest, closed = self._open[asked.connection]
            if await guest.forgives_timeout():
                return {"kind": HELD_BACK, "message": "The call waited for its `rate`."}
            if guest.has_hung_up or await guest.time_out():
                await closed.wait()
        fault = self._faults.get(asked.connection)
        if fault is None:
            return None
        if fault.kind == UNRECORDED:  # playback has read past the recorded part of a reply
            raise Interruption(UNRECORDED, fault.message)
        return {"kind": fault.kind, "message": fault.message}
