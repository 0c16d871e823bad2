import pytest

from runner.clock import Clock

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("now", "period", "ends"),
    [(10.3, 1, 11), (10.3, 2, 12), (11.5, 2, 12), (12.0, 2, 14), (11.9995, 2, 14)],
)
def test_a_wait_ends_on_a_pulse_and_never_on_the_one_just_served(monkeypatch, now, period, ends):
    monkeypatch.setattr(Clock, "monotonic", lambda _: now)
    assert now + Clock().until_pulse(period) == pytest.approx(ends)
