"""Waits for a backtest, and shows its report."""

import time

from runner.cli.output import progress, say
from runner.client import Client
from runner.model.bundles import Upload
from runner.model.fixtures import Backtest, Finding

_POLL_SECONDS = 0.2
_MAX_RUNS_SHOWN = 5
_MAX_FAILING_RUNS_SHOWN = 50
_VERDICT_COLOURS = {"newly_failing": "red", "fixed": "green", "unchanged": "green"}
_DIFF_COLOURS = {"+": "green", "-": "red"}


def run_backtest(client: Client, files: Upload, runs: int) -> Backtest:
    tested = client.start_backtest(files, runs)
    with progress() as bar:
        task = bar.add_task("Backtesting", total=tested.total)
        while tested.status == "running":
            time.sleep(_POLL_SECONDS)
            tested = client.backtest(tested.id)
            bar.update(task, completed=tested.done)
    return tested


def show_backtest(tested: Backtest, as_json: bool) -> None:
    """Print the findings, then a warning if the backtest left something unknown.

    The warning comes last so that it is read. With --json it goes to standard error.
    """
    if not as_json:
        _show_verdicts(tested)
    if tested.error is not None:
        say((tested.error, "red"), errors=as_json)
    elif not tested.total:
        warning = f"{tested.app} has no runs to backtest, so nothing is known of this version."
        say((warning, "yellow"), errors=as_json)
    elif unjudged := tested.counts.get("cannot_tell"):
        warning = f"{unjudged} of {tested.total} runs could not be judged: they are not passes."
        say((warning, "bold yellow"), errors=as_json)


def _show_verdicts(tested: Backtest) -> None:
    for verdict, count in tested.counts.items():
        if not count:
            continue
        colour = _VERDICT_COLOURS.get(verdict, "yellow")
        say((f"{verdict.replace('_', ' ')}: {count}", f"bold {colour}"))
        for finding in tested.findings:
            if finding.verdict == verdict:
                _show_finding(finding)


def _show_finding(finding: Finding) -> None:
    say(f"  {finding.count} × {finding.summary}")
    limit = _MAX_FAILING_RUNS_SHOWN if finding.verdict == "newly_failing" else _MAX_RUNS_SHOWN
    shown = finding.runs[:limit]
    for run in shown:
        say((f"      {run.correlation_id}  {run.event_type}", "dim"))
    if finding.count > len(shown):
        say((f"      and {finding.count - len(shown)} more", "dim"))
    for line in (finding.diff or "").splitlines():
        say((f"    {line}", _DIFF_COLOURS.get(line[:1], "dim")))
