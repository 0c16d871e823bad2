"""The store in memory, on which the worker's quick tests run, answers as a real server does."""

from runner.errors import Outdated
from runner.model.events import Event
from runner.settings import Settings
from runner.store.connection import connect
from runner.store.nats.streams import EVENTS, JOURNAL, RESULTS, STATE
from tests.clocks import MovableClock
from tests.store.direct import Cluster
from tests.store.memory import JetStream

EXPECT = "Nats-Expected-Last-Subject-Sequence"
WRITES = [
    ("hookrunner.journal.0", {EXPECT: "0"}),
    ("hookrunner.journal.1", {EXPECT: "0"}),
    ("hookrunner.journal.0", {EXPECT: "0"}),
    ("hookrunner.journal.0", {EXPECT: "1"}),
    ("hookrunner.journal.0", {EXPECT: "1"}),
    ("hooks.results.acme.app.retrying", {"Nats-Msg-Id": "a"}),
    ("hooks.results.acme.app.failed", {"Nats-Msg-Id": "a"}),
    ("hooks.results.acme.app.failed", {"Nats-Msg-Id": "b"}),
    ("hookrunner.state.acme.i.k", {}),
    ("hookrunner.state.acme.i.k", {}),
    ("hookrunner.state.acme.j.k", {}),
    ("hooks.events.acme.invoice.paid", {}),
    ("hooks.events.globex.paid", {}),
]


async def answers(store):
    wire = store.wire
    seen = []
    for subject, headers in WRITES:
        try:
            seen.append(await wire.append(subject, b"x", headers or None))
        except Outdated:
            seen.append("outdated")
    for _ in range(2):
        seen.append((await store.events.append(Event("acme", "t", "platform", "id", "c")))[1])
    await wire.purge(JOURNAL, "hookrunner.journal.0", 3)
    await wire.purge(STATE, "hookrunner.state.acme.j.*")
    for stream in (JOURNAL, RESULTS, STATE, EVENTS):
        seen.append([(each.seq, each.subject) async for each in wire.scan(stream, ">")])
        seen.append((await wire.last_seq(stream), await wire.read(stream, 1) is None))
    async with store.events.consumer(store.layout.partition_of("acme"), after=1) as consumer:
        seen.append((await consumer.next_batch()).messages[0].seq)
    await store.close()
    return seen


async def test_it_gives_the_same_answers(tmp_path):
    with Cluster(tmp_path, size=1) as nats:
        real = await answers(await connect(Settings(data=tmp_path, partitions=2), nats.url))
    assert await answers(await JetStream(MovableClock()).connect()) == real
