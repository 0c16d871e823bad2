"""A run saved so that it can be played back, and the report of a backtest."""

import base64
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from runner.model.base import Record, Stored
from runner.model.outcome import Fault
from runner.model.times import Time

Verdict = Literal[
    "newly_failing", "result_changed", "calls_changed", "cannot_tell", "fixed", "unchanged"
]
RECORDING_GAPS = {
    "cut": "The recording was cut off at its size limit.",
    "missing": "The recording is missing: it was turned off, or has been removed.",
}


def check_base64(text: str) -> str:
    base64.b64decode(text, validate=True)
    return text


def _says_how_it_ended(ending: dict[Any, Any]) -> bool:
    fault = ending.get("refusal") or ending.get("interruption")
    if fault:
        return isinstance(fault, dict) and "kind" in fault and "message" in fault
    return "answer" in ending or "unanswered" in ending


def _check_call(entry: dict[str, Any]) -> dict[str, Any]:
    """Checks the parts of a recorded call that playback reads, since people edit fixtures."""
    match entry:
        case {"call": "http", "arguments": dict(), "answer": {"status": int()} as answer}:
            check_base64(str(answer.get("body_base64", "")))
            if "cut_short" in answer and not _says_how_it_ended({"refusal": answer["cut_short"]}):
                raise ValueError("`cut_short` needs a kind and a message")
        case {"call": "http", "answer": _}:
            raise ValueError("an HTTP call needs `arguments`, and a `status` in its `answer`")
        case {"call": str(), "arguments": dict(), **ending}:
            if not _says_how_it_ended(ending):
                raise ValueError("a call needs an `answer`, or a `refusal` with kind and message")
        case _:
            raise ValueError("a call needs `call` and `arguments`")
    return entry


class Fixture(Stored):
    """One attempt with its event, iparams and recorded calls: all that playback needs."""

    run_id: str
    app: str
    version: int | None
    status: str
    error: Fault | None = None
    started_at: Time
    seed: str = Field(pattern="^[0-9a-f]+$")
    hash_seed: int = Field(ge=0, lt=2**32)
    meta: dict[str, Any]
    iparams: dict[str, Any]
    secrets: dict[str, str] = {}
    connections: dict[str, dict[str, Any]] = {}
    stand_ins: list[str] = []
    """The text in `iparams` and `secrets` that stands for a secret."""
    recording: Literal["complete", "cut", "missing"]
    calls: list[Annotated[dict[str, Any], AfterValidator(_check_call)]] = []
    content_type: str = ""
    event: Any = None
    """A JSON body, parsed. If you edit it, it is used in place of `body`."""
    body: str | None = None
    body_base64: Annotated[str, AfterValidator(check_base64)] | None = None


class Example(Record):
    """A run that a finding applies to."""

    correlation_id: str
    run_id: str
    event_type: str


class Finding(Record):
    """A group of runs with the same verdict and summary."""

    verdict: Verdict
    summary: str
    diff: str | None = None
    """The difference in the first of its runs."""
    count: int
    runs: list[Example]


class Backtest(Stored):
    """The report of playing recorded runs against new code and the live version."""

    id: str
    app: str
    status: Literal["running", "finished", "failed"]
    live_version: int | None
    created_at: Time
    created_by: str
    updated_at: Time
    total: int
    done: int = 0
    counts: dict[str, int] = {}
    findings: list[Finding] = []
    error: str | None = None

    @property
    def passed(self) -> bool:
        """Whether the deploy may go on. It says nothing of the runs under `cannot_tell`."""
        return self.status == "finished" and not self.counts.get("newly_failing")

    @property
    def outcome(self) -> str:
        """In a word, for people. Only a backtest that judged every run has `passed`."""
        unjudged = self.counts.get("cannot_tell", 0)
        if self.status != "finished":
            return self.status
        if not self.passed:
            return "newly_failing"
        if unjudged == self.total:
            return "inconclusive"
        return "partly_judged" if unjudged else "passed"
