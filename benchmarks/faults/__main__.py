"""Breaks real processes under load, and checks that no event is lost, doubled or reordered."""

import argparse
import asyncio
import inspect
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from benchmarks.faults.backup import backup_run
from benchmarks.faults.chaos import chaos_run
from benchmarks.faults.crashes import cluster_run, outage_run, restart_run
from benchmarks.faults.large import large_run
from benchmarks.faults.partition import partition_run
from benchmarks.faults.report import Report
from benchmarks.faults.slots import slots_run
from benchmarks.faults.upgrade import upgrade_run

Case = Callable[..., Coroutine[Any, Any, Report]]
CASES: dict[str, Case] = {
    "cluster": cluster_run,
    "restart": restart_run,
    "outage": outage_run,
    "chaos": chaos_run,
    "partition": partition_run,
    "upgrade": upgrade_run,
    "large": large_run,
    "slots": slots_run,
    "backup": backup_run,
}


def _run(case: Case, folder: Path, options: dict[str, int | None]) -> Report:
    """A case is given those of the options that it takes. One that breaks off has failed."""
    taken = inspect.signature(case).parameters
    given = {name: value for name, value in options.items() if name in taken and value is not None}
    try:
        return asyncio.run(case(folder, **given))
    except Exception as error:
        traceback.print_exc()
        return Report(problems=[f"It broke off: {error!r}"])


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="|".join(CASES), help="by default, all")
    parser.add_argument("--events", type=int, help="by default 10,000; chaos 100,000; backup 3,000")
    parser.add_argument("--seed", type=int, help="for chaos and upgrade; by default 1")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the logs")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case named {min(unknown)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so as to clean up
    options = {"events": arguments.events, "seed": arguments.seed}
    has_failed = False
    for name in arguments.cases or CASES:
        began = time.monotonic()
        with tempfile.TemporaryDirectory() as scratch:
            folder = (arguments.keep or Path(scratch)).resolve() / name
            report = _run(CASES[name], folder, options)
        verdict = "FAILED" if report.problems else "passed"
        print(f"{name}: {verdict} in {time.monotonic() - began:.0f}s")
        for line in report.lines():
            print(f"  {line}", flush=True)
        has_failed = has_failed or bool(report.problems)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
