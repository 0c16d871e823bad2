"""Collects an attempt's output within the limits, and masks it."""

from collections.abc import Callable
from typing import Any

from runner.clock import SYSTEM_CLOCK, Clock
from runner.guest.channel import MAX_LOG_BYTES, MAX_LOG_ENTRIES
from runner.model.masking import Masker
from runner.model.outcome import LogEntry, Outcome
from runner.model.text import dumps

MAX_ENTRY_CHARACTERS = 64 << 10
_MAX_LEVEL_CHARACTERS = 32

_CUT = f"… [cut at the limit of {MAX_ENTRY_CHARACTERS:,} characters]"


class Transcript:
    """One attempt's log entries and printed text. `watcher` sees each entry as it arrives."""

    def __init__(
        self,
        masker: Masker,
        watcher: Callable[[LogEntry], None] | None = None,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self.masker = masker
        self._clock = clock
        self._watcher = watcher
        self._entries: list[LogEntry] = []
        self._printed = {"stdout": "", "stderr": ""}
        self._open_lines = {"stdout": "", "stderr": ""}
        self._size = 0
        self._dropped = 0

    def print(self, stream: str, text: str) -> None:
        line = self._open_lines[stream] + text
        if len(self._printed[stream]) < MAX_LOG_BYTES:
            self._printed[stream] += text
        self._open_lines[stream] = ""
        if line.endswith("\n") or len(line) > MAX_LOG_BYTES:
            self._log_line(stream, line.removesuffix("\n"))
        else:
            self._open_lines[stream] = line

    def _log_line(self, stream: str, line: str) -> None:
        self.log("info" if stream == "stdout" else "error", line, {})

    def log(self, level: str, message: str, fields: dict[str, Any]) -> None:
        if len(self._entries) >= MAX_LOG_ENTRIES or self._size >= MAX_LOG_BYTES:
            self._dropped += 1
            return
        message = self.masker.text(message)
        fields = self.masker.value(fields)
        if len(message) > MAX_ENTRY_CHARACTERS:
            message = message[:MAX_ENTRY_CHARACTERS] + _CUT
        level = self.masker.text(level)[:_MAX_LEVEL_CHARACTERS]
        size = len(dumps([message, fields]))
        if self._size + size > 2 * MAX_LOG_BYTES:  # the record must fit in one NATS message
            self._dropped += 1
            return
        self._size += size
        entry = LogEntry.model_construct(
            time=self._clock.utc(), level=level, message=message, fields=fields
        )
        self._entries.append(entry)
        if self._watcher is not None:
            self._watcher(entry)

    def finish(self, outcome: Outcome, dropped_by_guest: int) -> None:
        """Put the logs and the printed text into `outcome`."""
        for stream, line in self._open_lines.items():
            if line:
                self._log_line(stream, line)
        outcome.dropped = self._dropped + dropped_by_guest
        outcome.logs = self._entries
        if self.masker:  # mask again, since a value may have become secret after it was printed
            mask = self.masker.value
            outcome.logs = [
                entry.model_copy(
                    update={"message": mask(entry.message), "fields": mask(entry.fields)}
                )
                for entry in self._entries
            ]
        outcome.stdout = self.masker.text(self._printed["stdout"])
        outcome.stderr = self.masker.text(self._printed["stderr"])
