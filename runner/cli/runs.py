"""Commands that start and end runs: `send`, `invoke`, `replay`, `terminate` and `pull`."""

import time
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from runner.cli.options import Json, OnlyApp, OnlyTenant, Tenant, When, duration, moment
from runner.cli.output import progress, report, say, show_ending, show_json, styled, warn
from runner.cli.trace import show_trace
from runner.client import Client
from runner.devtools.local.files import read_bytes, read_event
from runner.errors import InvalidInput, NotFound
from runner.model.documents import read_text
from runner.model.fixtures import RECORDING_GAPS
from runner.model.runs import Result
from runner.model.text import dumps
from runner.model.views import Accepted, EventView, Replays, Trace

_POLL_SECONDS = 0.05
_REPLAY_BATCH_SIZE = 100


def _own_event(trace: Trace, accepted: Accepted) -> EventView:
    """The event that was sent, among the others that may share its correlation ID."""
    for event in reversed(trace.events):
        if event.event_id == accepted.event_id:
            return event
    return trace.events[0]


def _wait_for_first_attempts(
    client: Client, accepted: Accepted, seconds: float
) -> tuple[Trace, list[Result]]:
    """Wait until each of the event's own runs has made an attempt. A retry may be hours away."""
    deadline = time.monotonic() + seconds
    while True:
        timed_out = time.monotonic() > deadline
        try:
            trace = client.trace(accepted.correlation_id)
        except NotFound:
            if timed_out:
                raise
        else:
            event = _own_event(trace, accepted)
            runs = [run for run in trace.runs if run.run_id in event.run_ids]
            dispatched = event.status != "waiting"
            all_attempted = all(run.status not in ("queued", "running") for run in runs)
            if timed_out or (dispatched and all_attempted):
                return trace, runs
        time.sleep(_POLL_SECONDS)


def send(
    type: str,
    file: Annotated[Path, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    tenant: Tenant,
    wait: bool = False,
    timeout: str = "60s",
    event_id: str | None = None,
    correlation_id: str | None = None,
    content_type: str | None = None,
    as_json: Json = False,
) -> int:
    """Send an event.

    Parameters
    ----------
    file
        Its body; "-" is standard input.
    wait
        Wait for each run's first attempt, and show the trace. Exit 1 unless all completed.
    timeout
        The longest to wait.
    event_id
        An event that is sent again with the same ID runs once.
    correlation_id
        By default, one is made.
    content_type
        By default, by the file's ending.
    """
    seconds = duration(timeout, "--timeout")
    body, content_type = read_event(file, content_type)
    with Client() as client:
        accepted = client.send(
            tenant,
            type,
            body,
            event_id=event_id,
            correlation_id=correlation_id,
            content_type=content_type,
        )
        if not wait:
            word = "Already stored" if accepted.duplicate else "Stored"
            report(
                accepted,
                as_json,
                f"{word}. Follow it with: hookrunner trace {accepted.correlation_id}",
            )
            return 0
        trace, runs = _wait_for_first_attempts(client, accepted, seconds)
    if as_json:
        show_json(accepted.model_dump() | {"runs": runs})
    else:
        show_trace(trace)
    dispatched = _own_event(trace, accepted).status != "waiting"
    return 0 if dispatched and all(run.success for run in runs) else 1


def invoke(
    app: str,
    type: str,
    file: Annotated[Path, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    tenant: Tenant,
    timeout: str | None = None,
    event_id: str | None = None,
    correlation_id: str | None = None,
    content_type: str | None = None,
    as_json: Json = False,
) -> int:
    """Run one installation at once, and show its result. Exit 1 unless it completed.

    Parameters
    ----------
    file
        The event's body; "-" is standard input.
    timeout
        When to stop the handler, if that is before the app's own limit.
    event_id
        A second call with the same ID gets the first one's result.
    correlation_id
        By default, one is made.
    content_type
        By default, by the file's ending.
    """
    body, content_type = read_event(file, content_type)
    with Client() as client:
        result = client.invoke(
            tenant,
            app,
            type,
            body,
            timeout=timeout,
            event_id=event_id,
            correlation_id=correlation_id,
            content_type=content_type,
        )
    if as_json:
        show_json(result)
    else:
        show_ending(result, errors=True)
        hint = f". Follow it with: hookrunner trace {result.correlation_id}"
        say(styled(result.status), (hint, "dim"), errors=True)
    return 0 if result.success else 1


def replay(
    run_id: str | None = None,
    /,
    *,
    tenant: OnlyTenant = None,
    app: OnlyApp = None,
    version: int | None = None,
    status: str | None = None,
    since: When = None,
    until: When = None,
    again: bool = False,
    event: Path | None = None,
    fresh: bool = False,
    dry_run: bool = False,
    as_json: Json = False,
) -> int:
    """Run one finished run again, or all that fit a filter, on the current version.

    Parameters
    ----------
    version
        With --app: only runs that ended on this version, such as a canary's.
    status
        failed (the default), terminated or completed.
    again
        Include runs that have been replayed before.
    event
        For one run: a file to use as the event's body.
    fresh
        Do the finished steps and emits again.
    dry_run
        Only list the runs.
    """
    filters: dict[str, Any] = {
        "tenant": tenant,
        "app": app,
        "version": version,
        "status": status,
        "since": moment(since),
        "until": moment(until),
    }
    by_id = run_id is not None
    by_filter = any(filters.values())
    both_or_neither = by_id == by_filter
    if both_or_neither or (event and not run_id):
        raise InvalidInput(
            "Give a run's ID, or a filter such as --status failed. --event goes with an ID."
        )
    with Client() as client:
        if run_id is not None and not dry_run:
            body = read_text(read_bytes(event), str(event)) if event else None
            new = client.replay(run_id, fresh=fresh, event=body)
            report(
                new,
                as_json,
                f"Replaying as {new.run_id}. Follow it with: hookrunner trace {new.run_id}",
            )
            return 0
        run_ids = [run_id] if run_id else None
        found = client.replay_many(dry_run=True, again=again, run_ids=run_ids, **filters)
        if run_id in found.skipped:
            raise NotFound(f"There is no run {run_id!r}. It may be past retention.")
        if dry_run or not found.matched:
            lines = [*found.matched, f"{len(found.matched)} run(s) would be replayed."]
            report(found, as_json, "\n".join(lines))
            return 0
        done = _replay_all(client, found.matched, fresh)
    lines = [f"Skipped {id}: {reason}" for id, reason in done.skipped.items()]
    lines.append(f"Replayed {len(done.replayed)} run(s).")
    report(done, as_json, "\n".join(lines))
    return 1 if done.skipped else 0


def _replay_all(client: Client, ids: list[str], fresh: bool) -> Replays:
    done = Replays(matched=ids, replayed=[], skipped={})
    with progress() as bar:
        task = bar.add_task("Replaying", total=len(ids))
        for start in range(0, len(ids), _REPLAY_BATCH_SIZE):
            batch = ids[start : start + _REPLAY_BATCH_SIZE]
            replays = client.replay_many(run_ids=batch, fresh=fresh)
            done.replayed.extend(replays.replayed)
            done.skipped.update(replays.skipped)
            bar.update(task, completed=start + len(batch))
    return done


def terminate(run_id: str, /, *, as_json: Json = False) -> None:
    """End an unfinished run. A handler that is running is stopped."""
    with Client() as client:
        result = client.terminate(run_id)
    report(result, as_json, f"{run_id} is {result.status}.")


def pull(
    run_id: str, /, *, output: Path | None = None, attempt: int | None = None, as_json: Json = False
) -> None:
    """Save a run's event, iparams and recorded calls as one file, with stand-ins for secrets.

    Parameters
    ----------
    output
        The file to write. By default, RUN_ID.json.
    attempt
        By default, the last.
    """
    with Client() as client:
        fixture = client.fixture(run_id, attempt=attempt)
    path = output or Path(f"{fixture.run_id}.json")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(dumps(fixture, indent=2) + b"\n")
    except OSError as error:
        raise InvalidInput(f"{path} cannot be written: {error.strerror}.") from None
    if fixture.recording in RECORDING_GAPS:
        warn(RECORDING_GAPS[fixture.recording])
    summary = {
        "path": str(path),
        "run_id": run_id,
        "recording": fixture.recording,
        "calls": len(fixture.calls),
    }
    report(
        summary, as_json, f"Saved {path}. Reproduce it with: hookrunner run PATH --fixture {path}"
    )
