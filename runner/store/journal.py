"""A partition's journal: its lease, how far it has read, and its unfinished runs.

Each checkpoint is one message, written only if the last one is still the writer's own. So a
checkpoint is atomic, and a worker that has lost the partition can never write another.

The first release reads a run as a row of exactly nine columns, so those never change. All else
about a run is stored by name, under the checkpoint's `more`.
"""

from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple

from runner.errors import Outdated, Unavailable
from runner.model.base import FORMAT
from runner.model.places import Place, Receipt
from runner.model.runs import PendingRun
from runner.model.text import dumps
from runner.model.waits import DECISION, Wait
from runner.store.collections import CHECKPOINTS
from runner.store.losses import has_lost
from runner.store.nats.replies import Message
from runner.store.nats.streams import EVENTS, JOURNAL, RESULTS
from runner.store.nats.wire import Wire

LONGEST_ROW = 400
_NAMED = ("group", "deadline", "yields_to")
_WRITE_SECONDS = 2


class Marks(NamedTuple):
    """How far the event stream and the result stream have been acted on."""

    cursor: int = 0
    """Every event up to here has become runs."""
    results: int = 0
    """Every result up to here is reflected in the journal."""
    newest_event: Place = Place()
    newest_result: Receipt = Receipt()
    """The partition's own. If these two are still in their streams, so is all before them."""


class Checkpoint(NamedTuple):
    owner: str = ""
    """Names one holding of the lease. It is empty once the lease has been handed back."""
    worker_id: str = ""
    """The same across restarts of one worker, which may therefore take its own lease at once."""
    number: int = 0
    marks: Marks = Marks()
    runs: Sequence[PendingRun] = ()
    """The runs that are new or have changed."""
    done: Sequence[str] = ()
    """The IDs of the runs that have ended."""
    first: int = 0
    """The checkpoints from this place on hold every run that is unfinished."""


def _row(run: PendingRun) -> tuple[Any, ...]:
    approval_id = run.wait.approval_id if run.wait else None
    return (
        *(run.id, run.tenant, run.app, run.installation, run.key),
        *(run.status, run.attempt, run.due, approval_id),
    )


def _more(run: PendingRun) -> dict[str, Any]:
    more = dict(run.unknown or ())
    if run.waits:
        more["waits"] = run.waits
    if run.wait is not None and run.wait.kind != DECISION:
        more["wait"] = run.wait._asdict()
    if run.group or run.yields_to:
        more |= {name: value for name in _NAMED if (value := getattr(run, name)) is not None}
    return more


def _run(row: list[Any], more: dict[str, Any] | None) -> PendingRun:
    id, tenant, app, installation, key, status, attempt, due, approval_id, *_ = row
    run = PendingRun(id, tenant, app, installation, key, status, attempt, due)
    if approval_id is not None and status != "running":
        run = run._replace(wait=Wait(DECISION, approval_id), waits=1)
    if not more:
        return run
    unknown = dict(more)
    wait = Wait.read(unknown.pop("wait")) if "wait" in unknown else run.wait
    waits = unknown.pop("waits", run.waits)
    named = {name: unknown.pop(name) for name in _NAMED if name in unknown}
    return run._replace(wait=wait, waits=waits, unknown=unknown or None, **named)


def size_of(run: PendingRun) -> int:
    """The most bytes that a run takes in a checkpoint."""
    if not (run.waits or run.unknown or run.group or run.yields_to):
        return LONGEST_ROW
    return LONGEST_ROW + len(run.id) + len(dumps(_more(run)))


def encode(checkpoint: Checkpoint) -> bytes:
    fields = {
        "format": FORMAT,
        "owner": checkpoint.owner,
        "seat": checkpoint.worker_id,
        "number": checkpoint.number,
        "cursor": checkpoint.marks.cursor,
        "results": checkpoint.marks.results,
        "newest_event": tuple(checkpoint.marks.newest_event),
        "newest_result": tuple(checkpoint.marks.newest_result),
        "first": checkpoint.first,
        "runs": [_row(run) for run in checkpoint.runs],
        "more": {run.id: more for run in checkpoint.runs if (more := _more(run))},
        "done": checkpoint.done,
    }
    return dumps(fields)


def decode(message: Message) -> Checkpoint:
    fields = CHECKPOINTS.fields(message.data)
    more = fields.get("more", {})
    marks = Marks(
        cursor=fields["cursor"],
        results=fields["results"],
        newest_event=Place(*fields.get("newest_event", ())),
        newest_result=Receipt(*fields.get("newest_result", ())),
    )
    return Checkpoint(
        owner=fields["owner"],
        worker_id=fields["seat"],
        number=fields["number"],
        marks=marks,
        runs=[_run(row, more.get(row[0])) for row in fields["runs"]],
        done=fields["done"],
        first=fields.get("first", 0),
    )


def _identity(checkpoint: Checkpoint) -> tuple[str, str, int]:
    return checkpoint.owner, checkpoint.worker_id, checkpoint.number


class Journal:
    def __init__(self, wire: Wire, partition: int) -> None:
        self._wire = wire
        self._subject = f"{CHECKPOINTS.prefix}{partition}"

    @property
    def connection(self) -> int:
        """Changes whenever a stream may have lost writes."""
        return self._wire.reconnects

    async def losses(self, marks: Marks) -> list[str]:
        """The streams that have lost writes which these marks count on."""
        lost = []
        if await has_lost(self._wire, EVENTS, marks.newest_event, marks.cursor):
            lost.append(EVENTS)
        if await has_lost(self._wire, RESULTS, marks.newest_result, marks.results):
            lost.append(RESULTS)
        return lost

    async def last(self) -> tuple[Checkpoint, int]:
        """The newest checkpoint and its place, which is 0 if there is none."""
        message = await self._wire.last(JOURNAL, self._subject)
        return (decode(message), message.seq) if message else (Checkpoint(), 0)

    async def write(self, checkpoint: Checkpoint, after: int) -> int:
        """Gives its place. Raises Outdated if another worker has written. Safe to repeat."""
        headers = {"Nats-Expected-Last-Subject-Sequence": str(after)}
        try:
            seq, _ = await self._wire.append(
                self._subject, encode(checkpoint), headers, _WRITE_SECONDS
            )
        except Outdated:
            last, seq = await self.last()
            if _identity(last) == _identity(checkpoint):
                return seq  # an earlier try landed, and its answer was lost
            if seq == after:
                raise Unavailable("An earlier write is still in flight.") from None
            if seq < after:
                raise Outdated(f"{JOURNAL} lost the last writes, as in a power loss.") from None
            raise Outdated("Another worker has taken it.") from None
        return seq

    async def read(self, start: int = 1) -> AsyncIterator[tuple[Checkpoint, int]]:
        async for message in self._wire.scan(JOURNAL, self._subject, max(start, 1)):
            yield decode(message), message.seq

    async def forget_before(self, seq: int) -> None:
        await self._wire.purge(JOURNAL, self._subject, seq)
