"""The FastStream subscribers, on a real server."""

import asyncio

import pytest

from runner.errors import Unavailable
from runner.settings import Settings
from runner.store.connection import connect
from runner.store.nats.consumers import WINDOW
from runner.store.nats.streams import EVENTS
from tests.store.direct import Cluster


@pytest.fixture
async def store(tmp_path):
    with Cluster(tmp_path, size=1) as nats:
        connected = await connect(Settings(data=tmp_path, partitions=1), nats.url)
        yield connected
        await connected.close()


async def publish(store, count, body=b"{}"):
    for _ in range(count):
        await store.wire.append("hooks.events.acme.test", body)


async def consumer_info(store):
    return (await store.wire.api(f"CONSUMER.LIST.{EVENTS}"))["consumers"]


async def test_a_backlog_of_large_events_comes_in_order_and_one_window_at_a_time(store):
    await publish(store, 5 * WINDOW, bytes(900_000))
    places = []
    async with store.events.consumer(0, after=3) as consumer:
        while len(places) < 5 * WINDOW - 3:
            batch = await consumer.next_batch()
            [info] = await consumer_info(store)
            assert max(len(batch.messages), info["num_ack_pending"]) <= WINDOW
            places += [message.seq for message in batch.messages]
    assert (places, batch.behind) == (list(range(4, 5 * WINDOW + 1)), 0)
    assert store.wire.reconnects == 0


async def test_large_events_are_asked_for_a_few_at_a_time(store):
    await publish(store, 3 * WINDOW, bytes(500_000))
    received = 0
    async with store.events.consumer(0, after=0) as consumer:
        while received < 3 * WINDOW:
            received += len((await consumer.next_batch()).messages)
            await asyncio.sleep(0.01)  # lets the server send all that it may
            [info] = await consumer_info(store)
            assert info["delivered"]["consumer_seq"] <= max(WINDOW, received + 5)


async def test_many_consumers_of_large_events_do_not_get_the_connection_cut_off(store):
    await publish(store, 2 * WINDOW, bytes(500_000))

    async def read_all():
        received = 0
        async with store.events.consumer(0, after=0) as consumer:
            while received < 2 * WINDOW:
                received += len((await consumer.next_batch()).messages)
        return received

    assert await asyncio.gather(*(read_all() for _ in range(8))) == [2 * WINDOW] * 8
    assert store.wire.reconnects == 0


async def test_a_lone_event_is_handed_on_without_waiting_for_another(store):
    async with store.events.consumer(0, after=0) as consumer:
        for seq in range(1, 3 * WINDOW):
            await publish(store, 1)
            assert [message.seq for message in (await consumer.next_batch()).messages] == [seq]


async def test_a_consumer_that_the_server_has_lost_is_noticed(store):
    async with store.events.consumer(0, after=0) as consumer:
        [info] = await consumer_info(store)
        await store.wire.api(f"CONSUMER.DELETE.{EVENTS}.{info['name']}")
        with pytest.raises(Exception, match="consumer not found"):
            await consumer.next_batch()


async def test_waiting_for_delayed_events_ends_with_the_connection(store):
    sharing = asyncio.create_task(store.delayed.store_as_they_come_due())
    await asyncio.sleep(0.2)
    await store.wire.close()
    with pytest.raises(Unavailable):
        await sharing
