"""A partition's lease and journal, on a real server."""

import asyncio

import pytest

from runner.clock import SYSTEM_CLOCK
from runner.errors import Outdated, Unavailable
from runner.model.events import run_id_prefix
from runner.model.runs import PendingRun
from runner.settings import Settings
from runner.store.backlog import Backlog
from runner.store.connection import connect
from runner.store.journal import Checkpoint, Journal, Marks
from runner.store.nats.streams import JOURNAL
from runner.worker.checkpointer import Checkpointer
from runner.worker.lease import Lease
from tests.store.direct import Cluster


@pytest.fixture
async def wire(tmp_path):
    with Cluster(tmp_path, size=1) as nats:
        store = await connect(Settings(data=tmp_path), nats.url)
        yield store.wire
        await store.close()


async def test_the_journal_stays_small_and_keeps_an_old_waiting_run(wire, monkeypatch):
    monkeypatch.setattr("runner.worker.checkpointer.HISTORY_SECONDS", 0.001)
    journal = Journal(wire, 0)
    backlog = Backlog()
    lease = Lease(journal, SYSTEM_CLOCK, Checkpoint(), 0)
    await lease.claim("worker")
    checkpointer = Checkpointer(0, journal, lease, backlog, SYSTEM_CLOCK)
    checkpointer.begin(lambda: Marks(0, 0))
    keeping = asyncio.create_task(checkpointer.keep_writing())
    runs = [PendingRun(run_id_prefix(n), "acme", "app", "i") for n in range(20_001)]
    for batch in [runs[:1], *(runs[at : at + 500] for at in range(1, len(runs), 500))]:
        for run in batch:
            backlog.add(0, run)
            checkpointer.note(run)
        await checkpointer.flush()
        for run in batch:
            if run not in (runs[0], runs[-1]):
                checkpointer.note_done(run.id, backlog.remove(run))
    await checkpointer.flush()
    keeping.cancel()
    await asyncio.wait([keeping])
    backlog.close()

    rows, unfinished = 0, set()
    async for checkpoint, _ in journal.read():
        rows += len(checkpoint.runs)
        unfinished = (unfinished | {run.id for run in checkpoint.runs}) - set(checkpoint.done)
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
