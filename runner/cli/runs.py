"""Commands that start and end runs: `send`, `invoke`, `terminate` and `pull`."""

import time
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from runner.cli.options import Json, Tenant, duration
from runner.cli.output import report, say, show_ending, show_json, styled, warn
from runner.cli.trace import show_trace
from runner.client import Client
from runner.devtools.local.files import read_event
from runner.errors import InvalidInput, NotFound
from runner.model.fixtures import RECORDING_GAPS
from runner.model.runs import Result
from runner.model.text import dumps
from runner.model.views import Accepted, EventView, Trace

_POLL_SECONDS = 0.05


def _own_event(trace: Trace, accepted: Accepted) -> EventView:
    """The event that was sent, among the others that may share its correlation ID."""
    for event in reversed(trace.events):
        if event.event_id == accepted.event_id and event.replay_of is None:
            return event
    return trace.events[0]


def _wait_for_first_attempts(
    client: Client, tenant: str, accepted: Accepted, seconds: float
) -> tuple[Trace, list[Result]]:
    """Wait until each of the event's own runs has made an attempt. A retry may be hours away."""
    deadline = time.monotonic() + seconds
    while True:
        timed_out = time.monotonic() > deadline
        try:
            trace = client.trace(accepted.correlation_id, tenant=tenant, event_id=accepted.event_id)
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
        if accepted.duplicate and not as_json:
            warn("An event with this ID was already stored, so this is the trace of that one.")
        trace, runs = _wait_for_first_attempts(client, tenant, accepted, seconds)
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
