"""Tells the host which line a run is on when its time is up."""

from __future__ import annotations

import _signal
import os
import sys

from runner.guest import channel, tracebacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any, NoReturn

TIME_IS_UP = _signal.SIGXCPU
"""The kernel sends it at the limit on CPU time, and the host at every other."""
_MAX_TASKS = 3


def listen() -> None:
    """The snapshot does this once, so that it costs a fork nothing."""
    _signal.signal(TIME_IS_UP, _report)


def _report(_: int, frame: FrameType | None) -> NoReturn:
    try:
        stacks = [_stack_under(frame)]
        if not tracebacks.of_stack(stacks[0]):  # the event loop is idle, and its tasks wait
            stacks = [list(_awaiting(task.get_coro())) for task in _tasks()]
        texts = sorted(set(map(tracebacks.of_stack, stacks)) - {""})
        channel.send(["stopped", "\n".join(texts[:_MAX_TASKS])])
    finally:
        os._exit(1)


def _stack_under(frame: FrameType | None) -> list[FrameType]:
    stack = []
    while frame is not None:
        stack.append(frame)
        frame = frame.f_back
    return stack[::-1]


def _tasks() -> set[Any]:
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio.all_tasks() if asyncio else set()
    except RuntimeError:  # no loop runs
        return set()


def _awaiting(coroutine: Any) -> Iterator[FrameType]:
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        yield frame
        coroutine = coroutine.cr_await
