"""Reads HTTP from a stream, for either side of the relay."""

import asyncio
from typing import Any

import h11

from runner.runtime.network.stream import Stream

MAX_HEAD = 256 << 10
_PARTS_IN_A_TURN = 32
"""A body may come in chunks of one byte, and must not keep the event loop to itself."""


class HttpStream(h11.Connection):
    """h11's state of one connection, which fetches its own bytes."""

    def __init__(self, role: Any, stream: Stream) -> None:
        super().__init__(role, MAX_HEAD)
        self._stream = stream
        self._parts = 0

    async def receive(self) -> object:
        """The next event. Raises h11.ProtocolError, or what reading the stream does."""
        while (event := self.next_event()) is h11.NEED_DATA:
            self.receive_data(await self._stream.read())
        # Never pause before a message's end: its last part has been passed on, and so the guest
        # may finish before the call is known to have.
        if isinstance(event, h11.Data):
            self._parts += 1
            if self._parts % _PARTS_IN_A_TURN == 0:
                await asyncio.sleep(0)
        return event
