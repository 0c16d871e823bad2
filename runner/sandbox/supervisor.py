"""Supervises one fork from its job to its outcome: the clock, its frames and its calls."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from runner.errors import InvalidInput
from runner.guest.channel import MAX_RESULT_BYTES
from runner.guest.exceptions import Ending
from runner.guest.messages import Answer, ErrorReport
from runner.model.documents import validated
from runner.model.outcome import Fault, Outcome
from runner.model.replies import StoredReply
from runner.model.text import dumps, loads
from runner.model.units import show_duration, show_size
from runner.sandbox.disk import Disk
from runner.sandbox.fork import Fork
from runner.sandbox.job import Handover, Host, Interruption, Job, Refusal
from runner.sandbox.job_message import describe
from runner.sandbox.transcript import Transcript

log = logging.getLogger(__name__)

MAX_CALLS_AT_ONCE = 32
_PROMPT_SECONDS = 0.05  # a run that takes longer gives way to those that have just started
_WATCH_SECONDS = 0.1  # between checks of a run's CPU time and files
_LAST_WORD_SECONDS = 0.25  # for a run whose time is up to say which line it is on
_CALLERS_LAST_WORD_SECONDS = 0.05
_SPENT_CPU_SHARE = 0.98  # a run that has used this much of its CPU time counts as out of it
_TIMEOUT_EXIT_CODE = 124
_MAX_FRAMES = 400_000
_MAX_FRAME_BYTES = 128 << 20
_MAX_UNREAD_BYTES = 64 << 20
_MAX_UNREAD_SOCKETS = 100
_MAX_OPEN_CALLS = 10_000
_MAX_DROPPED = 1 << 53  # any reader of JSON holds a count up to this exactly
_MAX_MESSAGE = 8 << 10
_MAX_TRACEBACK = 32 << 10
_MAX_FIELD = 200
_MAX_NESTING = 140
_SHALLOW_BYTES = 256  # JSON no longer than this cannot nest as deep as the limit
_GUEST_KINDS = {"runtime", "memory", *(ending.kind for ending in Ending.__subclasses__())}
_GARBLED = "The sandbox sent something that is not a valid frame, and was stopped."
_UNREAD = "The run does not read the answers to its calls."
CRASHED = "The sandbox's process ended without a result. It crashed, or the system killed it."


class Supervisor:
    """Holds one fork to its job's limits, answers its calls, and makes its outcome."""

    def __init__(self, job: Job, host: Host | None, transcript: Transcript) -> None:
        self.attachment = b""
        """What a task attached to its report: the compiled code."""
        self._job = job
        self._host = host
        self._transcript = transcript
        self._loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[Outcome] = self._loop.create_future()
        self._fork: Fork | None = None
        self._calls: set[asyncio.Task[None]] = set()
        self._relays: set[asyncio.Task[None]] = set()
        self._disk = Disk(job)
        self._call_slots: asyncio.Semaphore | None = None
        self._is_task = False
        self._frames = 0
        self._frame_bytes = 0
        self._dropped = 0
        self._timed_out_at: float | None = None

    @property
    def began(self) -> bool:
        """Whether the fork may have read its job.

        Its ID alone does not show that, since a spare can send its ID and then die.
        """
        if self._fork is None or not self._fork.pid:
            return False
        return self._frames > 0 or not self._fork.left_unread

    def wants_cpu(self) -> bool:
        return not self._calls and (self._fork is None or self._fork.wants_cpu())

    def memory(self) -> int | None:
        """What the fork holds now, or None if it has not started."""
        return self._fork.memory() if self._fork is not None and self._fork.pid else None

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
            message = describe(self._job)
            if self._job.program.recipe.has_scratch:
                self._disk.provide(message, fork, self._transcript)
            fork.start({**message, **extra}, self)
            if "body_follows" in message:
                fork.send_bytes(self._job.body)
            outcome = await self._ended
            ended = self._timed_out_at or time.monotonic()
            outcome.duration_ms = round((ended - self._started) * 1000, 3)
            outcome.cpu_ms = round(fork.cpu_seconds() * 1000, 3)
        finally:
            self._timer.cancel()
            fork.close()
            unfinished = self._calls | self._relays
            for task in unfinished:
                task.cancel()
            excess = await self._disk.clear(fork) if self._disk.has_scratch else None
        if unfinished:
            await asyncio.wait(unfinished)
        if excess and outcome.error is None:
            fault = Fault(kind="output", message=excess)
            outcome = replace(outcome, result=None, error=fault, exit_code=1)
        self._transcript.finish(outcome, self._dropped)
        return outcome

    def _check(self) -> None:
        """Lower the run's priority, and stop it if it is over a limit.

        It is first called once the run is no longer new, and then as often as its limits need.
        """
        assert self._fork is not None
        job = self._job
        excused = job.excused_seconds() + self._fork.excused_seconds()
        left = self._started + job.timeout + excused - time.monotonic()
        self._fork.lower_priority()
        if left <= 0 or self._out_of_cpu():
            self._fork.drain()
            self._stop()
        elif excess := self._disk.excess():
            self._fail("output", excess)
        else:
            self._disk.measure_soon(self._fork)
            watched = job.files is not None or job.cpu is not None or self._disk.has_scratch
            wait = min(left, _WATCH_SECONDS) if watched or self._fork.needs_watching else left
            if job.excused_seconds():  # its time stands still, and `left` may stay tiny
                wait = max(wait, _PROMPT_SECONDS)
            self._timer = self._loop.call_later(wait, self._check)

    def _out_of_cpu(self) -> bool:
        if not self._job.cpu or self._fork is None:
            return False
        used = self._fork.cpu_seconds() - self._fork.excused_seconds()
        return used >= self._job.cpu * _SPENT_CPU_SHARE

    def _stop(self) -> None:
        """The run has timed out, whatever it does next. It gets a moment to say where it is."""
        assert self._fork is not None
        if self._ended.done() or self._is_task or not self._fork.pid:
            self._time_out()
            return
        self._timed_out_at = time.monotonic()
        for task in self._calls | self._relays:
            task.cancel()
        self._fork.ask_where()
        wait = _CALLERS_LAST_WORD_SECONDS if self._job.is_callers_timeout else _LAST_WORD_SECONDS
        self._timer = self._loop.call_later(wait, self._time_out)

    def _time_out(self, stack: str = "", is_unasked: bool = False) -> None:
        """A run that stops unasked was told to by the kernel, whose count of CPU time is coarse."""
        job = self._job
        if job.cpu and (is_unasked or self._out_of_cpu()):
            limit = f"CPU time limit of {show_duration(job.cpu)} ({job.limits_at}cpu)"
        elif job.is_callers_timeout:
            limit = "caller's timeout"
        else:
            limit = f"time limit of {show_duration(job.timeout)} ({job.limits_at}timeout)"
        message = f"The run was stopped at its {limit}."
        traceback = f"{stack}{message}\n" if stack else None
        self._fail("timeout", message, traceback, _TIMEOUT_EXIT_CODE)

    def _end(self, outcome: Outcome) -> None:
        if not self._ended.done():
            self._ended.set_result(outcome)

    def _fail(
        self,
        kind: str,
        message: str,
        traceback: str | None = None,
        exit_code: int = 1,
        **details: Any,
    ) -> None:
        mask = self._transcript.masker.text
        if traceback:
            traceback = mask(traceback)[-_MAX_TRACEBACK:]
        message = mask(message)[:_MAX_MESSAGE]
        fault = Fault.model_construct(kind=kind, message=message, traceback=traceback)
        self._end(Outcome(error=fault, exit_code=exit_code, **details))

    def on_closed(self, garbled: bool) -> None:
        if self._timed_out_at:
            self._time_out()
        elif garbled:
            self._fail("security", _GARBLED)
        elif self._out_of_cpu():
            self._time_out()
        else:
            self._fail("internal", CRASHED)

    def on_frame(self, text: bytes, attachment: bytes) -> None:
        if self._ended.done():
            return
        self._frames += 1
        self._frame_bytes += len(text)
        if self._timed_out_at and not text.startswith(b'["stopped"'):
            return
        if self._frames > _MAX_FRAMES or self._frame_bytes > _MAX_FRAME_BYTES:
            self._fail("security", "The sandbox flooded the host, and was stopped.")
            return
        try:
            frame = loads(text)
            if text.count(b"[") + text.count(b"{") > _MAX_NESTING:
                _check_nesting(frame[-1])
            self._handle(frame, attachment)
        except (ValueError, TypeError, LookupError, RecursionError, OverflowError):
            self._fail("security", _GARBLED)

    def _handle(self, frame: Any, attachment: bytes) -> None:
        """Act on one of the frames that `messages.Frame` lists. Raises for anything else."""
        match frame:
            case ["done", int() as dropped, report]:
                self._set_dropped(dropped)
                self._succeed(report, attachment)
            case ["print", "stdout" | "stderr" as stream, str(text)]:
                self._transcript.print(stream, text)
            case ["log", str(level), str(message), dict(fields)]:
                self._transcript.log(level, message, fields)
            case ["dropped", int(dropped)]:
                self._set_dropped(dropped)
            case ["call", int(number), str(call), dict(arguments)]:
                self._begin_call(number, call, arguments, attachment)
            case ["error", int(dropped), {"kind": str(kind), "message": str(), "traceback": str()}]:
                self._set_dropped(dropped)
                self._end_with_error(kind if kind in _GUEST_KINDS else "runtime", frame[2])
            case ["stopped", str(stack)]:
                self._time_out(stack, is_unasked=self._timed_out_at is None)
            case _:
                raise ValueError("unknown frame")

    def _set_dropped(self, claimed: int) -> None:
        self._dropped = min(max(claimed, 0), _MAX_DROPPED)

    def _succeed(self, report: Any, attachment: bytes) -> None:
        if self._is_task:
            self.attachment = attachment
            self._end(Outcome(result=report))
            return
        is_reply = report == "reply"
        unsent_size = 0 if is_reply else int(report or 0)  # of a result too large to attach
        size = max(len(attachment), unsent_size)
        result = None
        if size <= MAX_RESULT_BYTES:
            result = loads(attachment)
            if size > _SHALLOW_BYTES:
                _check_nesting(result)
            if self._transcript.masker:
                result = self._transcript.masker.value(result)
                size = len(dumps(result))
        if size > MAX_RESULT_BYTES:
            limit = show_size(MAX_RESULT_BYTES)
            self._fail("output", f"The result is {size:,} bytes, over the limit of {limit}.")
        elif excess := self._disk.excess():
            self._fail("output", excess)
        elif is_reply:
            self._end_with_reply(result)
        else:
            self._end(Outcome(result=result))

    def _end_with_reply(self, result: Any) -> None:
        try:
            reply = validated(StoredReply, result, "The Reply")
        except InvalidInput as error:
            self._fail("output", error.message)
            return
        if reply.withheld:
            message = f"A Reply may not set these headers, so they are left out: {reply.withheld}"
            self._transcript.log("warning", message, {})
        self._end(Outcome(result=reply.without_withheld().model_dump(), is_reply=True))

    def _end_with_error(self, kind: str, error: ErrorReport) -> None:
        message = error["message"]
        exit_code = int(error.get("exit_code", 1)) & 0xFF
        is_script = ":" not in self._job.call
        if is_script and exit_code == 0:  # `sys.exit(0)` is a success, except in a handler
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
        field = self._transcript.masker.text(str(error.get("field", "")))[:_MAX_FIELD]
        details = {"retry_after": after, "failed_field": field or None}
        self._fail(kind, message, error["traceback"], exit_code or 1, **details)

    def _begin_call(self, number: int, call: str, arguments: dict[str, Any], body: bytes) -> None:
        assert self._fork is not None
        self._frame_bytes += len(body)
        if self._fork.unsent > _MAX_UNREAD_BYTES or len(self._calls) > _MAX_OPEN_CALLS:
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
                    raise Interruption("memory", _UNREAD)
                value = await self._host.answer(call, arguments, body)
            answer: Answer
            if isinstance(value, Handover):
                answer = {"value": value.value}
                self._fork.send((number, answer), value.socket)
                if self._fork.unsent_sockets() > _MAX_UNREAD_SOCKETS:
                    self._fail("memory", _UNREAD)
                await self._serve(value)
            else:
                answer = {"value": value}
                self._fork.send((number, answer))
        except Refusal as refusal:
            answer = {"refusal": {"kind": refusal.kind, "message": refusal.message}}
            self._fork.send((number, answer))
        except Interruption as stop:
            self._fail(stop.fault.kind, stop.fault.message, wait=stop.wait)
        except Exception as error:
            log.error("The host failed at %s: %s", call[:40], type(error).__name__)
            self._fail("internal", f"The host failed at {call[:40]}: {type(error).__name__}.")

    async def _serve(self, handover: Handover) -> None:
        """The call's task goes on to serve the connection, and no longer counts as a call."""
        task = asyncio.current_task()
        assert task is not None
        self._calls.discard(task)
        self._relays.add(task)
        task.add_done_callback(self._relays.discard)
        await handover.serve()


def _check_nesting(value: Any) -> None:
    """Refuse nesting that an honest guest never sends, before anything here recurses into it."""
    level = [value]
    for _ in range(_MAX_NESTING):
        next_level: list[Any] = []
        for item in level:
            if isinstance(item, dict):
                next_level.extend(item.values())
            elif isinstance(item, list):
                next_level.extend(item)
        if not next_level:
            return
        level = next_level
    raise ValueError("nested too deeply")
