"""Sums the runs of a span of time, for charts."""

import asyncio
from datetime import UTC, datetime
from typing import Any

from runner.model.times import just_after
from runner.model.views import FailureGroup, Overview, Point
from runner.operations.access import Actor
from runner.operations.parts import Operation
from runner.store.index.search import Row

CAUSES_SHOWN = 20
MAX_CAUSES = 1000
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


def _group(row: Row) -> FailureGroup:
    return FailureGroup(**dict(row), ended_until=just_after(row["latest"]))


def _left_out(groups: list[Row]) -> int:
    return groups[0]["causes"] - len(groups) if groups else 0


class Overviews(Operation):
    async def get(
        self, actor: Actor, seconds: float = 3600, causes: int = CAUSES_SHOWN
    ) -> Overview:
        await self._search.index.catch_up()
        step_minutes = max(1, round(seconds / 60 / _POINTS))
        # Steps start at multiples of their length, and the last one holds the present minute.
        this_minute = int(self._clock.now() // 60)
        last_step = this_minute // step_minutes
        first_minute = (last_step - _POINTS + 1) * step_minutes
        start = datetime.fromtimestamp(first_minute * 60, UTC)
        rows, unfinished, failures, retrying = await asyncio.gather(
            self._search.minutes(actor.scope, first_minute, step_minutes),
            self._search.unfinished(actor.scope, "status"),
            self._search.causes(
                actor.scope, causes, status="failed", ended_since=start, not_replayed=True
            ),
            self._search.causes(actor.scope, causes, status="retrying"),
        )
        figures_by_step = {row["step"]: _point(row) for row in rows}
        points = []
        for step in range(_POINTS):
            minute = first_minute + step * step_minutes
            time = datetime.fromtimestamp(minute * 60, UTC)
            points.append(Point(time=time, **figures_by_step.get(step, {})))
        return Overview(
            step_seconds=step_minutes * 60,
            points=points,
            unfinished={row["status"]: row["count"] for row in unfinished},
            failures=[_group(row) for row in failures],
            more_failures=_left_out(failures),
            retrying=[_group(row) for row in retrying],
            more_retrying=_left_out(retrying),
            rebuilding=self._search.index.rebuilding,
        )
