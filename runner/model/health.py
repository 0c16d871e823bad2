"""What is wrong with a process, as it tells the others."""

from collections.abc import Mapping
from typing import Any, Literal

from runner.model.base import Stored

Trouble = Literal["connection", "store", "replica", "backlog", "index", "clock"]
BLOCKING: tuple[Trouble, ...] = ("connection", "store", "backlog")
"""With one of these, a process is not ready."""
MAX_SKEW = 5.0
"""Seconds between a machine's clock and the store's that are worth a warning."""


class Pulse(Stored):
    """Every process writes one every few seconds."""

    name: str
    """Its role and its host, for people."""
    skew: float
    """Seconds that its machine's clock is ahead of the store's."""
    troubles: Mapping[Any, str]
    """What is wrong, and what to do, by kind. A later release may have more kinds."""


def describe_skew(skew: float) -> str:
    direction = "ahead of" if skew > 0 else "behind"
    return f"{abs(skew):,.0f} seconds {direction} the store's"
