"""Chooses a canary's installations, and judges whether it is clearly worse than the live version.

Tenants differ far more than versions do: one with a wrong key fails every attempt. So the unit of
evidence is the tenant, and the question is whether the failing ones fall among the canary's more
often than a random choice would explain. An outage hits both sides, and so explains nothing.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from runner.model.names import digest

LOTS = 1 << 48
_THRESHOLDS = (0, 0.1, 0.25, 0.5, 0.9)
"""For each, the tenants are counted of whose attempts more than this share fail."""
_CHANCE = 2e-4
_LEAST_DIFFERENCE = 0.05
_NEARLY_ALL = 0.9
_FEW = 0.25
ATTEMPTS_OF_A_SMALL_SIDE = 10
_LIVE_ATTEMPTS = 5
_SMALL_SIDE = 2


def lot_of(app: str, tenant: str) -> int:
    """An installation's place in every canary's draw."""
    return int(digest(app, tenant), 16) % LOTS


def cut_for(lots: Sequence[int], percent: float) -> int:
    """The lots under this are that share of these: at least one, and of two or more never all."""
    if not lots:
        return int(LOTS * percent / 100)
    count = max(1, min(round(len(lots) * percent / 100), len(lots) - 1))
    return sorted(lots)[count - 1] + 1


class Tally(NamedTuple):
    """One tenant's attempts on one version."""

    attempts: int
    failing: int

    @property
    def rate(self) -> float:
        return self.failing / self.attempts


def total_of(tallies: Sequence[Tally]) -> Tally:
    return Tally(sum(each.attempts for each in tallies), sum(each.failing for each in tallies))


def is_clearly_worse(canary: Sequence[Tally], live: Sequence[Tally], installations: int) -> bool:
    """`installations` is how many the canary has, with or without attempts."""
    if not canary or not live:
        return False
    if _mean_rate(canary) - _mean_rate(live) < _LEAST_DIFFERENCE:
        return False
    if min(_chance(canary, live, threshold) for threshold in _THRESHOLDS) < _CHANCE:
        return True
    return _fails_outright(canary, live, installations)


def _mean_rate(tallies: Sequence[Tally]) -> float:
    return sum(each.rate for each in tallies) / len(tallies)


def _fails_outright(canary: Sequence[Tally], live: Sequence[Tally], installations: int) -> bool:
    """With few tenants no count of them is proof, but a version that never works is."""
    has_enough = (
        len(canary) >= min(installations, _SMALL_SIDE)
        and total_of(canary).attempts >= ATTEMPTS_OF_A_SMALL_SIDE
        and total_of(live).attempts >= _LIVE_ATTEMPTS
    )
    always_fails = all(each.rate >= _NEARLY_ALL for each in canary)
    return has_enough and always_fails and _mean_rate(live) <= _FEW


def _chance(canary: Sequence[Tally], live: Sequence[Tally], threshold: float) -> float:
    """Fisher's exact test: that a random choice would give the canary so many failing tenants."""
    ours = sum(each.rate > threshold for each in canary)
    failing = ours + sum(each.rate > threshold for each in live)
    drawn = len(canary)
    tenants = drawn + len(live)
    ways = (
        _log_ways(failing, count) + _log_ways(tenants - failing, drawn - count)
        for count in range(ours, min(failing, drawn) + 1)
    )
    return sum(math.exp(each - _log_ways(tenants, drawn)) for each in ways)


def _log_ways(among: int, chosen: int) -> float:
    return math.lgamma(among + 1) - math.lgamma(chosen + 1) - math.lgamma(among - chosen + 1)
