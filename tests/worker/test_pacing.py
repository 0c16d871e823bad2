"""Throttles and debounces keep their promises, through a crash too."""

import pytest

from tests.worker.world import HOUR

pytestmark = pytest.mark.quick


def subscribe(world, **keys):
    world.deploy(2, on=[{"events": ["work"], **keys}])
    world.pass_time(1)


def most_in_a_period(times, seconds):
    return max(sum(start <= each < start + seconds for each in times) for start in times)


def test_a_throttle_starts_runs_in_order_and_as_fast_as_it_allows(world):
    subscribe(world, throttle="10/s")
    runs = [world.send() for _ in range(100)]
    world.pass_time(13)

    places = [runs.index(run) for run, _ in world.starts]
    assert [place // 10 for place in places] == [place // 10 for place in range(100)]
    assert most_in_a_period(world.start_times, 1) == 10


def test_a_throttle_counts_the_starts_of_a_worker_that_crashed(world):
    subscribe(world, throttle="3/h")
    runs = [world.send() for _ in range(7)]
    for _ in range(9):
        world.pass_time(5)
        world.kill()
        world.start()
        world.pass_time(15)
        world.jump(HOUR / 3)

    assert all(map(world.has_ended, runs))
    assert most_in_a_period(world.start_times, HOUR) == 3


def test_each_installation_has_a_throttle_of_its_own(world):
    world.install("globex")
    subscribe(world, throttle="1/h")
    for tenant in ("acme", "acme", "globex"):
        world.send(tenant=tenant)
    world.pass_time(5)

    assert len(world.starts) == 2


@pytest.mark.parametrize("act", ["deploy", "uninstall", "terminate"])
def test_a_run_that_a_throttle_holds_can_be_let_go(world, act):
    subscribe(world, throttle="1/h")
    world.send()
    held = world.send()
    world.pass_time(2)

    if act == "deploy":
        world.deploy(3)
    elif act == "uninstall":
        world.uninstall()
    else:
        world.ask(world.store.partitions.terminate("acme", held))
    world.pass_time(2)

    assert world.statuses(held) == ["completed" if act == "deploy" else "terminated"]


def test_the_last_event_of_each_key_wins_and_the_others_name_their_replacement(world):
    subscribe(world, debounce={"key": "key", "wait": "5s"})
    runs = []
    for key in (1, 2, 1, 1):
        runs.append(world.send(key=key))
        world.pass_time(1)
    assert world.starts == []
    world.pass_time(5)

    assert [run for run, _ in world.starts] == [runs[1], runs[3]]
    [replaced] = (each.result for each in world.results_of(runs[0]))
    assert (replaced.status, replaced.error.kind) == ("terminated", "superseded")
    assert replaced.replaced_by == runs[2]


def test_a_steady_stream_runs_at_its_cap(world):
    subscribe(world, debounce={"wait": "5s", "at_most": "20s"})
    for _ in range(30):
        world.send()
        world.pass_time(2.1)

    assert len(world.starts) == 3


@pytest.mark.parametrize("lands", [True, False])
@pytest.mark.parametrize("write", range(1, 7))
def test_a_debounce_ends_the_same_after_a_crash_at_any_write(world, write, lands):
    subscribe(world, debounce={"wait": "5s"})
    world.processes["one"].wire.cut_at_write(write, lands)
    runs = []
    for gap in (1, 1, 1, 60, 1, 1):
        runs.append(world.send())
        world.pass_time(gap)
    world.kill()
    world.start()
    world.pass_time(30)

    assert {run for run, _ in world.starts} == {runs[3], runs[5]}
    assert all(map(world.has_ended, runs))


def test_a_takeover_finds_which_run_an_event_replaced_before_any_checkpoint(world):
    world.deploy(2, on=[{"events": ["edit"], "debounce": {"wait": "5s"}}, {"events": ["work"]}])
    world.set_paused(True)
    world.pass_time(1)
    _, last = world.send(type="edit"), world.send(type="edit")
    later = world.send()
    world.pass_time(0.001)
    # This result tells the next worker that both edits had been read.
    world.ask(world.store.partitions.terminate("acme", later))
    world.kill()
    world.start()
    world.set_paused(False)
    world.pass_time(30)

    assert [run for run, _ in world.starts] == [last]


def test_a_deploy_that_raises_a_throttle_lets_its_whole_queue_go(world):
    subscribe(world, throttle="1/h")
    runs = [world.send() for _ in range(20)]
    world.pass_time(2)

    world.deploy(3, on=[{"events": ["work"], "throttle": "5/s"}])
    world.pass_time(6)

    assert all(map(world.has_ended, runs))
