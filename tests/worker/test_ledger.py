"""A partition's lease and journal, on a real server."""

import asyncio

import pytest

from runner.errors import Outdated, Unavailable
from runner.model.events import run_id_prefix
from runner.model.runs import PendingRun
from runner.settings import Settings
from runner.store.connection import connect
from runner.store.journal import Checkpoint, Journal
from runner.store.nats.streams import JOURNAL
from runner.worker.ledger import Ledger
from runner.worker.scheduler import Scheduler
from tests.store.direct import Cluster


@pytest.fixture
async def wire(tmp_path):
    with Cluster(tmp_path, size=1) as nats:
        store = await connect(Settings(data=tmp_path), nats.url)
        yield store.wire
        await store.close()


async def nothing(_):
    pass


async def test_the_journal_stays_small_and_keeps_an_old_waiting_run(wire):
    journal, scheduler = Journal(wire, 0), Scheduler(1, 1, lambda *_: 0, nothing)
    ledger = Ledger(0, journal, scheduler, lambda: (0, 0), nothing)
    await ledger.claim(Checkpoint(), 0, "seat")
    ledger.recovering = False
    keeping = asyncio.create_task(ledger.keep())
    runs = [PendingRun(run_id_prefix(n), "acme", "app", "i") for n in range(20_001)]
    for batch in [runs[:1], *(runs[at : at + 500] for at in range(1, len(runs), 500))]:
        for run in batch:
            scheduler.backlog.add(0, run)
            ledger.note(run)
        await ledger.flush()
        for run in batch:
            if run not in (runs[0], runs[-1]):
                ledger.note_done(run, scheduler.backlog.remove(run))
    await ledger.flush()
    keeping.cancel()
    await asyncio.wait([keeping])
    scheduler.close()

    rows, unfinished = 0, set()
    async for checkpoint, _ in journal.read():
        rows += len(checkpoint.runs)
        unfinished = (unfinished | {row[0] for row in checkpoint.runs}) - set(checkpoint.done)
    assert unfinished == {runs[0].id, runs[-1].id}
    assert rows < 6000


async def test_a_write_may_be_repeated_but_not_after_another_workers(wire):
    journal, ours = Journal(wire, 0), Checkpoint("ours", "a")
    seq = await journal.write(ours, 0)
    assert await journal.write(ours, 0) == seq
    await journal.write(Checkpoint("theirs", "b"), seq)
    with pytest.raises(Outdated):
        await journal.write(Checkpoint("ours", "a", 1), seq)


async def test_a_stream_that_a_server_lacks_does_not_read_as_empty(wire):
    await wire.api(f"STREAM.DELETE.{JOURNAL}")
    with pytest.raises(Unavailable):
        await anext(Journal(wire, 0).read())
