"""Breaks real processes under load, and checks that no event is lost, doubled or reordered.

    python -m benchmarks.faults [CASE...]

It starts its servers as the tests do, so it needs the `test` extra. `chaos` mounts small file
systems, so it needs root.
"""

from benchmarks.faults.crashes import cluster_run, outage_run, restart_run

__all__ = ["cluster_run", "outage_run", "restart_run"]
