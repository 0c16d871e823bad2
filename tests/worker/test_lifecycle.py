"""A run whose installation goes, or whose version this worker cannot read."""

import pytest

from runner.store import erasure
from runner.store.collections import REMOVALS

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("step", ["retry", "sleep", "approve", "await"])
@pytest.mark.parametrize("when", ["executing", "waiting", "waiting with no worker"])
def test_an_uninstall_ends_a_run_though_the_app_is_installed_again_and_paused(world, step, when):
    first = world.send("slow", step, key=1)
    behind = world.send(key=1)
    world.pass_time(1 if when == "executing" else 5)
    if "no worker" in when:
        world.kill()
    world.uninstall()
    world.install()
    world.set_paused(True)
    if "no worker" in when:
        world.start()
    world.pass_time(5)
    assert [world.statuses(run)[-1] for run in (first, behind)] == ["terminated"] * 2


def test_an_old_installations_run_does_not_hold_the_new_ones_key(world):
    old = world.send("slow", key=1)
    world.pass_time(1)
    world.uninstall()
    world.install()
    new = world.send(key=1)
    world.pass_time(1)
    assert (world.statuses(old), world.statuses(new)) == ([], ["completed"])


@pytest.mark.parametrize("step", ["state", "emit"])
@pytest.mark.parametrize("worker", ["goes on", "dies"])
def test_a_write_that_lands_after_the_uninstall_is_erased(world, step, worker):
    lane = world.lane("acme")
    wire = world.processes["one"].wire
    world.pass_time(1)
    world.on_start = lambda _: wire.cut_at_write(1, lands=False)
    world.send(step)
    world.pass_time(1)
    world.uninstall()
    wire.mend()
    while not world.left_of(lane):
        world.pass_time(0.001)
    if worker == "dies":
        world.kill()
        world.jump(erasure.LATE_WRITE_SECONDS + 1)
        world.do(erasure.finish_removals(world.store))
        assert world.do(world.store.table(REMOVALS).all()) == []
    world.pass_time(1)
    assert world.left_of(lane) == []


@pytest.mark.parametrize(("writes", "is_removed"), [(1, False), (2, True)])
def test_an_uninstall_that_died_half_way_is_finished_or_undone(world, writes, is_removed):
    lane = world.lane("acme")
    world.send("state", "emit")
    world.pass_time(1)
    dying = world.do(world.jetstream.connect())
    dying.wire.cut_at_write(writes, lands=True)
    world.begin(erasure.uninstall(dying, lane))
    world.jump(0)
    world.jump(erasure.LATE_WRITE_SECONDS + 1)
    world.do(erasure.finish_removals(world.store))
    assert (world.lane("acme") is None, len(world.left_of(lane))) == (
        is_removed,
        0 if is_removed else 2,
    )


def test_a_run_waits_while_its_manifest_has_an_unknown_key_and_uses_no_attempt(world, caplog):
    world.deploy(2, on=[{"events": ["work"], "batch": "1/h"}])
    run = world.send()
    world.pass_time(60)
    assert (world.starts, world.results) == ([], [])
    assert "cannot read on.0.batch" in caplog.text
    world.deploy(3)
    world.pass_time(1)
    assert (world.starts, world.statuses(run)) == ([(run, 1)], ["completed"])


def test_no_event_is_dropped_or_reordered_by_a_subscription_that_cannot_be_read(world):
    world.deploy(2, on=[{"events": ["other"], "also": ["work"], "order_by": ["key", "more"]}])
    first = world.send("slow", key=1)
    second = world.send(key=1)
    world.pass_time(5)
    world.deploy(3)
    world.pass_time(5)
    assert [each.result.run_id for each in world.results] == [first, second]
    assert world.statuses(second) == ["completed"]


def test_decrypted_iparams_do_not_outlive_their_installation(world):
    cache = world.processes["one"].worker._turn_parts.accounts.iparams
    world.send()
    world.pass_time(1)
    assert len(cache._opened) == 1
    world.uninstall()
    world.pass_time(1)
    assert cache._opened == {}
