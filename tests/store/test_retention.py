"""Whose events a sweep chooses."""

import asyncio
from contextlib import closing

import pytest

from runner.model.events import Event
from runner.settings import Settings
from runner.store.connection import connect
from runner.store.index.follower import Index
from runner.store.index.search import Search
from runner.store.retention import Retention
from tests.store.direct import Cluster


def event_of(tenant, number):
    return Event(tenant, "test", "platform", str(number), "c", body=b"1" * 100_000)


class Watched(Retention):
    """Notes whom it would trim. With no worker, nothing could be removed anyway."""

    def __init__(self, *parts):
        super().__init__(*parts)
        self.chosen = []

    async def trim_tenant(self, tenant, cut):
        self.chosen.append(tenant)
        return False


@pytest.fixture
async def flooded(tmp_path):
    """A nearly full store, whose index has read one quiet event and none of the flood."""
    settings = Settings(data=tmp_path, store_size="8MiB")
    with Cluster(tmp_path, size=1) as nats:
        store = await connect(settings, nats.url)
        with closing(Index(store, tmp_path / "index.sqlite", settings.store_size)) as index:
            await store.events.append(event_of("quiet", 0))
            await index.catch_up(30)
            for number in range(28):
                await store.events.append(event_of("loud", number))
            yield store, Watched(store, Search(index), settings)
        await store.close()


async def test_a_flood_that_the_index_has_not_read_yet_costs_no_other_tenant(flooded):
    _, retention = flooded
    await retention.sweep(by_age=False)
    assert retention.chosen == ["loud"]


async def test_a_sweep_goes_on_while_events_keep_coming(flooded, monkeypatch):
    store, retention = flooded
    read_page = store.wire.page

    async def read_after_one_more(*arguments):
        await asyncio.sleep(0.01)
        await store.events.append(Event("loud", "test", "platform", "more", "c"), once=False)
        return await read_page(*arguments)

    monkeypatch.setattr(store.wire, "page", read_after_one_more)
    await retention.sweep(by_age=False)
    assert retention.chosen == ["loud"]


async def test_nobody_is_chosen_while_the_index_cannot_reach_the_flood(flooded, monkeypatch):
    store, retention = flooded
    monkeypatch.setattr(store.wire, "page", lambda *_: asyncio.sleep(60))
    await retention.sweep(by_age=False)
    assert retention.chosen == []
