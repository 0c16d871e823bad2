"""Prints figures as they come: the median of the rounds, then the least and the most of them."""

import json
import math
import platform
import re
import shutil
import statistics
import subprocess
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from runner.settings import Settings, cores
from runner.store.nats.binary import find_or_fetch


@dataclass(frozen=True)
class Plan:
    scale: float
    rounds: int

    def size(self, full: int, least: int = 1) -> int:
        return max(least, round(full * self.scale))


def percentile(samples: Sequence[float], rank: int) -> float:
    """By nearest rank, so it is always a sample."""
    return sorted(samples)[math.ceil(len(samples) * rank / 100) - 1]


def ratios(these: Sequence[float], those: Sequence[float]) -> list[float]:
    """Round by round, so that a slow spell of the machine touches both sides."""
    return [this / that for this, that in zip(these, those, strict=True)]


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _version_of(program: str | Path | None) -> str:
    if program is None:
        return "absent"
    said = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=30).stdout
    return found[0] if (found := re.search(r"\d+\.\d+\.\d+", said)) else "unknown"


def _fact(file: str, name: str) -> str:
    found = re.search(rf"^{name}\s*: *(.+)$", Path(file).read_text(), re.MULTILINE)
    return found[1] if found else ""


def machine() -> dict[str, str]:
    model = _fact("/proc/cpuinfo", "model name") or platform.machine()
    facts = {
        "CPU": f"{cores()} cores of {model}",
        "Memory": f"{int(_fact('/proc/meminfo', 'MemTotal').split()[0]) / 2**20:.1f} GiB",
        "Linux": platform.release(),
        "Python": platform.python_version(),
        "nats-server": _version_of(find_or_fetch(Settings())),
        "redis-server": _version_of(shutil.which("redis-server")),
    }
    for package in ("hookrunner", "celery", "dramatiq", "rq"):
        try:
            facts[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            facts[package] = "absent"
    return facts


class Report:
    def __init__(self, plan: Plan, file: Path | None) -> None:
        self.part = ""
        self._file = file
        self._facts = machine() | {name: f"{value:g}" for name, value in asdict(plan).items()}
        self._figures: list[dict[str, Any]] = []

    def begin(self) -> None:
        for name, value in self._facts.items():
            print(f"- {name}: {value}")
        print("\n| Part | Figure | Median (min to max) | Target |\n|---|---|---|---|", flush=True)

    def figure(
        self,
        name: str,
        values: Sequence[float],
        unit: str = "",
        *,
        under: float | None = None,
        at_least: float | None = None,
    ) -> None:
        median = statistics.median(values)
        shown, target, met = f"{_number(median)} {unit}".strip(), "", None
        if len(values) > 1:
            shown += f" ({_number(min(values))} to {_number(max(values))})"
        if under is not None:
            target, met = f"under {under:g} {unit}", median < under
        if at_least is not None:
            target, met = f"at least {at_least:g} {unit}", median >= at_least
        verdict = target and f"{target.strip()}: {'met' if met else '**missed**'}"
        record = {"median": median, "values": list(values), "unit": unit}
        self._row(name, shown, verdict, record | {"target": target.strip() or None, "met": met})

    def spread(
        self,
        name: str,
        rounds: Sequence[Sequence[float]],
        *,
        p50_under: float | None = None,
        p99_under: float | None = None,
    ) -> None:
        """The p50 and the p99 of each round's milliseconds."""
        for rank, under in ((50, p50_under), (99, p99_under)):
            self.figure(
                f"{name}, p{rank}", [percentile(x, rank) for x in rounds], "ms", under=under
            )

    def note(self, name: str, text: str) -> None:
        self._row(name, text, "", {"note": text})

    def _row(self, name: str, shown: str, verdict: str, record: dict[str, Any]) -> None:
        print(f"| {self.part} | {name} | {shown} | {verdict} |", flush=True)
        self._figures.append({"part": self.part, "name": name, **record})
        if self._file is not None:  # after every row, so that an interrupted run keeps its figures
            whole = {"run": self._facts, "figures": self._figures}
            self._file.write_text(json.dumps(whole, indent=2) + "\n")
