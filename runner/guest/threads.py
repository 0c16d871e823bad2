"""An app's threads. The host bounds their number, and they end with the attempt."""

from __future__ import annotations

import _thread
import os
import sys

from runner.guest import current, output, tracebacks
from runner.guest.channel import MAX_THREADS
from runner.guest.exceptions import ThreadLimit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_STACK_BYTES = 3 << 20
"""A stack counts as the run's memory. With less, deep recursion crashes before Python stops it."""
_POOL_SIZES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
_EXIT_SECONDS = 5
_LEAST_FLUSH_SECONDS = 0.5
_POOL_EXIT_SECONDS = 0.2
_POOLS = "concurrent.futures.thread"


def prepare() -> None:
    """Before any package loads: numeric ones would start a thread for each core as they do."""
    for name in _POOL_SIZES:
        os.putenv(name, "1")
    _thread.stack_size(_STACK_BYTES)


def _log_uncaught(failure: Any) -> None:
    if failure.exc_type is not SystemExit:
        message = f"A thread ended with {tracebacks.summary(failure.exc_value)}"
        output.log("error", message, {"traceback": tracebacks.render(failure.exc_value)})


def adapt_threading(threading: Any) -> None:
    start_thread = threading.Thread.start

    def start(self: Any) -> None:
        current.has_started_threads = True
        try:
            start_thread(self)
        except RuntimeError as error:
            if "can't start new thread" not in str(error) or not current.is_app:
                raise
            raise ThreadLimit(
                f"A thread could not be started. A run may have {MAX_THREADS} at once, and each "
                "takes 3MiB of limits.memory. Use a pool with fewer workers."
            ) from None

    threading.Thread.start = start
    threading.excepthook = _log_uncaught


def run_inline(asyncio: Any) -> None:
    """Code that is no app's has one thread, so `to_thread` calls its function on the spot."""

    def run_in_executor(loop: Any, executor: object, function: Any, *arguments: Any) -> Any:
        future = loop.create_future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    asyncio.BaseEventLoop.run_in_executor = run_in_executor


def _is_idle_in_a_pool(thread: Any) -> bool:
    frame = sys._current_frames().get(thread.ident)
    return frame is not None and frame.f_globals.get("__name__") == _POOLS


def _is_at_work(thread: Any) -> bool:
    """Whether plain Python would wait for this thread to do more before it exits."""
    if thread.daemon or thread.ident not in sys._current_frames():
        return False
    return not _is_idle_in_a_pool(thread)


def others() -> list[Any]:
    """The threads beside this one."""
    threading = sys.modules.get("threading")
    if threading is None or threading.active_count() == 1:
        return []
    return [each for each in threading.enumerate() if each is not threading.current_thread()]


def _count_at_work() -> int:
    return sum(map(_is_at_work, others()))


def _run_aside(function: Callable[[], object], seconds: float) -> None:
    """Run it in a thread, and wait for it no longer than `seconds`."""
    import threading

    thread = threading.Thread(target=function, daemon=True)
    try:
        thread.start()
        thread.join(seconds)
    except RuntimeError:
        pass  # every thread that the run may have is taken


def end_idle_pools() -> None:
    """If only pools' idle threads are left, end them as Python does at exit.

    A pool at module level is never shut down, and its threads would keep a process from rewinding.
    """
    left = others()
    if left and all(map(_is_idle_in_a_pool, left)):
        _run_aside(sys.modules[_POOLS]._python_exit, _POOL_EXIT_SECONDS)


def wind_down() -> None:
    """Give threads a moment to finish, as Python does at exit, and warn of work that is cut off.

    An SDK that reports from a thread counts on that, or registers its flush with `atexit`.
    """
    import atexit
    import time

    if not others():
        return
    deadline = time.monotonic() + _EXIT_SECONDS
    while _count_at_work() and time.monotonic() < deadline:
        time.sleep(0.005)
    _run_aside(atexit._run_exitfuncs, max(deadline - time.monotonic(), _LEAST_FLUSH_SECONDS))
    if at_work := _count_at_work():
        message = f"{at_work} thread(s) ended with the attempt, unfinished. Join them first."
        output.log("warning", message, {})
