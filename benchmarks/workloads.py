"""Throughput with heavier handlers and events, each beside the plain billing job.

The workloads take turns on one running service. Each gets its events in one burst, after a first
event has warmed it, so storing and indexing the events are timed too. Results are checked.
"""

import json
from collections import defaultdict
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

from benchmarks import billing
from benchmarks.report import Plan, Report, ratios
from benchmarks.service import indexed, running
from tests.harness import SHARED

_PLAIN = "The billing event"
_TENFOLD_ITEMS = 111  # the rest of the event does not grow
_GITHUB = SHARED / "data" / "github"
_WITH_LIBRARIES = """
import httpx
import pydantic

class Item(pydantic.BaseModel):
    quantity: int
    unit_amount: int

class Invoice(pydantic.BaseModel):
    id: str
    line_items: list[Item]

def handler(payload):
    invoice = Invoice.model_validate(payload.event["content"]["invoice"])
    total = sum(item.quantity * item.unit_amount for item in invoice.line_items)
    request = httpx.Request("POST", "https://example.com/totals", json=total)  # never sent
    return {"invoice": invoice.id, "total": int(request.content)}
"""
_LISTING_KEYS = "def handler(payload):\n    return sorted(payload.event)\n"


@dataclass(frozen=True)
class Workload:
    app: str
    name: str
    code: str
    cases: list[tuple[str, bytes, Any]]
    """An event's type and body, and the result that it should have."""
    events: int


def _invoices(items: int = 10) -> list[tuple[str, bytes, Any]]:
    answers = enumerate(billing.answers(100, items))
    return [(billing.TYPE, billing.body(number, items), answer) for number, answer in answers]


def _workloads(report: Report) -> list[Workload]:
    large = _invoices(_TENFOLD_ITEMS)
    workloads = [
        Workload("plain", _PLAIN, billing.HANDLER, _invoices(), 3000),
        Workload("libraries", "With httpx and pydantic", _WITH_LIBRARIES, _invoices(), 1000),
        Workload("large", "Events of ten times the size", billing.HANDLER, large, 2000),
    ]
    bodies = [(file.parent.name, file.read_bytes()) for file in sorted(_GITHUB.glob("*/*.json"))]
    if not bodies:
        report.note(
            "GitHub's payloads", "skipped: the outside data ../shared/data/github is absent"
        )
        return workloads
    cases = [(type, body, sorted(json.loads(body))) for type, body in bodies]
    name = f"GitHub's {len(cases)} payloads"
    return [*workloads, Workload("github", name, _LISTING_KEYS, cases, 10 * len(cases))]


async def measure(plan: Plan, report: Report) -> None:
    workloads, rates = _workloads(report), defaultdict(list)
    async with running() as (server, traffic):
        for workload in workloads:
            server.setup(workload.app, workload.code)
            server.run(workload.app, workload.cases[0][1])
        for workload in workloads * plan.rounds:
            count = plan.size(workload.events, len(workload.cases))
            cases = list(islice(cycle(workload.cases), count))
            deliveries = ((workload.app, type, body) for type, body, _ in cases)
            await indexed(server)
            rates[workload.name].append(await traffic.burst(deliveries, [x for *_, x in cases]))
    for name, each in rates.items():
        report.figure(name, each, "events/s")
        if name != _PLAIN:
            report.figure(
                f"{name}, against the billing event", ratios(each, rates[_PLAIN]), "times"
            )
