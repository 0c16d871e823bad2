"""What a takeover makes of the journal, and of the results and events that came after it."""

import pytest

from runner.model.events import event_seq_of
from runner.model.runs import PendingRun, Result
from runner.model.waits import DECISION, TIME, Wait
from runner.store.backlog import Backlog
from runner.store.journal import Checkpoint, Marks
from runner.worker.recovery import Recovery
from tests.worker.world import APP, World

pytestmark = pytest.mark.quick


class Past(World):
    """No worker runs here. A test writes what the last one left."""

    def checkpoint(self, *runs, cursor=0, **fields):
        journal = self.store.journal(self.store.layout.partition_of("acme"))
        self.last = Checkpoint("owner", "one", marks=Marks(cursor), runs=runs, **fields)
        self.do(journal.write(self.last, self.do(journal.last())[1]))

    def run(self, id, **fields):
        return PendingRun(id, *self.lane("acme"), **fields)

    def result(self, id, status, notes=None, attempt=1, **fields):
        event = self.do(self.store.events.read(event_seq_of(id)))
        result = Result.of(event, id, APP, status, version=1, attempt=attempt, **fields)
        self.do(self.store.results.publish(result, notes or {}))

    def recover(self, *ids):
        backlog = Backlog()
        partition = self.store.layout.partition_of("acme")
        recovered = self.do(Recovery(self.store, backlog, partition, self.last).run())
        runs = [backlog.get(id) for id in ids]
        backlog.close()
        return recovered, runs


@pytest.fixture
def past():
    with Past() as made:
        made.install()
        yield made


def test_a_later_checkpoint_replaces_a_run_or_ends_it(past):
    kept, ended = past.send(), past.send()
    past.checkpoint(past.run(kept), past.run(ended), cursor=2)
    past.checkpoint(past.run(kept, status="running"), done=[ended], cursor=2, number=1)
    recovered, runs = past.recover(kept, ended)
    assert runs == [past.run(kept, status="running"), None]
    assert (recovered.marks.cursor, recovered.changed, recovered.ended) == (2, {}, [])


def test_events_past_the_cursor_become_runs_up_to_the_last_that_has_a_result(past):
    unstarted, finished, unread = past.send(), past.send(), past.send()
    past.checkpoint()
    past.result(finished, "completed")
    recovered, runs = past.recover(unstarted, finished, unread)
    assert runs == [past.run(unstarted), None, None]
    assert (recovered.marks.cursor, list(recovered.changed)) == (2, [unstarted])


def test_a_result_that_the_journal_has_gone_past_does_not_take_a_run_back(past):
    id = past.send()
    resumed = past.run(id, status="running", waits=1)
    past.checkpoint(resumed, cursor=1)
    past.result(id, "waiting", {"wait": Wait(TIME, until=1)._asdict(), "waits": 1})
    assert past.recover(id)[1] == [resumed]


def test_the_furthest_result_counts_and_not_the_last_to_land(past):
    id = past.send()
    past.checkpoint(past.run(id), cursor=1)
    past.result(id, "retrying", attempt=2, next_attempt_at=past.clock.utc())
    past.result(id, "retrying", attempt=1, next_attempt_at=past.clock.utc())
    assert past.recover(id)[1][0].attempt == 3


def test_a_wait_for_approval_that_the_first_release_published_is_taken_up(past):
    id = past.send()
    past.checkpoint(past.run(id, status="running"), cursor=1)
    past.result(id, "awaiting_approval", approval_id="apr_1")
    [run] = past.recover(id)[1]
    assert (run.status, run.attempt, run.wait) == ("awaiting_approval", 1, Wait(DECISION, "apr_1"))


def test_a_run_known_only_by_its_result_is_restored_to_be_ended(past):
    id = past.send()
    past.checkpoint()
    past.result(id, "retrying", next_attempt_at=past.clock.utc())
    past.uninstall()
    past.install()
    [run] = past.recover(id)[1]
    assert (run.status, past.store.catalog.installed(run.lane)) == ("retrying", None)
