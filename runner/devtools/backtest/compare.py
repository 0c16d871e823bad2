"""Judges a candidate against the live version on one run, and groups the verdicts."""

import difflib
import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, get_args

from runner.model.fixtures import Example, Finding, Fixture, Verdict
from runner.model.outcome import Fault, Outcome
from runner.model.recordings import UNRECORDED, RecordedCall
from runner.model.runs import TERMINATED
from runner.model.text import dumps
from runner.model.waits import SUSPENDED
from runner.runtime.capabilities.capability import describe

_COMPARED_LINES = 2000
_DIFF_LINES = 60
_DIFF_WIDTH = 500
_SUMMARY_LENGTH = 300
_KEYS_NAMED = 8
_GROUPS_OF_A_KIND = 20
_EXAMPLES_OF_UNCHANGED = 5


@dataclass
class Played:
    """What one version did when a run was played back."""

    outcome: Outcome
    calls: list[RecordedCall]

    @property
    def kind(self) -> str | None:
        return self.outcome.error.kind if self.outcome.error else None

    @property
    def fails(self) -> bool:
        return self.kind not in (None, *SUSPENDED, TERMINATED, UNRECORDED)

    def ending(self) -> Any:
        """The error or the result, as a JSON value to compare."""
        if self.kind:
            return {"error": str(self.outcome.error)}
        return {"reply": self.outcome.result} if self.outcome.is_reply else self.outcome.result


Judgement = tuple[Verdict, str, str | None]
"""The verdict, the summary that groups it, and a diff."""


def _diff(live: Any, candidate: Any) -> str | None:
    """A short unified diff of two JSON values, or None if they are the same."""
    before = _json_lines(live)
    after = _json_lines(candidate)
    if before == after:
        return None
    lines = difflib.unified_diff(
        before[:_COMPARED_LINES], after[:_COMPARED_LINES], "live", "candidate", lineterm=""
    )
    shown = [line[:_DIFF_WIDTH] for line in islice(lines, _DIFF_LINES)]
    return "\n".join(shown) or f"They differ past line {_COMPARED_LINES:,}."


def _json_lines(value: Any) -> list[str]:
    return dumps(_ordered(value), indent=2).decode().split("\n")


def _ordered(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _ordered(value[key]) for key in sorted(value)}
    return [_ordered(item) for item in value] if isinstance(value, list) else value


def _summary(error: Fault | None) -> str:
    """The error, with the innermost place in its traceback."""
    summary = str(error)[:_SUMMARY_LENGTH]
    if error is None or not error.traceback:
        return summary
    places = re.findall(r'File "([^"]+)", line (\d+)', error.traceback)
    if not places:
        return summary
    file, line = places[-1]
    return f"{summary} ({file}, line {line})"


def _changed_keys(live: Any, candidate: Any) -> str:
    if not (isinstance(live, dict) and isinstance(candidate, dict)):
        return "The result differs."
    keys = [key for key in live | candidate if _diff([live.get(key, ())], [candidate.get(key, ())])]
    named = ", ".join(sorted(keys)[:_KEYS_NAMED])
    return f"The result differs in: {named}"[:_SUMMARY_LENGTH]


def _unmatched_call(live: Played, candidate: Played) -> str:
    """Describes the first call that one version makes and the other does not."""
    for one, other in ((candidate, live), (live, candidate)):
        unmatched = Counter(map(dumps, other.calls))
        for call in one.calls:
            key = dumps(call)
            unmatched[key] -= 1
            if unmatched[key] < 0:
                return describe(call).partition("?")[0]
    return "Their order differs."


def judge(fixture: Fixture, live: Played, candidate: Played, live_version: int | None) -> Judgement:
    succeeded = fixture.status == "completed"
    if candidate.kind == UNRECORDED:
        without_kind = _summary(candidate.outcome.error).partition(": ")[2]
        return "cannot_tell", without_kind, None
    if candidate.fails and not live.fails and (live.kind != UNRECORDED or succeeded):
        return "newly_failing", _summary(candidate.outcome.error), None
    if live.kind == UNRECORDED:
        return "cannot_tell", "The live version makes a call that this run did not record.", None
    if live.fails and succeeded and (candidate.fails or fixture.version == live_version):
        failure = _summary(live.outcome.error)
        summary = f"The run passed, but the live version fails on it here: {failure}"
        return "cannot_tell", summary, None
    if live.fails and candidate.kind is None:
        return "fixed", _summary(live.outcome.error), None
    if diff := _diff(live.ending(), candidate.ending()):
        if candidate.kind == TERMINATED:
            return "result_changed", "It no longer takes the event.", diff
        return "result_changed", _changed_keys(live.ending(), candidate.ending()), diff
    if diff := _diff(live.calls, candidate.calls):
        return "calls_changed", _unmatched_call(live, candidate), diff
    return "unchanged", "Fails as before." if live.fails else "The same result and calls.", None


def unsteady(live: Played, again: Played) -> Judgement | None:
    """A judgement of `cannot_tell` if two plays of the live version differ, else None.

    That happens when code reads what playback does not pin, such as `time.monotonic()`.
    """
    diff = _diff(live.ending(), again.ending()) or _diff(live.calls, again.calls)
    if diff is None:
        return None
    return "cannot_tell", "The live version differs from itself when played twice.", diff


@dataclass
class _Group:
    diff: str | None
    runs: list[Example] = field(default_factory=list)


class Findings:
    """Counts the judgements of a backtest, and groups them by verdict and summary."""

    def __init__(self) -> None:
        self.counts = dict.fromkeys(get_args(Verdict), 0)
        self._groups: dict[tuple[Verdict, str], _Group] = {}

    def add(self, example: Example, judgement: Judgement) -> None:
        verdict, summary, diff = judgement
        self.counts[verdict] += 1
        summaries = [known for kind, known in self._groups if kind == verdict]
        if len(summaries) >= _GROUPS_OF_A_KIND and summary not in summaries:
            summary = "Others."
        group = self._groups.setdefault((verdict, summary), _Group(diff))
        group.runs.append(example)

    def listed(self) -> list[Finding]:
        """The findings, worst first. Every run is named, except among the unchanged."""
        order = list(self.counts)
        findings = [
            Finding(
                verdict=verdict,
                summary=summary,
                diff=group.diff,
                count=len(group.runs),
                runs=group.runs[:_EXAMPLES_OF_UNCHANGED] if verdict == "unchanged" else group.runs,
            )
            for (verdict, summary), group in self._groups.items()
        ]
        return sorted(findings, key=lambda each: (order.index(each.verdict), -each.count))
