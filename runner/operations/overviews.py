"""Sums the runs of a span of time, for charts."""

import asyncio
from datetime import UTC, datetime
from typing import Any

from runner.model.views import FailureGroup, Overview, Point
from runner.operations.access import Actor
from runner.operations.parts import Operation
from runner.store.index.search import Row

_POINTS = 60


def _point(row: Row) -> dict[str, Any]:
    point = {name: row[name] for name in ("completed", "failed", "attempts", "backlog")}
    if attempts := row["attempts"]:
        point |= {
            "mean_duration_ms": round(row["duration"] / attempts, 2),
            "max_duration_ms": row["slowest"],
            "mean_wait_ms": round(row["wait"] / attempts, 2),
        }
    return point


class Overviews(Operation):
    async def get(self, actor: Actor, seconds: float = 3600) -> Overview:
        await self._search.index.catch_up()
        step = max(1, round(seconds / 60 / _POINTS))
        first = (int(self._clock.now() // 60) // step - _POINTS + 1) * step
        rows, unfinished, failures = await asyncio.gather(
            self._search.minutes(actor.scope, first, step),
            self._search.unfinished(actor.scope, "status"),
            self._search.failures(actor.scope, first * 60),
        )
        steps = {row["step"]: _point(row) for row in rows}
        times = (datetime.fromtimestamp((first + at * step) * 60, UTC) for at in range(_POINTS))
        return Overview(
            step_seconds=step * 60,
            points=[Point(time=when, **steps.get(at, {})) for at, when in enumerate(times)],
            unfinished={row["status"]: row["count"] for row in unfinished},
            failures=[FailureGroup(**row) for row in map(dict, failures)],
            rebuilding=self._search.index.rebuilding,
        )
