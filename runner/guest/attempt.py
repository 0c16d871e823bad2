"""One attempt, from the job's arrival to its last frame. It runs in a fork, which then exits."""

from __future__ import annotations

import marshal
import os
import sys
from os import PRIO_PROCESS, setpriority
from resource import RLIMIT_AS, RLIMIT_CPU, RLIMIT_FSIZE, setrlimit

from runner.guest import chance, channel, current, guards, kernel, output, tracebacks
from runner.guest.exceptions import Ending, Retry, seconds
from runner.guest.modules import AppModules
from runner.guest.payload import Payload
from runner.guest.plain import plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from runner.guest.messages import ErrorReport, ErrorSummary, JobMessage, SnapshotConfig

_MAX_TRACEBACK = 96 << 10
_RESERVE = 4 << 20
"""Memory past the limit, in which a run that has used all of its own can still say so."""


def perform(job: JobMessage, reserve: tuple[int, int] | None) -> None:
    try:
        if "task" in job:  # the host's own work on untrusted input, such as compiling
            module, function = job["task"]
            result, attachment = getattr(sys.modules[module], function)(**job["arguments"])
        else:
            result, attachment = None, channel.encode(plain(execute(job), "result"))
            if len(attachment) > channel.MAX_RESULT_BYTES:
                result, attachment = len(attachment), b""
        ending = ["done", output.dropped, result]
    except BaseException as error:
        if reserve:
            setrlimit(RLIMIT_AS, reserve)
        ending, attachment = ["error", output.dropped, describe(error)], b""
    if "folder" in job:
        _flush_files()
    channel.send(ending, attachment)


def confine(job: JobMessage, snapshot: SnapshotConfig) -> tuple[int, int] | None:
    """Gives the limit that opens the reserve, made now since there may be no room later."""
    if job["background"]:
        setpriority(PRIO_PROCESS, 0, job["background"])
    if "folder" in job:
        os.chdir(job["folder"])
        current.has_files = True
        setrlimit(RLIMIT_FSIZE, (job["file_bytes"], job["file_bytes"]))
        if snapshot["landlock"]:
            kernel.restrict_files(snapshot["libraries"] + job["grants"])
    setrlimit(RLIMIT_CPU, (job["cpu"], job["cpu"]))
    if not snapshot["size"]:
        return None
    most = snapshot["size"] + job["memory"] + _RESERVE
    setrlimit(RLIMIT_AS, (most - _RESERVE, most))
    return most, most


def execute(job: JobMessage) -> Any:
    modules, current.sources, current.own, guarded = marshal.loads(job["code"])
    app = AppModules(modules, guards.GUARDED if guarded else guards.UNGUARDED)
    sys.meta_path.insert(0, app)
    current.seed = job["seed"]
    if "random" in sys.modules:
        chance.seed_random(sys.modules["random"])
    if "clock" in job:
        chance.pin(job["clock"])
    module, _, function = job["call"].partition(":")
    if not function:
        guards.GUARDED["env"] = guards.UNGUARDED["env"] = job.get("env", {})
        app.load(module, as_main=True)
        return None
    payload = Payload(job["body"], job["content_type"], job["iparams"], job["meta"])
    if "parse_first" in job:
        _ = payload.event  # an unreadable event fails before the handler has any effect
    result = getattr(app.load(module), function)(payload)
    if type(result) is not dict and hasattr(type(result), "__await__"):
        import asyncio

        result = asyncio.run(_awaited(result))
    return result


async def _awaited(awaitable: Any) -> Any:
    return await awaitable


def _flush_files() -> None:
    """A file that was never closed is still written when an interpreter exits."""
    import gc
    import io

    for kind in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
        for each in gc.get_objects():
            if type(each) is kind:
                try:
                    each.flush()
                except (OSError, ValueError):
                    pass


def _deciding(error: BaseException) -> BaseException:
    """A task group wraps a Fail, and an SDK may wrap a refusal: both still decide the kind."""
    if isinstance(error, BaseExceptionGroup):
        members = [_deciding(member) for member in error.exceptions]
        return next((each for each in members if isinstance(each, Ending | MemoryError)), error)
    cause = error.__cause__
    if isinstance(cause, Ending) and cause.kind in ("security", "policy", "budget"):
        return error if isinstance(error, Ending) else cause
    return error


def describe(raised: BaseException) -> ErrorReport:
    error = _deciding(raised)
    described: ErrorSummary = {"kind": "runtime", "message": tracebacks.summary(error)}
    if isinstance(error, Ending):
        described = {"kind": error.kind, "message": tracebacks.text_of(error) or error.kind}
    elif isinstance(error, MemoryError):
        described["kind"] = "memory"
    elif isinstance(error, SystemExit):
        code = error.code or 0
        described["exit_code"] = code & 255 if isinstance(code, int) else 1
    if isinstance(error, Retry):
        try:
            described["after"] = seconds(vars(error).get("after"), "after")
        except (TypeError, ValueError):
            pass  # the app's backoff applies
    return {**described, "traceback": tracebacks.render(raised)[-_MAX_TRACEBACK:]}
