"""A run that is cut short for the worker's own reasons loses no attempt."""

import sqlite3

import pytest

pytestmark = pytest.mark.quick

LONG = ["call", "slow", "slow", "slow"]  # the drain's timeout is 5 s


def test_planned_stops_use_no_attempt_and_keep_the_order(world):
    long = world.send(*LONG, key=1)
    after = world.send(key=1)
    for _ in range(4):
        world.pass_time(1)
        world.stop()
        world.start()
    world.pass_time(15)
    assert world.starts == [(long, 1)] * 5 + [(after, 1)]
    assert world.statuses(long) == ["completed"]


def test_a_crash_still_uses_one(world):
    long = world.send(*LONG)
    world.pass_time(1)
    world.kill()
    world.start()
    world.pass_time(1)
    assert world.statuses(long) == ["retrying"]


class Failing:
    """A SQLite connection whose disk fills after some statements."""

    def __init__(self, db, statements):
        self.db = db
        self.statements = statements
        self.close = db.close

    def execute(self, *arguments):
        self.statements -= 1
        if self.statements < 0:
            raise sqlite3.OperationalError("database or disk is full")
        return self.db.execute(*arguments)


@pytest.mark.parametrize("statements", range(0, 45, 2))
def test_a_backlog_that_fails_at_any_statement_is_rebuilt(world, statements):
    worker = world.processes["one"].worker
    ids = [world.send(*LONG, key=0)]
    world.pass_time(1)
    backlog = worker._parts.backlog
    backlog._db = Failing(backlog._db, statements)
    ids += [world.send("state", key=number % 2) for number in range(8)]
    world.pass_time(1)
    assert "temporary folder" in worker.trouble
    world.pass_time(25)
    assert worker.trouble is None
    assert [world.statuses(id) for id in ids] == [["completed"]] * 9
