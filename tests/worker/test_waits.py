"""A run waits for a time, a decision or an event, and as often as it likes."""

import pytest

from runner.model.waits import Wait
from tests.clocks import DAY
from tests.worker.world import HOUR

pytestmark = pytest.mark.quick


def send(world, *plan, **options):
    run = world.send(*plan, **options)
    world.pass_time(1)
    return run


def test_one_attempt_waits_many_times_and_each_wait_is_published(world):
    run = send(world, "sleep", "sleep", "approve", "await", "approve")
    behind = []
    for end_a_wait in (
        lambda: world.jump(HOUR),
        lambda: world.jump(HOUR),
        world.decide_all,
        world.send_paid,
        world.decide_all,
    ):
        behind.append(world.statuses(run)[-1])
        end_a_wait()
        world.pass_time(1)
    assert behind == ["waiting", "waiting", "awaiting_approval", "waiting", "awaiting_approval"]
    assert world.statuses(run) == [*behind, "completed"]
    assert {each.result.attempt for each in world.results_of(run)} == {1}


def test_waits_that_come_within_the_streams_window_for_duplicates_are_all_published(world):
    run = send(world, "await", "await", "await")
    for _ in range(3):
        world.send_paid()
        world.pass_time(1)
    assert world.statuses(run) == ["waiting", "waiting", "waiting", "completed"]


@pytest.mark.parametrize("step", ["sleep", "approve", "await", "retry"])
def test_a_wait_keeps_its_key_and_its_attempt_through_a_crash(world, step):
    first = send(world, step, key=1)
    second = send(world, key=1)
    world.kill()
    world.start()
    world.pass_time(60)
    assert [run for run, _ in world.starts] == [first]
    world.decide_all()
    world.send_paid()
    world.jump(HOUR)
    assert world.starts == [(first, 1), (first, 2 if step == "retry" else 1), (second, 1)]


def test_only_the_tenants_own_later_event_ends_a_wait_before_its_timeout(world):
    world.send_paid()
    run = send(world, "await")
    world.send_paid("globex")
    send(world)
    world.jump(29 * DAY)
    assert world.statuses(run) == ["waiting"]
    world.jump(DAY)
    assert world.statuses(run) == ["waiting", "completed"]


def test_an_event_that_comes_while_no_worker_runs_ends_the_wait(world):
    run = send(world, "await")
    world.stop()
    world.send_paid()
    world.start()
    world.pass_time(1)
    assert world.statuses(run) == ["waiting", "completed"]


@pytest.mark.parametrize("step", ["sleep", "approve", "await", "retry"])
def test_being_woken_does_not_end_a_wait(world, step):
    run = send(world, step)
    assert world.ask(world.store.partitions.wake("acme", run)) is None
    world.pass_time(1)
    assert len(world.starts) == 1


def test_a_decision_is_noticed_though_its_wake_up_was_lost(world):
    run = send(world, "approve")
    world.decide_all(wake=False)
    world.pass_time(31)
    assert world.statuses(run) == ["awaiting_approval", "completed"]


@pytest.mark.parametrize("ending", ["denied", "expired"])
def test_a_run_fails_without_its_approval(world, ending):
    run = send(world, "approve")
    if ending == "denied":
        world.decide_all(approved=False)
    world.jump(3 * DAY)
    assert world.results_of(run)[-1].result.error.message.endswith(f"was {ending}.")
    assert len(world.starts) == 1


def test_a_later_releases_kind_of_wait_is_not_ended_by_this_one(world):
    world.set_paused(True)
    run = send(world, "sleep")
    world.waits[run, 0] = Wait("of a later kind", "crm", until=world.clock.now() + HOUR)
    world.set_paused(False)
    world.pass_time(1)
    world.jump(DAY)
    assert (world.statuses(run), len(world.starts)) == (["waiting"], 1)


def test_an_event_that_came_before_the_wait_was_reached_is_seen_by_one_wait(world):
    run = send(world, "sleep", {"await": {"id": 1}}, {"await": {"id": 1}})
    world.send_paid(id=2)
    world.send_paid(id=1, part="first")
    world.jump(HOUR)
    assert world.awaited == {(run, 1): {"id": 1, "part": "first"}}

    world.send_paid(id=1.0, part="second")
    world.pass_time(1)
    assert (world.awaited[run, 2]["part"], world.statuses(run)[-1]) == ("second", "completed")


def test_an_event_wakes_only_the_runs_that_it_matches(world):
    runs = [send(world, {"await": {"invoice.id": id}}) for id in ("a", "b", "b", 7)]
    world.send_paid(invoice={"id": "b"})
    world.send_paid(invoice={"id": "7"})
    world.send_paid(invoice="a")
    world.pass_time(1)

    assert sorted(run for run, _ in world.starts[4:]) == runs[1:3]


def test_an_event_that_comes_after_the_timeout_is_too_late_even_if_no_worker_ran(world):
    run = send(world, {"await": {}})
    world.stop()
    world.jump(31 * DAY)
    world.send_paid()
    world.start()
    world.pass_time(1)

    assert world.awaited == {(run, 0): None}


def test_a_wait_survives_a_deploy_and_ends_on_terminate_or_uninstall(world):
    paid, terminated, removed = (send(world, {"await": {"id": id}}) for id in range(3))
    world.deploy(2)
    world.send_paid(id=0)
    world.ask(world.store.partitions.terminate("acme", terminated))
    world.pass_time(1)
    world.uninstall()
    world.pass_time(1)

    ends = [world.statuses(run)[-1] for run in (paid, terminated, removed)]
    assert ends == ["completed", "terminated", "terminated"]
