import pytest

from runner.clock import Clock, StoreClock

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("now", "period", "ends"),
    [(10.3, 1, 11), (10.3, 2, 12), (11.5, 2, 12), (12.0, 2, 14), (11.9995, 2, 14)],
)
def test_a_wait_ends_on_a_pulse_and_never_on_the_one_just_served(monkeypatch, now, period, ends):
    monkeypatch.setattr(Clock, "monotonic", lambda _: now)
    assert now + Clock().until_pulse(period) == pytest.approx(ends)


def test_the_stores_clock_moves_only_as_far_as_is_certain(monkeypatch):
    monkeypatch.setattr(Clock, "monotonic", lambda _: 100)
    clock = StoreClock()
    clock.correct(stored_at=5000, sent=90, answered=90)
    assert clock.now() == 5010
    clock.correct(stored_at=5003, sent=91, answered=99)  # a slow answer that agrees
    assert clock.now() == 5010
    clock.correct(stored_at=6000, sent=98, answered=99)
    assert clock.now() == 6001
