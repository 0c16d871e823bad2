"""What an event does to the runs that are there already: it wakes some, and replaces others.

Both follow from the events' stored order and times alone, so a recovery that goes through the same
events again comes to the same end.
"""

from runner.model.events import Event
from runner.model.runs import PendingRun
from runner.store.backlog import Backlog


def woken_by(backlog: Backlog, event: Event) -> list[PendingRun]:
    """The runs that wait for such an event, each changed so that it will look for it."""
    woken = []
    for run in backlog.awaiting(event):
        wait = run.wait
        if wait is None or not wait.has_not_seen(event):
            continue
        # With a due time, the run is known to match no earlier event.
        after = event.seq - 1 if run.due is not None else min(wait.after, event.seq - 1)
        woken.append(run._replace(due=None, wait=wait._replace(after=after)))
    return woken


def debounced(
    backlog: Backlog, run: PendingRun, event: Event
) -> tuple[PendingRun, PendingRun | None]:
    """A new run as it joins its debounce group, and the run that it replaces, if any."""
    earlier = backlog.last_of_group(run) if run.group is not None else None
    if earlier is None or earlier.deadline is None or run.due is None:
        return run, None
    is_in_time = earlier.due is not None and event.stored_at < earlier.due
    if not is_in_time and earlier.yields_to != run.id:
        return run, None
    run = run._replace(due=min(run.due, earlier.deadline), deadline=earlier.deadline)
    return run, earlier._replace(due=None, yields_to=run.id)
