"""This build's throughput beside another's: `python -m benchmarks.turns OTHER_CHECKOUT`.

The builds take turns, and swap their order each round, since a shared machine's speed drifts. Each
drains a backlog by its own checkout's `peers` benchmark, with this environment's packages.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

_HERE = Path(__file__).resolve().parent.parent
_DRAIN = (
    "import sys, uvloop; from benchmarks.peers import drain_hookrunner; "
    "print(uvloop.run(drain_hookrunner(int(sys.argv[1])))[0])"
)


def rate_of(checkout: Path, events: int) -> float:
    output = subprocess.check_output(
        [sys.executable, "-c", _DRAIN, str(events)],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout)},
        text=True,
    )
    return float(output.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.turns", description=__doc__)
    parser.add_argument("other", type=Path, help="a checkout of the other build")
    parser.add_argument("--rounds", type=int, default=9, metavar="N", help="9 by default")
    parser.add_argument("--events", type=int, default=8000, metavar="N", help="8000 by default")
    options = parser.parse_args()
    other = options.other.resolve()
    if other == _HERE or not (other / "benchmarks" / "peers.py").exists():
        parser.error(f"{other} is not another checkout of Hookrunner")
    ratios = []
    for number in range(options.rounds):
        order = (other, _HERE) if number % 2 else (_HERE, other)
        rates = {checkout: rate_of(checkout, options.events) for checkout in order}
        ratios.append(rates[_HERE] / rates[other])
        print(f"this {rates[_HERE]:.0f}/s, the other {rates[other]:.0f}/s", flush=True)
    print(f"{statistics.median(ratios):.3f} times ({min(ratios):.3f} to {max(ratios):.3f})")


if __name__ == "__main__":
    main()
