"""Streams lose their last writes, each by its own amount, and give their numbers out again."""

import logging
import os
import random
from collections import Counter
from itertools import combinations

import pytest

from runner.model.runs import FINAL
from runner.store import events, results
from runner.store.nats.streams import CATALOG, EVENTS, JOURNAL, RESULTS
from runner.worker.checkpointer import HISTORY_SECONDS
from tests.worker.world import APP, HOUR, World

pytestmark = pytest.mark.quick

STREAMS = (EVENTS, RESULTS, JOURNAL)
MIXES = [mix for size in (1, 2, 3) for mix in combinations(STREAMS, size)]
TENANTS = ("acme", "globex", "initech")  # on two partitions
SEEDS = int(os.environ.get("HOOKRUNNER_EXAMPLES", 2))


def ends(world):
    return dict(world.jetstream.last_seqs)


def lose(world, kept, worker_lives=False, meanwhile=lambda: None):
    wire = world.processes["one"].wire
    if worker_lives:
        wire.cut()
    else:
        world.kill()
    world.pass_time(0.05)  # what was on its way has arrived
    for stream, seq in kept.items():
        world.jetstream.lose_after(stream, seq)
    world.store.wire.mend()
    meanwhile()
    if worker_lives:
        wire.mend()
    else:
        world.start()


def finals(world):
    stored = (results.decode(message).result for message in world.jetstream.messages[RESULTS])
    return [result for result in stored if result.status in FINAL]


def check_every_stored_event_has_one_final_record(world):
    for _ in range(12):  # a key's retries come one after another, an hour apart
        world.pass_time(6)
        world.jump(HOUR)
    wanted = [events.decode(message).run_id(APP) for message in world.jetstream.messages[EVENTS]]
    completed = Counter(result.run_id for result in finals(world) if result.success)
    assert [id for id in wanted if completed[id] != 1] == []
    assert max(Counter(result.run_id for result in finals(world)).values()) == 1


@pytest.mark.parametrize("worker_lives", [False, True])
@pytest.mark.parametrize("streams", MIXES, ids="+".join)
def test_whatever_is_lost_every_stored_event_ends_once(streams, worker_lives):
    for seed in range(SEEDS):
        with World() as world:
            lose_twice(world, streams, worker_lives, random.Random(seed))
            check_every_stored_event_has_one_final_record(world)


def test_a_result_that_is_on_its_way_and_takes_a_lost_number_is_neither_missed_nor_hides_the_loss():
    for seed in range(SEEDS, 11):
        with World() as world:
            lose_twice(world, (RESULTS,), True, random.Random(seed))
            check_every_stored_event_has_one_final_record(world)


def lose_twice(world, streams, worker_lives, chance):
    """The second loss finds the first one's checkpoints in the journal."""

    def send(count):
        for _ in range(count):
            plan = chance.choice([[], [], [], ["retry"], ["slow"], ["call"]])
            world.send(*plan, key=chance.choice([1, 2, None]), tenant=chance.choice(TENANTS))
            world.pass_time(chance.choice([0, 0, 0.05, 0.3]))

    for tenant in TENANTS:
        world.install(tenant)
    world.start()
    for _ in range(2):
        send(6)
        before = ends(world)
        world.jump(HOUR)  # so that old events' runs end among the lost writes too
        send(10)
        kept = {x: chance.randint(before.get(x, 0), ends(world).get(x, 0)) for x in streams}
        lose(world, kept, worker_lives, meanwhile=lambda: send(chance.choice([0, 12])))
        send(6)


def test_a_run_whose_event_is_lost_fails_at_once_and_frees_its_key(world, caplog):
    before = ends(world)
    lost = world.send("retry", key=1)
    world.pass_time(1)
    lose(world, {EVENTS: before.get(EVENTS, 0)})
    successor = world.send(key=1)
    world.pass_time(2)
    assert world.statuses(successor) == ["completed"]
    assert world.statuses(lost) == ["retrying", "failed"]
    assert "lost this run's event" in world.results_of(lost)[-1].result.error.message
    assert f"{EVENTS} lost the last writes" in caplog.text


@pytest.mark.parametrize("paused", [False, True])
@pytest.mark.parametrize("before_the_restart", [False, True])
def test_a_lost_event_that_is_sent_again_with_its_ids_runs_once(world, paused, before_the_restart):
    sent = []

    def send_again():
        sent.append(world.send("slow", id="same"))

    world.set_paused(paused)
    world.send("slow", id="same")
    world.pass_time(1)
    lose(world, {EVENTS: 0}, meanwhile=send_again if before_the_restart else lambda: None)
    world.pass_time(1)
    if not sent:
        send_again()
    world.set_paused(False)
    check_every_stored_event_has_one_final_record(world)
    assert world.statuses(sent[0])[-1] == "completed"


def test_a_run_whose_result_is_lost_runs_again_with_the_same_attempt(world):
    id = world.send("call")
    world.pass_time(1)
    lose(world, {RESULTS: 0})
    world.pass_time(2)
    assert [(each.run_id, each.attempt) for each in finals(world)] == [(id, 1)]


def test_a_loss_from_before_the_journals_start_still_skips_no_new_event(world):
    world.send()
    before = ends(world)
    for _ in range(5):
        world.send()
    world.pass_time(1)
    world.ask(world.store.partitions.erase("acme"))  # which drops the journal's history
    world.pass_time(5)
    world.jetstream.purge(JOURNAL, None, world.jetstream.last_seqs[JOURNAL] - 1)
    lose(world, {EVENTS: before[EVENTS]}, meanwhile=lambda: [world.send() for _ in range(8)])
    check_every_stored_event_has_one_final_record(world)


def test_an_installation_made_among_lost_events_gets_those_that_take_their_numbers(world):
    for _ in range(5):
        world.send()
    world.install("globex")
    lose(world, {EVENTS: 0})
    id = world.send(tenant="globex")
    world.pass_time(2)
    assert world.statuses(id) == ["completed"]


def test_a_live_process_forgets_what_the_catalog_lost_and_learns_what_replaces_it(world, caplog):
    before = ends(world)
    world.install("globex")
    world.pass_time(1)
    lose(world, {CATALOG: before[CATALOG]}, True, meanwhile=lambda: world.install("initech"))
    kept = world.send(tenant="initech")
    lost = world.send(tenant="globex")
    world.pass_time(5)
    assert (world.statuses(kept), world.statuses(lost)) == (["completed"], [])
    assert "installation.globex.app" in caplog.text


def test_a_reconnect_that_lost_nothing_cuts_no_run_short(world, caplog):
    id = world.send("call", "slow")
    world.pass_time(1)
    lose(world, {}, worker_lives=True)
    world.pass_time(5)
    assert (world.statuses(id), world.starts) == (["completed"], [(id, 1)])
    assert [each.message for each in caplog.records if each.levelno >= logging.WARNING] == []


def test_the_journal_keeps_its_recent_past_and_no_more(world):
    world.pass_time(20 * HISTORY_SECONDS)
    age = world.clock.now() - world.jetstream.messages[JOURNAL][0].time
    assert HISTORY_SECONDS < age < 7 * HISTORY_SECONDS
