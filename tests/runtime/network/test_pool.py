"""The pool's rules, with no sockets."""

import pytest

from runner.runtime.network import pool

pytestmark = pytest.mark.quick
ORIGIN = (False, "vendor.example", 80, False)


class Idle:
    def watch(self, watcher):
        pass

    def abort(self):
        pass


async def test_a_pool_that_is_full_of_stale_connections_keeps_a_fresh_one(monkeypatch):
    class Time:
        now = 0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(pool, "time", clock := Time())
    kept = pool.Pool()
    for _ in range(pool._IDLE_FOR_AN_ORIGIN):
        kept.put(ORIGIN, Idle())
    clock.now = 5
    assert await kept.take(ORIGIN, "POST") is None

    kept.put(ORIGIN, fresh := Idle())

    assert await kept.take(ORIGIN, "POST") is fresh
    kept.close()
