"""Runs the parts one after another, and prints each figure as a row of a Markdown table.

Needs Linux, the `test` and `benchmark` extras and, for `peers`, redis-server. A part that fails
does not stop the rest, but the exit code is then 1. A missed target is only reported.
"""

import argparse
import asyncio
import importlib
import signal
import sys
import time
import traceback
from pathlib import Path

import uvloop

from benchmarks.report import Plan, Report

# `bodies` is first, since a process that it starts inherits this one's peak of memory.
PARTS = (
    *("bodies", "peers", "release", "workloads", "latency", "invoking", "growth", "fairness"),
    *("workbench", "index", "timers", "soak"),
)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--scale", type=float, default=1, metavar="F", help="multiplies the sizes")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="3 by default")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}: choose from {', '.join(PARTS)}")
    if not (0 < options.scale <= 100 and options.rounds > 0):
        parser.error("--scale must be above 0 and at most 100, and --rounds at least 1")
    return options


async def measure(parts: list[str], plan: Plan, report: Report) -> bool:
    """Whether every part ran to its end."""
    task = asyncio.current_task()
    assert task is not None
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)  # so as to clean up
    fine = True
    for part in parts:
        report.part, began = part, time.monotonic()
        try:
            await importlib.import_module(f"benchmarks.{part}").measure(plan, report)
        except Exception as error:
            traceback.print_exc()
            report.note("Failed", f"{type(error).__name__}: {error}".splitlines()[0])
            fine = False
        print(f"{part} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return fine


if __name__ == "__main__":
    options = parse()
    plan = Plan(options.scale, options.rounds)
    report = Report(plan, options.json)
    report.begin()
    sys.exit(0 if uvloop.run(measure(options.parts or list(PARTS), plan, report)) else 1)
