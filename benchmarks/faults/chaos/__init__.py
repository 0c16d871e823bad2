"""A seeded mix of faults under load, in two acts: on one machine, and then on a cluster.

The seed chooses their order, their victims and their timing. It cannot choose what is in flight.
"""

from pathlib import Path
from random import Random

from benchmarks.faults.chaos.cluster import cluster_act
from benchmarks.faults.chaos.machine import machine_act
from benchmarks.faults.report import Report

_SHARE_ON_THE_CLUSTER = 0.1


async def chaos_run(folder: Path, events: int = 100_000, seed: int = 1) -> Report:
    on_the_cluster = int(events * _SHARE_ON_THE_CLUSTER)
    report = Report({"seed": seed})
    machine = await machine_act(folder / "machine", events - on_the_cluster, Random(f"{seed}/1"))
    report.include("machine", machine)
    cluster = await cluster_act(folder / "cluster", on_the_cluster, Random(f"{seed}/2"))
    report.include("cluster", cluster)
    return report
