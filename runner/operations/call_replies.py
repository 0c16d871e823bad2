"""Finds the reply to an HTTP call of a trace, in its attempt's masked recording."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

from runner.errors import NotFound
from runner.model.masking import MASK
from runner.model.outcome import LogEntry
from runner.model.recordings import RecordedCall
from runner.model.times import stamp
from runner.operations.access import Actor
from runner.operations.history import History
from runner.operations.parts import Operation, Parts
from runner.runtime.capabilities.http import MAX_SHOWN_URL
from runner.runtime.network.messages import destination
from runner.sandbox.job import Refusal

_LOGGED = re.compile(r"(?P<method>\S+) (?P<url>\S+) → ")


class Logged(NamedTuple):
    """What the log says of a call. Its URL has no query, and may be cut short."""

    method: str
    url: str
    status: object

    @classmethod
    def read(cls, entry: LogEntry) -> "Logged | None":
        found = _LOGGED.match(entry.message)
        if found is None or entry.fields.get("call") != "http":
            return None
        return cls(found["method"], found["url"], entry.fields.get("status"))

    def fits(self, call: RecordedCall) -> bool:
        if (
            call["call"] != "http"
            or "answer" not in call
            or "of_import" in call
            or call["answer"]["status"] != self.status
        ):
            return False
        if str(call["arguments"].get("method")).upper() != self.method:
            return False
        url = str(call["arguments"].get("url"))
        with suppress(Refusal):  # the host may be masked
            url = destination(url).url
        # A recording masks more than a log does.
        unmasked, mask, _ = url.partition("?")[0].partition(MASK)
        if mask or len(self.url) >= MAX_SHOWN_URL:
            return self.url.startswith(unmasked[: len(self.url)])
        return self.url == unmasked


class CallReplies(Operation):
    def __init__(self, parts: Parts, history: History) -> None:
        super().__init__(parts)
        self._history = history

    async def get(self, actor: Actor, run_id: str, started_at: str, line: int) -> dict[str, Any]:
        """The call is the one at `line` of the logs of the attempt that started then."""
        actor.require("pull runs")
        run = await self._history.find_run(actor, run_id)
        for attempt in await self._history.attempts_of(run):
            start = attempt.result.started_at
            if start is not None and stamp(start.timestamp()) == started_at:
                logs = await self._store.results.logs_of(attempt)
                recording = await self._store.results.recording_of(attempt)
                if recording is None:
                    raise NotFound(
                        "This attempt has no recording. Its tenant or its app has turned that off, "
                        "or it is past retention."
                    )
                return _reply_at(logs.entries if logs else [], line, recording["calls"])
        raise NotFound("This run has no such attempt. It may be past retention.")


def _reply_at(entries: list[LogEntry], line: int, calls: list[RecordedCall]) -> dict[str, Any]:
    """Calls are logged and recorded in the same order, as they end."""
    wanted = Logged.read(entries[line]) if line < len(entries) else None
    if wanted is None or wanted.status is None:
        raise NotFound("This call had no reply.")
    replies = [call for call in calls if wanted.fits(call)]
    if replies:
        before = filter(None, map(Logged.read, entries[:line]))
        place = sum(logged.fits(replies[0]) for logged in before)
        if place < len(replies):
            reply: dict[str, Any] = replies[place]["answer"]
            return reply
    raise NotFound("The recording lacks this reply. It keeps only an attempt's first 768 KiB.")
