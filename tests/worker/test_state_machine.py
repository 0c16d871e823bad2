"""Two workers, under any mix of work, operators' acts and failures, keep their promises.

For a longer search: HOOKRUNNER_EXAMPLES=2000 pytest tests/worker/test_state_machine.py
"""

import logging
import math
import os
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from runner.model.runs import FINAL, Lane
from runner.model.waits import DECISION
from runner.store import erasure
from runner.store.backlog import Backlog
from runner.store.journal import Marks
from runner.worker.dispatcher import Dispatcher
from runner.worker.recovery import Recovery
from runner.worker.ticker import Ticker
from runner.worker.waits import Waits
from tests.clocks import DAY
from tests.worker.world import HOUR, STEPS_OF_A_PLAN, World

pytestmark = pytest.mark.quick

TENANTS = ("acme", "globex", "initech")  # on two partitions
WORKERS = ("one", "two")
tenants = st.sampled_from(TENANTS)
workers = st.sampled_from(WORKERS)
work = st.tuples(
    st.lists(st.sampled_from(STEPS_OF_A_PLAN), max_size=3), st.sampled_from([1, 2, None])
)


QUIET_SECONDS = 2
MANIFEST = {
    "on": [
        {"events": ["work"], "order_by": "key"},
        {"events": ["edit"], "debounce": {"key": "key", "wait": QUIET_SECONDS, "at_most": DAY}},
    ],
    "schedule": [{"name": "digest", "every": HOUR}],
}


class Edit(NamedTuple):
    run_id: str
    time: float


class Sent(NamedTuple):
    lane: Lane
    key: int | None


class Workers(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = world = World()
        self.sent = {}
        self.edits = defaultdict(list)
        self.removed = []
        self.terminated = set()
        self.broken = []
        world.on_start = self.check_start
        world.deploy(2, **MANIFEST)
        for tenant in TENANTS:
            world.install(tenant)
        for id in WORKERS:
            world.start(id)
        world.pass_time(1)

    # Work.

    @initialize(plan=st.lists(st.sampled_from(STEPS_OF_A_PLAN), max_size=3))
    def begin_with_work_in_hand(self, plan):
        for tenant in TENANTS:
            self.send(tenant, [(["retry"], 1), (plan, 1)])

    @rule(tenant=tenants, events=st.lists(work, min_size=1, max_size=4))
    def send(self, tenant, events):
        if lane := self.world.lane(tenant):
            for plan, key in events:
                self.sent[self.world.send(*plan, key=key, tenant=tenant)] = Sent(lane, key)

    @rule(tenant=tenants, keys=st.lists(st.sampled_from([1, 2]), min_size=1, max_size=3))
    def edit(self, tenant, keys):
        world = self.world
        for key in keys if (lane := world.lane(tenant)) else ():
            id = world.send(key=key, tenant=tenant, type="edit")
            self.sent[id] = Sent(lane, None)
            self.edits[lane, key].append(Edit(id, world.clock.now()))

    @rule(plan=st.sampled_from([[], ["slow"], ["sleep"], ["await"]]))
    def change_what_ticks_do(self, plan):
        self.world.plan_of_a_tick = plan

    @rule(tenant=tenants)
    def send_what_runs_wait_for(self, tenant):
        self.world.send_paid(tenant)

    @rule(seconds=st.sampled_from([0.02, 0.1, 0.3, 3, 13]))
    def pass_time(self, seconds):
        """Checkpoints are 0.2 s apart, and another worker takes over after about 12 s."""
        self.world.pass_time(seconds)

    @rule(seconds=st.sampled_from([HOUR / 2, HOUR, 4 * DAY]))
    def jump(self, seconds):
        self.world.jump(seconds)

    # What operators do.

    @rule(tenant=tenants, paused=st.booleans())
    def pause_or_resume(self, tenant, paused):
        if self.world.lane(tenant):
            self.world.set_paused(paused, tenant)

    @rule(tenant=tenants, again=st.booleans())
    def uninstall(self, tenant, again):
        if lane := self.world.lane(tenant):
            self.removed.append(lane)
            self.world.uninstall(tenant)
        if again:
            self.world.install(tenant)

    @rule(approved=st.booleans(), wake=st.booleans())
    def decide(self, approved, wake):
        self.world.decide_all(approved, wake)

    @rule(choice=st.integers(0, 20))
    def terminate(self, choice):
        if unfinished := [id for id in self.sent if not self.world.has_ended(id)]:
            id = unfinished[choice % len(unfinished)]
            self.terminated.add(id)
            self.world.ask(self.world.store.partitions.terminate(self.sent[id].lane.tenant, id))

    # Failures.

    @rule(
        id=workers,
        write=st.integers(1, 8),
        lands=st.booleans(),
        tenant=tenants,
        events=st.lists(work, min_size=1, max_size=4),
        then=st.sampled_from(["restart", "takeover", "takeover, then it wakes", "it wakes"]),
    )
    def fail_at_a_write(self, id, write, lands, tenant, events, then):
        """A worker is cut off just before one of its next writes lands, or just after."""
        world = self.world
        wire = world.processes[id].wire
        wire.cut_at_write(write, lands)
        self.send(tenant, events)
        self.edit(tenant, [1, 1])
        while not wire.is_cut:
            world.pass_time(0.25)
        if "wakes" not in then:
            world.kill(id)
        world.pass_time(14 if "takeover" in then else 0.01)
        if "wakes" in then:
            wire.mend()
        else:
            world.start(id)

    @rule(id=workers, gracefully=st.booleans())
    def restart(self, id, gracefully):
        (self.world.stop if gracefully else self.world.kill)(id)
        self.world.start(id)

    # The promises. A result that was held up past its worker's lease is their stated exception.

    def timely_results(self, run_id):
        return [each for each in self.world.results_of(run_id) if each.seq not in self.world.late]

    def check_start(self, meta):
        id = meta["run_id"]
        lane, key = self.sent.get(id, (None, None))
        if key is not None and lane == self.world.lane(lane.tenant):
            earlier = [
                other for other, sent in self.sent.items() if sent == (lane, key) and other < id
            ]
            if not all(map(self.world.has_ended, earlier)):
                self.broken.append(f"{id} started out of order")
        if (
            tick := next((each for each in self.world.ticks if each.run_id == id), None)
        ) is not None:
            self.check_no_overlap(tick)
        if last := max(self.timely_results(id), key=lambda each: each.stage, default=None):
            if last.result.status in FINAL:
                self.broken.append(f"{id} started after its final result")
            elif not self.is_due(last):
                self.broken.append(f"{id} started before it was due")

    def check_no_overlap(self, tick):
        for other in self.world.ticks:
            is_the_last = (other.tenant, other.scheduled_at) == (tick.tenant, tick.previous_at)
            if is_the_last and not self.world.has_ended(other.run_id):
                self.broken.append(f"{tick.run_id} overlaps the tick before it")

    def is_due(self, last):
        if any(each.seq in self.world.late for each in self.world.results_of(last.result.run_id)):
            return True
        if last.wait is None:
            return last.result.next_attempt_at.timestamp() <= self.world.clock.now()
        return last.wait.kind == DECISION or self.world.is_over(last.wait, last.result.tenant)

    @invariant()
    def no_promise_is_broken(self):
        assert not self.broken, self.broken
        for id in self.sent:
            finals = [each for each in self.timely_results(id) if each.result.status in FINAL]
            assert len(finals) <= 1, f"{id} has two final results"
        runs_of_ticks = defaultdict(set)
        for tick in self.world.ticks:
            runs_of_ticks[tick.tenant, tick.scheduled_at].add(tick.run_id)
        assert all(len(runs) == 1 for runs in runs_of_ticks.values()), "a tick ran twice"

    def teardown(self):
        with self.world:
            self.no_promise_is_broken()
            self.removed_installations_leave_nothing()
            self.every_run_ends()
            self.only_the_last_edit_of_a_burst_ran()
            self.every_schedule_still_ticks()
            self.no_promise_is_broken()

    def removed_installations_leave_nothing(self):
        """With no jump of the clock, so a retry that is merely due in an hour does not pass."""
        world = self.world
        world.pass_time(20)
        for id, sent in self.sent.items():
            if sent.lane in self.removed and (world.results_of(id) or id in world.journaled):
                assert world.has_ended(id), f"{id} outlived its installation"
        world.jump(erasure.LATE_WRITE_SECONDS + 1)
        world.do(erasure.finish_removals(world.store))
        assert [subject for lane in self.removed for subject in world.left_of(lane)] == []

    def every_run_ends(self):
        world = self.world
        installed = [id for id, sent in self.sent.items() if sent.lane not in self.removed]
        for tenant in TENANTS:
            self.pause_or_resume(tenant, paused=False)
        for _ in range(5 * len(installed)):
            if all(map(world.has_ended, installed)):
                break
            world.decide_all()
            world.jump(31 * DAY)
            world.pass_time(4)
        for id in installed:
            assert world.has_ended(id), f"{id} never ended"
            is_replaced = any(each.result.replaced_by for each in world.results_of(id))
            assert id in self.terminated or is_replaced or "terminated" not in world.statuses(id)

    def only_the_last_edit_of_a_burst_ran(self):
        started = {id for id, _ in self.world.starts}
        for (lane, _), edits in self.edits.items():
            for edit, later in pairwise([*edits, Edit(None, math.inf)]):
                if lane in self.removed or edit.run_id in self.terminated:
                    continue
                gap = later.time - edit.time
                if abs(gap - QUIET_SECONDS) > 0.05:
                    is_last = gap > QUIET_SECONDS
                    assert (edit.run_id in started) == is_last, f"{edit.run_id} broke its debounce"

    def every_schedule_still_ticks(self):
        world = self.world
        before = len(world.results)
        world.jump(HOUR)
        world.pass_time(20)
        heard = {each.result.tenant for each in world.results[before:]}
        assert heard >= set(filter(world.lane, TENANTS)), "a schedule has stopped"


def search(examples, phases=tuple(Phase), start=1):
    options = settings(
        max_examples=examples,
        stateful_step_count=20,
        deadline=None,
        database=None,
        phases=phases,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(start)(lambda: Workers()), settings=options)


def test_each_run_has_one_final_result_and_each_key_keeps_its_order(caplog):
    search(int(os.environ.get("HOOKRUNNER_EXAMPLES", 60)))
    assert [each.message for each in caplog.records if each.levelno >= logging.ERROR] == []


async def _nothing(*_):
    return None


PLANTED = {
    "recovery ignores the results past the last checkpoint": (
        (Recovery, "_apply", lambda *_: None),
        "after its final result|before it was due|two final results",
    ),
    "a checkpoint claims an event that has not been read": (
        (Dispatcher, "marks", lambda self: Marks(self._cursor + 1, self._runs.results_mark())),
        "never ended|out of order",
    ),
    "a new run ignores its key": (
        (Backlog, "_is_behind_another", lambda *_: False),
        "out of order",
    ),
    "an uninstall wakes nothing": (
        (Backlog, "wake_all_but", lambda *_: None),
        "outlived its installation",
    ),
    "an event finds no run to replace": (
        (Backlog, "last_of_group", lambda *_: None),
        "broke its debounce",
    ),
    "a worker that takes over waits to be told of schedules": (
        (Ticker, "reconsider", lambda *_: None),
        "a schedule has stopped",
    ),
    "a run goes on without asking whether its wait is over": (
        (Waits, "_next_look_for_event", _nothing),
        "before it was due",
    ),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_it_catches_a_planted_fault(fault, monkeypatch):
    patch, complaint = PLANTED[fault]
    monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError, match=complaint):
        search(300, phases=[Phase.generate])
