"""The FastStream subscribers that read JetStream.

A partition's events come by a push subscriber, and `worker/dispatcher.py` takes them from
`next_batch`. A batched pull would not do: nats-py's `fetch` takes the late end of one request for
the end of the next, and then sits on its messages until its timeout.
"""

import asyncio
import logging
import secrets
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, NamedTuple

import nats.errors
from faststream import AckPolicy
from faststream.nats import ConsumerConfig, DeliverPolicy, JStream, NatsBroker, PullSub
from faststream.nats.message import NatsMessage
from nats.aio.msg import Msg
from nats.js import api

from runner.clock import Clock
from runner.errors import HookrunnerError, Unavailable
from runner.store.nats.replies import Message, from_delivery
from runner.store.nats.wire import INBOX, TIMEOUT, Wire
from runner.tasks import Tasks, cancel

log = logging.getLogger(__name__)

WINDOW = 64
"""The most messages that the server sends ahead of an acknowledgement, which bounds memory."""
_WINDOW_BYTES = 2 << 20
"""About how much we ask for at a time. NATS cuts off a client that has 64 MiB on its way to it."""
_WATCH_SECONDS = 5
_IN_FLIGHT_SECONDS = 0.2
_FIRST_WINDOW_SECONDS = 1
_PULL_SECONDS = 5
_ANSWER_SECONDS = 2
"""A cluster may put a consumer on a node that is cut off. The next one may be luckier."""
_TURN_SECONDS = 0.5


class Batch(NamedTuple):
    messages: list[Message]
    behind: int
    """How many more the stream holds for this consumer."""


async def _parse(message: Msg) -> NatsMessage:
    """FastStream's own parser would make up two IDs for each message, and we use neither."""
    return NatsMessage(message, message.data, message_id="-", correlation_id="-")


async def _decode(message: Any) -> Any:
    return message.raw_message


@contextmanager
def _errors_as_ours() -> Iterator[None]:
    try:
        yield
    except (nats.errors.Error, TimeoutError, OSError) as error:
        raise Unavailable(f"A consumer cannot be used ({error!r}).") from None


async def _stop(subscriber: Any) -> None:
    try:
        await subscriber.stop()
    except Exception as error:  # the connection may be gone
        log.debug("A subscriber did not stop cleanly: %s", error)


class OrderedConsumer:
    """Gives a subject's messages in stored order, and raises Unavailable rather than skip one.

    It is disposable, since its caller keeps its own place in the stream. So an acknowledgement
    only asks for more, and never lets a message go.
    """

    def __init__(self, wire: Wire, clock: Clock, stream: str, name: str) -> None:
        self._wire = wire
        self._clock = clock
        self._info_request = f"CONSUMER.INFO.{stream}.{name}"
        self._arrived: list[Msg] = []
        self._has_arrived = asyncio.Event()
        self._delivered = 0
        self._unacknowledged: list[str] = []  # the reply subjects, oldest first
        self._recent_sizes = deque[int](maxlen=WINDOW)

    async def receive(self, delivery: Msg) -> None:
        """The FastStream handler."""
        self._arrived.append(delivery)
        self._has_arrived.set()

    async def _info(self) -> dict[str, Any]:
        timeout = _ANSWER_SECONDS if self._wire.clustered else TIMEOUT
        return await self._wire.api(self._info_request, timeout=timeout)

    async def wait_for_first_window(self) -> None:
        """Until the server has sent what it sends unasked, or a moment has passed."""
        info = await self._info()
        expected = min(WINDOW, info["delivered"]["consumer_seq"] + info["num_pending"])
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_WINDOW_SECONDS):
                while len(self._arrived) < expected:
                    self._has_arrived.clear()
                    await self._has_arrived.wait()

    async def next_batch(self) -> Batch:
        await self._wait()
        deliveries = self._arrived
        self._arrived = []
        messages = []
        for delivery in deliveries:
            message, number = from_delivery(delivery)
            self._delivered += 1
            if number != self._delivered:
                raise Unavailable("A delivery went missing.")
            messages.append(message)
            self._unacknowledged.append(delivery.reply)
            self._recent_sizes.append(len(message.data))
        await self._ask_for_more()
        return Batch(messages, deliveries[-1].metadata.num_pending)

    async def _ask_for_more(self) -> None:
        """Each delivery that is acknowledged lets the server send one more."""
        usual_size = 1 + sum(self._recent_sizes) // len(self._recent_sizes)
        wanted = min(WINDOW, 1 + _WINDOW_BYTES // usual_size)
        allowed = WINDOW - len(self._unacknowledged)
        if allowed <= wanted // 2:
            await self._acknowledge(wanted - allowed)

    async def _acknowledge(self, count: int) -> None:
        """Acknowledge the oldest deliveries. One acknowledgement covers all those before it."""
        if count:
            reply = self._unacknowledged[count - 1]
            del self._unacknowledged[:count]
            await self._wire.tell(reply)

    async def _wait(self) -> None:
        while not self._arrived:
            self._has_arrived.clear()
            try:
                async with asyncio.timeout(_WATCH_SECONDS - 1 + self._clock.until_pulse(1)):
                    await self._has_arrived.wait()
            except TimeoutError:
                await self._acknowledge(len(self._unacknowledged))
                await self._check_alive()

    async def _check_alive(self) -> None:
        """A consumer that has vanished, or lost its last deliveries, looks like a quiet one."""
        info = await self._info()
        if info["num_pending"] or info["delivered"]["consumer_seq"] != self._delivered:
            await asyncio.sleep(_IN_FLIGHT_SECONDS)
            if not self._arrived:
                raise Unavailable("The consumer has stalled.")


class Consumers:
    def __init__(self, broker: NatsBroker, wire: Wire, clock: Clock) -> None:
        self._broker = broker
        self._wire = wire
        self._clock = clock
        self._starting = asyncio.Lock()

    @asynccontextmanager
    async def in_order(
        self, stream: str, subject: str, start: int, label: str
    ) -> AsyncIterator[OrderedConsumer]:
        name = f"{label}-{secrets.token_hex(4)}"
        consumer = OrderedConsumer(self._wire, self._clock, stream, name)
        subscriber = self._broker.subscriber(
            stream=JStream(stream, declare=False),
            config=ConsumerConfig(
                name=name,
                filter_subjects=[subject],  # FastStream would parse a `subject` for each message
                deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
                opt_start_seq=start,
                ack_policy=api.AckPolicy.ALL,
                max_ack_pending=WINDOW,
                ack_wait=WINDOW * _WATCH_SECONDS,  # longer than an acknowledgement is ever held
                inactive_threshold=30,
                mem_storage=True,
                num_replicas=1,
            ),
            ack_policy=AckPolicy.MANUAL,
            parser=_parse,
            decoder=_decode,
            no_reply=True,
            persistent=False,
        )
        subscriber(consumer.receive)
        try:
            await self._start(subscriber, consumer)
            yield consumer
        finally:
            await _stop(subscriber)
            with suppress(HookrunnerError):  # it also expires by itself
                deletion = f"$JS.API.CONSUMER.DELETE.{stream}.{name}"
                await self._wire.tell(deletion, reply=f"{INBOX}.none")

    async def _start(self, subscriber: Any, consumer: OrderedConsumer) -> None:
        """A new consumer sends a whole window, however large, so they start one at a time.

        One that the cluster is slow to make holds up no other.
        """
        making = None
        try:
            async with self._starting:
                making = asyncio.create_task(subscriber.start())
                await asyncio.wait([making], timeout=_TURN_SECONDS)
                if making.done() and making.exception() is None:
                    await consumer.wait_for_first_window()
            with _errors_as_ours():
                await asyncio.wait_for(making, _ANSWER_SECONDS if self._wire.clustered else None)
        finally:
            if making is not None:
                await cancel([making])

    async def share(
        self, stream: str, subject: str, name: str, take: Callable[[Message], Awaitable[None]]
    ) -> None:
        """Work on a queue with other processes. A message comes again unless `take` returns."""
        subscriber = self._broker.subscriber(
            subject,
            stream=JStream(stream, declare=False),
            durable=name,
            pull_sub=PullSub(),
            config=ConsumerConfig(ack_policy=api.AckPolicy.EXPLICIT, ack_wait=10),
            inbox_prefix=f"{INBOX}.".encode(),
            ack_policy=AckPolicy.MANUAL,
            parser=_parse,
            decoder=_decode,
            persistent=False,
        )

        async def take_and_acknowledge(delivery: Msg) -> None:
            try:
                await take(from_delivery(delivery)[0])
                with _errors_as_ours():
                    await delivery.ack()
            except HookrunnerError as error:
                log.warning("A message of %s will come again: %s", name, error)

        taking = Tasks()
        try:
            await subscriber.start()
            # `get_one` returns at once on a closed connection, so the loop must end with it.
            while self._wire.connected:
                with _errors_as_ours():
                    message = await subscriber.get_one(timeout=_PULL_SECONDS)
                if message is not None:
                    taking.start(take_and_acknowledge(message.raw_message))
                if len(taking) >= WINDOW:
                    await asyncio.wait(taking, return_when=asyncio.FIRST_COMPLETED)
            raise Unavailable("NATS cannot be reached.")
        finally:
            await cancel(taking)
            await _stop(subscriber)
