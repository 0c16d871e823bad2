"""Throughput, failures, latency and backlog, and the failures grouped by cause."""

from fastapi import Response

from runner.model.times import stamp
from runner.model.views import Point
from runner.operations.overviews import CAUSES_SHOWN, MAX_CAUSES
from runner.web.console.charts import Chart, Series, chart
from runner.web.console.display import elapsed
from runner.web.console.section import Section
from runner.web.console.visit import Visit

section = Section("Overview", "/", "M2 13.5h12M4 11V7.5M8 11V3M12 11V6")
RANGES = {"1h": 3600, "6h": 6 * 3600, "24h": 86400, "7d": 7 * 86400}


@section.get("/")
async def show_overview(visit: Visit) -> Response:
    chosen = visit.query("range") or ""
    if chosen not in RANGES:
        chosen = "1h"
    causes = MAX_CAUSES if visit.query("causes") == "all" else CAUSES_SHOWN
    overview = await visit.do.overviews.get(visit.actor, RANGES[chosen], causes)
    points = overview.points
    attempts = sum(point.attempts for point in points)
    total_duration = sum((point.mean_duration_ms or 0) * point.attempts for point in points)
    return visit.show(
        "overview",
        overview=overview,
        ranges=RANGES,
        chosen=chosen,
        since=stamp(points[0].time.timestamp()),
        charts=_charts(points),
        completed=sum(point.completed for point in points),
        failed=sum(point.failed for point in points),
        mean_duration=total_duration / attempts if attempts else None,
    )


def _charts(points: list[Point]) -> list[Chart]:
    def series(name: str, tone: str, field: str) -> Series:
        return Series(name, tone, [getattr(point, field) for point in points])

    times = [point.time for point in points]
    count = "{:,.0f}".format
    throughput = [series("Attempts", "faint", "attempts"), series("Completed", "busy", "completed")]
    latency = [
        series("Mean duration", "busy", "mean_duration_ms"),
        series("Mean wait", "warn", "mean_wait_ms"),
    ]
    return [
        chart("Throughput", "bars", times, throughput, count),
        chart("Failures", "bars", times, [series("Failed runs", "bad", "failed")], count),
        chart("Latency", "lines", times, latency, elapsed),
        chart("Backlog", "bars", times, [series("Waiting runs", "warn", "backlog")], count),
    ]
