"""Supervises one fork from its job to its outcome: the clock, its frames and its calls."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping
from typing import Any

from runner.guest.channel import MAX_RESULT_BYTES
from runner.guest.exceptions import Ending
from runner.guest.messages import Answer, ErrorReport, JobMessage
from runner.model.outcome import Fault, Outcome
from runner.model.text import dumps, loads
from runner.model.units import show_duration, show_size
from runner.sandbox import folders
from runner.sandbox.fork import LOW_PRIORITY, Fork
from runner.sandbox.job import Host, Interruption, Job, Refusal
from runner.sandbox.transcript import Transcript

log = logging.getLogger(__name__)

PARSED_EVENT_FACTOR = 32
"""Parsed JSON can take this many times its text, and the memory limit allows for it."""
MAX_CALLS_AT_ONCE = 32
_PROMPT_SECONDS = 0.05  # a run that takes longer gives way to those that have just started
_MAX_FRAMES = 400_000
_MAX_FRAME_BYTES = 128 << 20
_MAX_UNREAD_BYTES = 64 << 20
_GUEST_KINDS = {"runtime", "memory", *(each.kind for each in Ending.__subclasses__())}
_GARBLED = "The sandbox sent something that is not a valid frame, and was stopped."
_CRASHED = "The sandbox's process ended without a result. It crashed, or the system killed it."


def describe(job: Job) -> JobMessage:
    """The job as the guest reads it."""
    message: JobMessage = {
        "code": job.program.code,
        "call": job.call,
        "body": job.body,
        "content_type": job.content_type,
        "iparams": job.iparams,
        "meta": job.meta,
        "seed": job.seed,
        "memory": job.memory + PARSED_EVENT_FACTOR * len(job.body),
        "cpu": math.ceil(job.cpu or job.timeout + 1),
        "background": LOW_PRIORITY if job.background else 0,
    }
    if job.parse_first:
        message["parse_first"] = True
    if job.clock is not None:
        message["clock"] = job.clock
    if job.env is not None:
        message["env"] = job.env
    if job.files is not None:
        message["folder"] = job.files.folder
        message["grants"] = list(job.files.grants)
        message["file_bytes"] = job.files.limit
    return message


class Supervisor:
    def __init__(self, job: Job, host: Host | None, transcript: Transcript) -> None:
        self.attachment = b""
        self._job, self._host, self._transcript = job, host, transcript
        self._loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[Outcome] = self._loop.create_future()
        self._fork: Fork | None = None
        self._calls: set[asyncio.Task[None]] = set()
        self._call_slots: asyncio.Semaphore | None = None
        self._is_task = False
        self._frames = self._frame_bytes = self._dropped = 0

    @property
    def began(self) -> bool:
        """Whether the fork may have read its job. A spare can die after saying who it is."""
        fork = self._fork
        return fork is not None and fork.pid != 0 and (self._frames > 0 or not fork.deaf)

    def wants_cpu(self) -> bool:
        return not self._calls and (self._fork is None or self._fork.wants_cpu())

    async def run(self, fork: Fork, extra: Mapping[str, object] | None = None) -> Outcome:
        """Give `fork` the job, and wait for its outcome.

        `extra` adds keys to the job's message: a `CompileTask`, or those of a `DebugJobMessage`.
        """
        extra = extra or {}
        self._fork = fork
        self._is_task = "task" in extra
        self._started = time.monotonic()
        self._timer = self._loop.call_later(min(_PROMPT_SECONDS, self._job.timeout), self._check)
        try:
            fork.start({**describe(self._job), **extra}, self)
            outcome = await self._ended
            outcome.duration_ms = round((time.monotonic() - self._started) * 1000, 3)
            outcome.cpu_ms = round(fork.cpu_seconds() * 1000, 3)
        finally:
            self._timer.cancel()
            fork.close()
            for call in self._calls:
                call.cancel()
        if self._calls:
            await asyncio.wait(self._calls)
        self._transcript.finish(outcome, self._dropped)
        return outcome

    def _check(self) -> None:
        """Runs once the attempt is no longer new, then as often as its limits need."""
        assert self._fork is not None
        job, left = self._job, self._started + self._job.timeout - time.monotonic()
        self._fork.lower_priority()
        if left <= 0 or self._out_of_cpu():
            self._fork.drain()
            self._time_out()
        elif job.files is not None and (excess := _file_excess(job)):
            self._fail("output", excess)
        else:
            watched = job.files is not None or job.cpu is not None
            self._timer = self._loop.call_later(min(left, 0.1) if watched else left, self._check)

    def _out_of_cpu(self) -> bool:
        cpu = self._job.cpu
        return bool(cpu and self._fork and self._fork.cpu_seconds() >= cpu * 0.98)

    def _time_out(self) -> None:
        job = self._job
        if job.cpu and self._out_of_cpu():
            limit = f"CPU time limit of {show_duration(job.cpu)} ({job.limits_at}cpu)"
        else:
            limit = f"time limit of {show_duration(job.timeout)} ({job.limits_at}timeout)"
        self._fail("timeout", f"The run was stopped at its {limit}.", exit_code=124)

    def _end(self, outcome: Outcome) -> None:
        if not self._ended.done():
            self._ended.set_result(outcome)

    def _fail(self, kind: str, message: str, traceback: str | None = None, **details: Any) -> None:
        mask = self._transcript.masker.text
        traceback = traceback and mask(traceback)[-(32 << 10) :]
        fault = Fault.model_construct(
            kind=kind, message=mask(message)[: 8 << 10], traceback=traceback
        )
        self._end(Outcome(error=fault, **{"exit_code": 1, **details}))

    def on_closed(self, garbled: bool) -> None:
        if garbled:
            self._fail("security", _GARBLED)
        elif self._out_of_cpu():
            self._time_out()
        else:
            self._fail("internal", _CRASHED)

    def on_frame(self, text: bytes, attachment: bytes) -> None:
        if self._ended.done():
            return
        self._frames += 1
        self._frame_bytes += len(text)
        if self._frames > _MAX_FRAMES or self._frame_bytes > _MAX_FRAME_BYTES:
            self._fail("security", "The sandbox flooded the host, and was stopped.")
            return
        try:
            self._handle(loads(text), attachment)
        except (ValueError, TypeError, KeyError, RecursionError, OverflowError):
            self._fail("security", _GARBLED)

    def _handle(self, frame: Any, attachment: bytes) -> None:
        match frame:
            case ["done", int(dropped), report]:
                self._dropped = min(max(dropped, 0), 1 << 53)
                self._succeed(report, attachment)
            case ["print", "stdout" | "stderr" as stream, str(text)]:
                self._transcript.print(stream, text)
            case ["log", str(level), str(message), dict(fields)]:
                self._transcript.log(level, message, _shallow(fields))
            case ["dropped", int(dropped)]:
                self._dropped = min(max(dropped, 0), 1 << 53)
            case ["call", int(number), str(call), dict(arguments)]:
                self._begin_call(number, call, _shallow(arguments), attachment)
            case ["error", int(dropped), {"kind": str(kind), "message": str(), "traceback": str()}]:
                self._dropped = min(max(dropped, 0), 1 << 53)
                self._report(kind if kind in _GUEST_KINDS else "runtime", frame[2])
            case _:
                raise ValueError("unknown frame")

    def _succeed(self, report: Any, attachment: bytes) -> None:
        if self._is_task:
            self.attachment = attachment
            self._end(Outcome(result=report))
            return
        size, result = max(len(attachment), int(report or 0)), None
        if size <= MAX_RESULT_BYTES:
            result = _shallow(loads(attachment)) if size > 256 else loads(attachment)
            if self._transcript.masker:
                result = self._transcript.masker.value(result)
                size = len(dumps(result))
        if size > MAX_RESULT_BYTES:
            limit = show_size(MAX_RESULT_BYTES)
            self._fail("output", f"The result is {size:,} bytes, over the limit of {limit}.")
        elif self._job.files is not None and (excess := _file_excess(self._job)):
            self._fail("output", excess)
        else:
            self._end(Outcome(result=result))

    def _report(self, kind: str, error: ErrorReport) -> None:
        message, exit_code = error["message"], int(error.get("exit_code", 1)) & 255
        if exit_code == 0 and ":" not in self._job.call:
            self._end(Outcome())
            return
        if kind == "memory":
            limit = show_size(self._job.memory)
            message = (
                f"The run went over its memory limit of {limit} ({self._job.limits_at}memory)."
            )
        after = error.get("after")
        if after is not None:
            after = max(0.0, float(after))
        if after == math.inf:
            raise ValueError("an endless delay")
        self._fail(kind, message, error["traceback"], exit_code=exit_code or 1, retry_after=after)

    def _begin_call(self, number: int, call: str, arguments: dict[str, Any], body: bytes) -> None:
        assert self._fork is not None
        self._frame_bytes += len(body)
        if self._fork.unsent > _MAX_UNREAD_BYTES or len(self._calls) > 10_000:
            self._fail("memory", "The run has too many calls to the host open at once.")
            return
        task = self._loop.create_task(self._answer(number, call, arguments, body))
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)

    async def _answer(self, number: int, call: str, arguments: dict[str, Any], body: bytes) -> None:
        assert self._fork is not None
        self._call_slots = self._call_slots or asyncio.Semaphore(MAX_CALLS_AT_ONCE)
        try:
            if self._host is None:
                raise Refusal("security", f"{call} is not available in this sandbox.")
            async with self._call_slots:
                if self._fork.unsent > _MAX_UNREAD_BYTES:
                    raise Interruption("memory", "The run does not read the answers to its calls.")
                value = await self._host.answer(call, arguments, body)
            answer: Answer = {"value": value}
            self._fork.send((number, answer))
        except Refusal as refusal:
            answer = {"refusal": {"kind": refusal.kind, "message": refusal.message}}
            self._fork.send((number, answer))
        except Interruption as stop:
            self._fail(stop.fault.kind, stop.fault.message, wait=stop.wait)
        except Exception as error:
            log.error("The host failed at %s: %s", call[:40], type(error).__name__)
            self._fail("internal", f"The host failed at {call[:40]}: {type(error).__name__}.")


def _shallow(value: Any) -> Any:
    """Refuse nesting that an honest guest never sends, before anything here recurses into it."""
    level = [value]
    for _ in range(140):
        level = [
            item
            for each in level
            if isinstance(each, dict | list)
            for item in (each.values() if isinstance(each, dict) else each)
        ]
        if not level:
            return value
    raise ValueError("nested too deeply")


def _file_excess(job: Job) -> str | None:
    assert job.files is not None
    size, count = folders.usage(
        [path for path, mode in job.files.grants if mode in ("keep", "write")]
    )
    if size > job.files.limit:
        return f"The run's files are over the limit of {show_size(job.files.limit)}."
    if count > folders.MAX_FILES:
        return f"The run's files are over the limit of {folders.MAX_FILES:,} files, or too deep."
    return None
