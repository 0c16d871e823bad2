"""Times the service's routine work to the same moments, so that an idle process seldom wakes."""

import time


def until_pulse(period: float) -> float:
    """Seconds to the next multiple of `period`."""
    left = period - time.monotonic() % period
    return left if left > period / 10 else left + period  # a timer may fire a little early
