"""A month's usage: charts by day, sums by installation, and CSV by hour."""

from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

from fastapi import Response

from runner.errors import InvalidInput
from runner.model.usage import Usage, as_csv
from runner.web.console.charts import Series, chart
from runner.web.console.display import elapsed
from runner.web.console.section import Section
from runner.web.console.visit import Visit, download

section = Section("Usage", "/usage", "M2.5 13.5v-11M2.5 13.5h11M5 10.5l2.5-3 2 1.5 3.5-4.5")
_AMOUNTS = {"runs": "Runs", "attempts": "Attempts", "cpu_ms": "CPU", "http_calls": "HTTP calls"}
_MAX_ROWS = 200


def _days(visit: Visit) -> list[datetime]:
    """Of the month that was asked for, or else of this one."""
    text = visit.query("month") or f"{datetime.now(UTC):%Y-%m}"
    try:
        first = datetime.strptime(text, "%Y-%m").replace(tzinfo=UTC)
        days = [first + timedelta(days=number) for number in range(32)]
    except (ValueError, OverflowError):
        raise InvalidInput('month: write it like "2026-01".') from None
    return [day for day in days if day.month == first.month]


async def _usage(visit: Visit, days: list[datetime]) -> list[Usage]:
    whose = (visit.query("tenant"), visit.query("app"))
    return await visit.do.usage.all(visit.actor, *whose, days[0], days[-1] + timedelta(days=1))


@section.get("/usage")
async def show_usage(visit: Visit) -> Response:
    days = _days(visit)
    by_day = defaultdict[int, Counter[str]](Counter)
    by_installation = defaultdict[tuple[str, str], Counter[str]](Counter)
    for each in await _usage(visit, days):
        amounts = each.model_dump(include=set(_AMOUNTS))
        by_day[each.hour.day].update(amounts)
        by_installation[each.tenant, each.app].update(amounts)
    charts = [
        chart(
            title,
            "bars",
            days,
            [Series("By day", "busy", [by_day[day.day][name] for day in days])],
            elapsed if name == "cpu_ms" else "{:,.0f}".format,
        )
        for name, title in _AMOUNTS.items()
    ]
    rows = sorted(by_installation.items(), key=lambda row: -row[1]["cpu_ms"])
    month = f"{days[0]:%Y-%m}"
    return visit.show("usage", month=month, charts=charts, rows=rows[:_MAX_ROWS], count=len(rows))


@section.get("/usage.csv")
async def download_usage(visit: Visit) -> Response:
    days = _days(visit)
    return download(as_csv(await _usage(visit, days)).encode(), f"usage-{days[0]:%Y-%m}.csv")
