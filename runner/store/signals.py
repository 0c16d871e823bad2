"""Short messages to every process. They are not stored, so one may be lost."""

from collections.abc import Awaitable, Callable

from nats.aio.msg import Msg

from runner.store.nats.wire import Wire


class Signals:
    """The signals on one topic."""

    def __init__(self, wire: Wire, topic: str) -> None:
        self._wire = wire
        self._subject = f"hookrunner.notices.{topic}"

    async def listen(self, hear: Callable[[str], Awaitable[None]]) -> None:
        async def receive(message: Msg) -> None:
            await hear(message.data.decode())

        await self._wire.subscribe(self._subject, receive)

    async def tell(self, text: str = "") -> None:
        await self._wire.tell(self._subject, text.encode())

    async def flush(self) -> None:
        """Return once the server has what was told."""
        await self._wire.flush()
