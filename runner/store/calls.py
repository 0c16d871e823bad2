"""Requests from one process to another, over NATS, with errors carried across."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from runner.errors import HookrunnerError, Unavailable, error_named
from runner.model.text import dumps, loads
from runner.store.nats.wire import Wire
from runner.tasks import Tasks, cancel

log = logging.getLogger(__name__)

Progress = Callable[[Any], None]
Procedure = Callable[[dict[str, Any], Callable[[Any], Awaitable[None]]], Awaitable[Any]]
"""Takes the request, and a function that sends the caller an item before the answer."""


class Offer:
    """A procedure that this process answers, until the offer is withdrawn."""

    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription

    async def withdraw(self) -> None:
        try:
            await self._subscription.unsubscribe()
        except Exception as error:  # the connection may be gone
            log.debug("A subscription did not end cleanly: %r", error)


class Calls:
    """Both ends of a call: `call` in one process, and `offer` in another."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._tasks = Tasks()

    async def call(
        self,
        name: str,
        request: dict[str, Any],
        timeout: float = 15,
        on_item: Progress | None = None,
    ) -> Any:
        def collect(reply: Msg) -> bool:
            is_item = reply.data.startswith(b'{"item":')
            if is_item and on_item is not None:
                on_item(loads(reply.data)["item"])
            return is_item

        try:
            reply = await self._wire.ask(
                f"hookrunner.calls.{name}", dumps(request), timeout=timeout, collect=collect
            )
        except Unavailable:
            raise Unavailable(
                "No worker answered. Check that one is running, and try again."
            ) from None
        answer = loads(reply.data)
        if "error" in answer:
            raise error_named(answer["error"])(answer["message"], **answer["details"])
        return answer["value"]

    async def offer(self, name: str, procedure: Procedure) -> Offer:
        """If several processes offer one name, one of them gets each call."""

        async def begin(request: Msg) -> None:
            self._tasks.start(self._answer(procedure, request))

        return Offer(await self._wire.subscribe(f"hookrunner.calls.{name}", begin, "workers"))

    async def _answer(self, procedure: Procedure, request: Msg) -> None:
        async def send_item(item: Any) -> None:
            await self._wire.tell(request.reply, dumps({"item": item}))

        try:
            answer = {"value": await procedure(loads(request.data), send_item)}
        except HookrunnerError as error:
            answer = {"error": error.code, "message": error.message, "details": error.details}
        except Exception:
            log.exception("A call from another process failed.")
            answer = {"error": "internal", "message": "The worker failed.", "details": {}}
        try:
            await self._wire.tell(request.reply, dumps(answer))
        except HookrunnerError as error:
            log.warning("An answer could not be sent: %s", error)

    async def close(self) -> None:
        await cancel(self._tasks)
