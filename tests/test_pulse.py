import pytest

from runner.pulse import until_pulse


@pytest.mark.parametrize(
    ("now", "period", "ends"),
    [(10.3, 1, 11), (10.3, 2, 12), (11.5, 2, 12), (12.0, 2, 14), (11.9995, 2, 14)],
)
def test_a_wait_ends_on_a_pulse_and_never_on_the_one_just_served(monkeypatch, now, period, ends):
    monkeypatch.setattr("time.monotonic", lambda: now)
    assert now + until_pulse(period) == pytest.approx(ends)
