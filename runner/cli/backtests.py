"""Waits for a backtest, and shows its report."""

import time

from runner.cli.output import progress, say
from runner.client import Client
from runner.model.fixtures import Backtest, Finding

_EXAMPLES, _FAILURES = 5, 50
_COLOURS = {"newly_failing": "red", "fixed": "green", "unchanged": "green"}


def run_backtest(client: Client, files: dict[str, str], runs: int) -> Backtest:
    tested = client.start_backtest(files, runs)
    with progress() as bar:
        task = bar.add_task("Backtesting", total=tested.total)
        while tested.status == "running":
            time.sleep(0.2)
            tested = client.backtest(tested.id)
            bar.update(task, completed=tested.done)
    return tested


def show_backtest(tested: Backtest, as_json: bool) -> None:
    """What is not known comes last, where it is read, and is said even beside JSON."""
    for verdict, count in tested.counts.items():
        if count and not as_json:
            colour = _COLOURS.get(verdict, "yellow")
            say((f"{verdict.replace('_', ' ')}: {count}", f"bold {colour}"))
            for finding in tested.findings:
                if finding.verdict == verdict:
                    _show_finding(finding)
    if tested.error is not None:
        say((tested.error, "red"), errors=as_json)
    elif not tested.total:
        warning = f"{tested.app} has no runs to backtest, so nothing is known of this version."
        say((warning, "yellow"), errors=as_json)
    elif unjudged := tested.counts.get("cannot_tell"):
        warning = f"{unjudged} of {tested.total} runs could not be judged: they are not passes."
        say((warning, "bold yellow"), errors=as_json)


def _show_finding(finding: Finding) -> None:
    say(f"  {finding.count} × {finding.summary}")
    shown = finding.runs[: _FAILURES if finding.verdict == "newly_failing" else _EXAMPLES]
    for run in shown:
        say((f"      {run.correlation_id}  {run.event_type}", "dim"))
    if finding.count > len(shown):
        say((f"      and {finding.count - len(shown)} more", "dim"))
    for line in (finding.diff or "").splitlines():
        say((f"    {line}", {"+": "green", "-": "red"}.get(line[:1], "dim")))
