"""A run saved so that it can be played back, and the report of a backtest."""

from typing import Any, Literal

from runner.model.base import Record, Time
from runner.model.catalog import Stored
from runner.model.outcome import Fault

Verdict = Literal[
    "newly_failing", "result_changed", "calls_changed", "cannot_tell", "fixed", "unchanged"
]
RECORDING_GAPS = {
    "cut": "The recording was cut off at its size limit.",
    "missing": "The recording is missing: it was turned off, or has been removed.",
}


class Fixture(Stored):
    run_id: str
    app: str
    version: int | None
    status: str
    error: Fault | None = None
    started_at: Time
    seed: str
    hash_seed: int
    meta: dict[str, Any]
    iparams: dict[str, Any]
    stand_ins: list[str] = []
    """The text in `iparams` that stands for a secret."""
    recording: Literal["complete", "cut", "missing"]
    calls: list[dict[str, Any]] = []
    content_type: str = ""
    event: Any = None
    """A JSON body, parsed. If you edit it, it is used in place of `body`."""
    body: str | None = None
    body_base64: str | None = None


class Example(Record):
    correlation_id: str
    run_id: str
    event_type: str


class Finding(Record):
    verdict: Verdict
    summary: str
    diff: str | None = None
    """For the first of its runs."""
    count: int
    runs: list[Example]


class Backtest(Stored):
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
        return self.status == "finished" and not self.counts.get("newly_failing")
