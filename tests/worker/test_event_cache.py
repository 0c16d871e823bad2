import pytest

from runner.clock import SYSTEM_CLOCK
from runner.model.events import Event
from runner.worker.event_cache import EventCache

pytestmark = pytest.mark.quick


def test_each_event_comes_back_once_from_memory_or_from_the_file():
    cache = EventCache(SYSTEM_CLOCK)
    events = [Event("acme", "t", "s", str(n), "c", bytes([n]) * 500_000, seq=n) for n in range(50)]
    for event in events:
        cache.keep(event.id, event)
    taken = [cache.take(event.id) for event in events]
    again = [cache.take(event.id) for event in events]
    cache.close()
    assert (taken, again) == (events, [None] * 50)
    assert (taken[0] is events[0], taken[-1] is events[-1]) == (True, False)
