"""Commands that start runs again: `replay` and `retry`."""

from pathlib import Path
from typing import Any

from runner.cli.options import Json, OnlyApp, OnlyTenant, When, moment
from runner.cli.output import progress, report, warn
from runner.client import Client
from runner.devtools.local.files import read_bytes
from runner.errors import InvalidInput, NotFound
from runner.model.documents import read_text
from runner.model.views import Replays

_REPLAY_BATCH_SIZE = 100


def replay(
    run_id: str | None = None,
    /,
    *,
    tenant: OnlyTenant = None,
    app: OnlyApp = None,
    version: int | None = None,
    status: str | None = None,
    cause: str | None = None,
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
    cause
        As the overview gives it.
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
        "cause": cause,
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
            earlier = client.run(run_id).replayed_as
            new = client.replay(run_id, fresh=fresh, event=body)
            report(
                new,
                as_json,
                f"Replaying as {new.run_id}. Follow it with: hookrunner trace {new.run_id}",
            )
            if earlier:
                warn(f"It had been replayed before, as {earlier[-1]}.")
            return 0
        run_ids = [run_id] if run_id else None
        found = client.replay_many(dry_run=True, again=again, run_ids=run_ids, **filters)
        if run_id in found.skipped:
            raise NotFound(f"There is no run {run_id!r}. It may be past retention.")
        if dry_run or not found.matched:
            lines = [*found.matched, f"{len(found.matched)} run(s) would be replayed."]
            report(found, as_json, "\n".join(lines))
            return 0
        done = _replay_all(client, found.matched, fresh, again)
    lines = [f"Skipped {id}: {reason}" for id, reason in done.skipped.items()]
    if done.already_replayed:
        lines.append(f"{len(done.already_replayed)} run(s) were replayed by another request.")
    lines.append(f"Replayed {len(done.replayed)} run(s).")
    report(done, as_json, "\n".join(lines))
    return 1 if done.skipped else 0


def _replay_all(client: Client, ids: list[str], fresh: bool, again: bool) -> Replays:
    done = Replays(matched=ids, replayed=[], skipped={}, already_replayed=[])
    with progress() as bar:
        task = bar.add_task("Replaying", total=len(ids))
        for start in range(0, len(ids), _REPLAY_BATCH_SIZE):
            batch = ids[start : start + _REPLAY_BATCH_SIZE]
            replays = client.replay_many(run_ids=batch, fresh=fresh, once=not again)
            done.replayed.extend(replays.replayed)
            done.skipped.update(replays.skipped)
            done.already_replayed.extend(replays.already_replayed)
            bar.update(task, completed=start + len(batch))
    return done


def retry(
    run_id: str | None = None,
    /,
    *,
    tenant: OnlyTenant = None,
    app: OnlyApp = None,
    cause: str | None = None,
    dry_run: bool = False,
    as_json: Json = False,
) -> int:
    """Start now the next attempt of one run that waits to retry, or of all that fit a filter.

    Parameters
    ----------
    cause
        As the overview gives it.
    dry_run
        Only list the runs.
    """
    if (run_id is not None) == any((tenant, app, cause)):
        raise InvalidInput("Give a run's ID, or a filter such as --app.")
    with Client() as client:
        done = client.retry_now(
            run_ids=[run_id] if run_id else None,
            tenant=tenant,
            app=app,
            cause=cause,
            dry_run=dry_run,
        )
    if dry_run:
        lines = [*done.matched, f"{len(done.matched)} run(s) would be retried."]
        report(done, as_json, "\n".join(lines))
        return 0
    text = f"Retrying {len(done.retried)} run(s) now."
    if others := len(done.matched) - len(done.retried):
        text += f" {others} run(s) did not wait for a retry, or were due already."
    if done.stopped:
        text += f" {len(done.stopped)} of them wait until their installation goes on."
    report(done, as_json, text)
    return 1 if run_id and not done.retried else 0
