"""One attempt, from the job's arrival to its last frame. It runs in a fork."""

from __future__ import annotations

import marshal
import os
import sys
from os import PRIO_PROCESS, setpriority
from resource import RLIMIT_AS, RLIMIT_CPU, RLIMIT_FSIZE, setrlimit

from runner.guest import chance, channel, current, guards, kernel, output, tracebacks
from runner.guest.advice import advice_for
from runner.guest.exceptions import Ending, Fail, Retry, seconds
from runner.guest.modules import AppModules
from runner.guest.payload import Payload
from runner.guest.plain import plain
from runner.guest.reply import Reply, as_result

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

    from runner.guest.messages import ErrorReport, ErrorSummary, Frame, JobMessage, SnapshotConfig

_MAX_TRACEBACK = 96 << 10
_LONGEST_FIELD = 200
RESERVE = 4 << 20
"""Memory past the limit. It is opened after an error, so that a run with none left can report."""
_REFUSAL_KINDS = ("security", "policy", "budget")


def perform(job: JobMessage, reserve: tuple[int, int] | None) -> None:
    """Run the job, and send its last frame. `reserve` is what `confine` returned."""
    ending, attachment = ending_of(lambda: _report_of(job), reserve)
    if "folder" in job:
        _flush_files()
    channel.send(ending, attachment)


def _report_of(job: JobMessage) -> Any:
    if "task" in job:  # the host's own work on untrusted input, such as compiling
        module, function = job["task"]
        return getattr(sys.modules[module], function)(**job["arguments"])
    return encoded(execute(job))


def ending_of(
    work: Callable[[], tuple[Any, bytes]], reserve: tuple[int, int] | None
) -> tuple[Frame, bytes]:
    """The last frame of an attempt, and its attachment. `work` gives what `encoded` does."""
    try:
        report, attachment = work()
        ending = ["done", output.dropped, report]
    except BaseException as error:
        if reserve:
            setrlimit(RLIMIT_AS, reserve)
        ending = ["error", output.dropped, describe(error)]
        attachment = b""
    if current.has_started_threads:
        _wind_down_threads()
    return ending, attachment


def encoded(result: Any) -> tuple[Any, bytes]:
    """The report and the attachment of the frame that ends a successful run."""
    is_reply = isinstance(result, Reply)
    attachment = channel.encode(as_result(result) if is_reply else plain(result, "result"))
    if len(attachment) > channel.MAX_RESULT_BYTES:  # the host needs only its size
        return len(attachment), b""
    return "reply" if is_reply else None, attachment


def enter(job: JobMessage, snapshot: SnapshotConfig) -> None:
    """Give this fork the job's priority and its folder."""
    if job["background"]:
        setpriority(PRIO_PROCESS, 0, job["background"])
    if "folder" in job:
        os.chdir(job["folder"])
        current.may_open = True
        setrlimit(RLIMIT_FSIZE, (job["file_bytes"], job["file_bytes"]))
        if snapshot["landlock"]:
            kernel.restrict_files(snapshot["libraries"] + job["grants"])
    if snapshot["scratch"]:
        from runner.guest import scratch

        scratch.enter(job, snapshot["scratch"], snapshot["landlock"])


def confine(job: JobMessage, snapshot: SnapshotConfig) -> tuple[int, int] | None:
    """Apply the job's priority, folder and limits to this fork.

    Returns the memory limit that opens the reserve. That tuple is made now, since a run that has
    used all of its memory could not make it.
    """
    enter(job, snapshot)
    # At the first limit the run reports its line and exits. At the second the kernel kills it.
    setrlimit(RLIMIT_CPU, (job["cpu"], job["cpu"] + 1))
    if not snapshot["size"]:
        return None
    hard_limit = snapshot["size"] + job["memory"] + RESERVE
    setrlimit(RLIMIT_AS, (hard_limit - RESERVE, hard_limit))
    return hard_limit, hard_limit


def execute(job: JobMessage) -> Any:
    """Load the app's code, and return what its handler returns. A script returns None."""
    app = open_app(job)
    if "clock" in job:
        chance.pin(job["clock"])
    if "checked_calls" in job:
        from runner.guest.inspection import findings_of

        return findings_of(app, job)
    if ":" not in job["call"]:
        guards.GUARDED["env"] = guards.UNGUARDED["env"] = job.get("env", {})
        app.load(job["call"], as_main=True)
        return None
    payload = payload_of(job)
    return call(import_for(app, job), job, payload)


def open_app(job: JobMessage) -> AppModules:
    """Make the app's modules ready to import. None of its code runs yet."""
    modules, current.sources, current.own, guarded = marshal.loads(job["code"])
    builtins = guards.GUARDED if guarded else guards.UNGUARDED
    app = AppModules(modules, builtins, job.get("data_folder", ""))
    sys.meta_path.insert(0, app)
    chance.seed(job["seed"])
    return app


def payload_of(job: JobMessage) -> Payload:
    payload = Payload(job["body"], job["content_type"], job["iparams"], job["meta"])
    payload.secrets = job.get("secrets", {})
    payload.connections = job.get("connections", {})
    if "parse_first" in job:
        _ = payload.event  # an unreadable event fails before the handler has any effect
    return payload


def import_for(app: AppModules, job: JobMessage) -> ModuleType:
    name = job["call"].partition(":")[0]
    if "import_once" not in job:
        return app.load(name)
    # The handler then draws the same values whether or not this attempt made the import.
    chance.seed(f"1{job['seed']}")
    module = app.load(name)
    chance.find_generators_of_import()
    chance.seed(job["seed"])
    return module


def call(module: ModuleType, job: JobMessage, payload: Payload) -> Any:
    result = getattr(module, job["call"].partition(":")[2])(payload)
    if type(result) is not dict and hasattr(type(result), "__await__"):
        import asyncio

        result = asyncio.run(_awaited(result))
    return result


async def _awaited(awaitable: Any) -> Any:
    return await awaitable


def _wind_down_threads() -> None:
    from runner.guest import threads

    try:
        threads.wind_down()
    except MemoryError:
        pass  # the run's ending must still be sent


def _flush_files() -> None:
    """Flush the files that the app left open. A fork ends with `os._exit`, which does not."""
    import gc
    import io

    for kind in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
        for candidate in gc.get_objects():
            if type(candidate) is kind:
                try:
                    candidate.flush()
                except (OSError, ValueError):
                    pass


def _unwrap(error: BaseException) -> BaseException:
    """The exception that decides the error's kind.

    A task group wraps a Fail, and a vendor's SDK may wrap a refusal. Both count as if unwrapped.
    """
    if isinstance(error, BaseExceptionGroup):
        members = [_unwrap(member) for member in error.exceptions]
        for member in members:
            if isinstance(member, Ending | MemoryError):
                return member
        return error
    if isinstance(error, Ending | MemoryError | SystemExit):
        return error
    for inner in tracebacks.wrapped_in(error):
        if isinstance(inner, Ending) and inner.kind in _REFUSAL_KINDS:
            return inner
    return error


def _explained(error: BaseException) -> ErrorSummary:
    """An ordinary exception, with what the sandbox knows of its cause."""
    message = tracebacks.summary(error)
    if not current.is_app or not isinstance(error, Exception) or isinstance(error, MemoryError):
        return {"kind": "runtime", "message": message}
    native: Any = sys.modules.get("runner.guest.native")
    if native and (refusal := native.unseen_refusal()):
        return {"kind": refusal.kind, "message": f"{refusal}\n{message}"}
    if advice := advice_for(error):
        message = f"{message}\n{advice}"
    return {"kind": "runtime", "message": message}


def describe(raised: BaseException) -> ErrorReport:
    error = _unwrap(raised)
    described: ErrorSummary
    if isinstance(error, Ending):
        described = {"kind": error.kind, "message": tracebacks.text_of(error) or error.kind}
    else:
        described = _explained(error)
    if isinstance(error, MemoryError):
        described["kind"] = "memory"
    elif isinstance(error, SystemExit):
        code = error.code or 0
        described["exit_code"] = (code & 0xFF) if isinstance(code, int) else 1
    if isinstance(error, Fail) and type(field := vars(error).get("field")) is str:
        described["field"] = field[:_LONGEST_FIELD]
    if isinstance(error, Retry):
        try:
            described["after"] = seconds(vars(error).get("after"), "after")
        except (TypeError, ValueError):
            pass  # the app's backoff applies
    return {**described, "traceback": tracebacks.render(raised)[-_MAX_TRACEBACK:]}
