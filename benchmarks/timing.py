"""How time is taken. Every contender's queue is drained under the same clock."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

_POLL_SECONDS = 0.1  # the poller shares the cores
_STALL_SECONDS = 60


class Invalid(Exception):
    """What was measured is not what was meant to be, so there is no figure."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Invalid(otherwise)


def require_same(found: Iterable[Any], expected: Iterable[Any], whose: str) -> None:
    """The same JSON values, in any order."""
    ours, theirs = (Counter(json.dumps(x, sort_keys=True) for x in xs) for xs in (found, expected))
    require(
        ours == theirs,
        f"{whose} lacks {(theirs - ours).total()} results, and has {(ours - theirs).total()} "
        f"wrong ones: {list(ours - theirs)[:1]}",
    )


async def milliseconds(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return (time.perf_counter() - began) * 1000


async def reach(count: Callable[[], Awaitable[int]], goal: int, poll: float = _POLL_SECONDS) -> int:
    """Wait until `count` gives `goal` or more. Gives up if it stops rising."""
    before, rose = await count(), time.monotonic()
    pause = min(poll, 0.01)
    while before < goal:
        await asyncio.sleep(pause)
        now, at = await count(), time.monotonic()
        require(at - rose < _STALL_SECONDS, f"The count has stalled at {now:,} of {goal:,}.")
        if now > before:  # look sooner near the end, so as not to overshoot it
            pause = min(poll, max(0.003, (goal - now) * (at - rose) / (now - before) / 2))
            before, rose = now, at
        else:
            pause = min(poll, pause * 1.5)
    return before


async def steady_rate(
    count: Callable[[], Awaitable[int]], goal: int, mark: Callable[[int], object] = id
) -> float:
    """Results a second, from the first to the last, which leaves out a worker's start-up.

    `mark` is called with the count at both ends of that span.
    """
    first = await reach(count, 1, poll=0.01)
    began = time.perf_counter()
    require(first < goal, "The queue was empty at the first look. Raise --scale.")
    mark(first)
    await reach(count, goal)
    seconds = time.perf_counter() - began
    mark(goal)
    return (goal - first) / seconds
