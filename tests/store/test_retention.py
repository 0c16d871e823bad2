"""Whose events a sweep chooses."""

from contextlib import closing

from runner.model.events import Event
from runner.settings import Settings
from runner.store.connection import connect
from runner.store.index.follower import Index
from runner.store.index.search import Search
from runner.store.retention import Retention
from tests.store.direct import Cluster


def event_of(tenant, number):
    return Event(tenant, "test", "platform", str(number), "c", body=b"1" * 100_000)


async def test_a_flood_that_the_index_has_not_read_yet_costs_no_other_tenant(tmp_path):
    chosen = []

    class Watched(Retention):
        async def trim_tenant(self, tenant, cut):
            chosen.append(tenant)
            return False

    settings = Settings(data=tmp_path, store_size="8MiB")
    with Cluster(tmp_path, size=1) as nats:
        store = await connect(settings, nats.url)
        with closing(Index(store, tmp_path / "index.sqlite", settings.store_size)) as index:
            await store.events.append(event_of("quiet", 0))
            await index.catch_up(30)
            for number in range(28):
                await store.events.append(event_of("loud", number))
            await Watched(store, Search(index), settings).sweep(by_age=False)
        await store.close()
    assert chosen == ["loud"]
