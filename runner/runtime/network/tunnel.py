"""Passes the bytes of a raw connection between a guest and a server, as they are."""

import asyncio
from contextlib import suppress

from runner.runtime.network.guest_end import GuestEnd
from runner.runtime.network.stream import Stream
from runner.sandbox.job import Refusal

_LINGER_SECONDS = 2
"""How long the last bytes that a handler wrote may take to leave, once its attempt is over."""


class Tunnel:
    """One raw connection, with a count of the bytes that it has carried."""

    def __init__(self, guest: GuestEnd) -> None:
        self.guest = guest
        self.sent = 0
        self.received = 0

    async def carry(self, server: Stream) -> None:
        """Until both sides have ended. It then closes `server`."""
        sending = None
        try:
            await self.guest.open()
            sending = asyncio.create_task(self._send_all(server))
            with suppress(TimeoutError):
                async with self.guest.while_wanted():
                    await self._receive_all(server)
            await asyncio.wait([sending])
        except ConnectionError:
            raise Refusal("read", "The server reset the connection.") from None
        except asyncio.CancelledError:
            if sending is not None:
                await asyncio.wait([sending], timeout=_LINGER_SECONDS)
            raise
        finally:
            if sending is not None:
                sending.cancel()
            server.abort()

    async def _send_all(self, server: Stream) -> None:
        with suppress(OSError):
            while not server.is_lost and (data := await self.guest.stream.read()):
                await server.write(data)
                self.sent += len(data)
        with suppress(OSError):
            await server.end_writing()

    async def _receive_all(self, server: Stream) -> None:
        while data := await server.read():
            await self.guest.stream.write(data)
            self.received += len(data)
        await self.guest.stream.end_writing()
