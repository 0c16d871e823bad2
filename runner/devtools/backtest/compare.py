"""Judges a candidate against the live version on one run, and groups the verdicts."""

import difflib
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, get_args

from runner.model.fixtures import Example, Finding, Fixture, Verdict
from runner.model.outcome import Fault, Outcome
from runner.model.recordings import RecordedCall
from runner.model.runs import TERMINATED
from runner.model.text import dumps
from runner.model.waits import SUSPENDED
from runner.runtime.capabilities.capability import UNRECORDED, describe

_DIFF_LINES = 60
_GROUPS_OF_A_KIND = 20
_EXAMPLES_OF_UNCHANGED = 5


@dataclass
class Played:
    outcome: Outcome
    calls: list[RecordedCall]

    @property
    def kind(self) -> str | None:
        return self.outcome.error.kind if self.outcome.error else None

    @property
    def fails(self) -> bool:
        return self.kind not in (None, *SUSPENDED, TERMINATED, UNRECORDED)

    def ending(self) -> Any:
        return {"error": str(self.outcome.error)} if self.kind else self.outcome.result


Judgement = tuple[Verdict, str, str | None]
"""The verdict, the summary that groups it, and a diff."""


def _diff(live: Any, candidate: Any) -> str | None:
    before, after = (dumps(_ordered(x), indent=2).decode().split("\n") for x in (live, candidate))
    if before == after:
        return None
    lines = list(
        difflib.unified_diff(before[:2000], after[:2000], "live", "candidate", lineterm="")
    )
    return "\n".join(line[:500] for line in lines[:_DIFF_LINES]) or "They differ past line 2,000."


def _ordered(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _ordered(value[key]) for key in sorted(value)}
    return [_ordered(item) for item in value] if isinstance(value, list) else value


def _where(error: Fault | None) -> str:
    places = re.findall(r'File "([^"]+)", line (\d+)', (error and error.traceback) or "")
    return str(error)[:300] + (" ({}, line {})".format(*places[-1]) if places else "")


def _changed_keys(live: Any, candidate: Any) -> str:
    if not (isinstance(live, dict) and isinstance(candidate, dict)):
        return "The result differs."
    keys = [key for key in live | candidate if _diff([live.get(key, ())], [candidate.get(key, ())])]
    return f"The result differs in: {', '.join(sorted(keys)[:8])}"[:300]


def _odd_call(live: Played, candidate: Played) -> str:
    for these, those in ((candidate, live), (live, candidate)):
        known = Counter(map(dumps, those.calls))
        for call in these.calls:
            known[dumps(call)] -= 1
            if known[dumps(call)] < 0:
                return describe(call).partition("?")[0]
    return "Their order differs."


def judge(fixture: Fixture, live: Played, candidate: Played, live_version: int | None) -> Judgement:
    succeeded = fixture.status == "completed"
    if candidate.kind == UNRECORDED:
        return "cannot_tell", _where(candidate.outcome.error).partition(": ")[2], None
    if candidate.fails and not live.fails and (live.kind != UNRECORDED or succeeded):
        return "newly_failing", _where(candidate.outcome.error), None
    if live.kind == UNRECORDED:
        return "cannot_tell", "The live version makes a call that this run did not record.", None
    if live.fails and succeeded and (candidate.fails or fixture.version == live_version):
        where = _where(live.outcome.error)
        return (
            "cannot_tell",
            f"The run passed, but the live version fails on it here: {where}",
            None,
        )
    if live.fails and candidate.kind is None:
        return "fixed", _where(live.outcome.error), None
    if diff := _diff(live.ending(), candidate.ending()):
        if candidate.kind == TERMINATED:
            return "result_changed", "It no longer takes the event.", diff
        return "result_changed", _changed_keys(live.ending(), candidate.ending()), diff
    if diff := _diff(live.calls, candidate.calls):
        return "calls_changed", _odd_call(live, candidate), diff
    return "unchanged", "Fails as before." if live.fails else "The same result and calls.", None


def unsteady(live: Played, again: Played) -> Judgement | None:
    """Code that reads what playback does not pin, such as `time.monotonic()`, proves nothing."""
    diff = _diff(live.ending(), again.ending()) or _diff(live.calls, again.calls)
    if diff is None:
        return None
    return "cannot_tell", "The live version differs from itself when played twice.", diff


class Findings:
    def __init__(self) -> None:
        self.counts = dict.fromkeys(get_args(Verdict), 0)
        self._groups: dict[tuple[Verdict, str], tuple[str | None, list[Example]]] = {}

    def add(self, example: Example, judgement: Judgement) -> None:
        verdict, summary, diff = judgement
        self.counts[verdict] += 1
        crowded = sum(kind == verdict for kind, _ in self._groups) >= _GROUPS_OF_A_KIND
        if crowded and (verdict, summary) not in self._groups:
            summary = "Others."
        self._groups.setdefault((verdict, summary), (diff, []))[1].append(example)

    def listed(self) -> list[Finding]:
        """The worst first. Every run is named, except among the unchanged."""
        order = list(self.counts)
        findings = [
            Finding(
                verdict=verdict,
                summary=summary,
                diff=diff,
                count=len(runs),
                runs=runs[:_EXAMPLES_OF_UNCHANGED] if verdict == "unchanged" else runs,
            )
            for (verdict, summary), (diff, runs) in self._groups.items()
        ]
        return sorted(findings, key=lambda each: (order.index(each.verdict), -each.count))
