"""The job that every contender does: sum the ten line items of a made-up 3 KB billing event."""

import inspect
import json
from functools import cache
from typing import Any

TYPE = "invoice_generated"
_VARIANTS = 100


def total(event: dict) -> dict:
    invoice = event["content"]["invoice"]
    amounts = (item["quantity"] * item["unit_amount"] for item in invoice["line_items"])
    return {"invoice": invoice["id"], "total": sum(amounts)}


HANDLER = f"{inspect.getsource(total)}\n\ndef handler(payload):\n    return total(payload.event)\n"


def event(number: int, items: int = 10) -> dict[str, Any]:
    variant = number % _VARIANTS
    lines = [
        {
            "id": f"li_{variant:04}_{line:04}",
            "description": f"Metered use of the reporting service, tier {line}",
            "entity_type": "plan_item_price",
            "quantity": 1 + line,
            "unit_amount": 1000 + 7 * variant + line,
            "date_from": 1767225600,
            "date_to": 1769904000,
            "tax_rate": 0.19,
            "is_taxed": True,
            "discounts": [],
        }
        for line in range(items)
    ]
    address = {"line1": "1 Example Street", "city": "Berlin", "zip": "10115", "country": "DE"}
    customer = {"id": f"cus_{variant:04}", "email": "billing@example.com", "address": address}
    invoice = {"id": f"inv_{variant:04}", "status": "paid", "currency": "EUR", "line_items": lines}
    return {
        "event_type": TYPE,
        "api_version": "v2",
        "occurred_at": 1769904000,
        "content": {"invoice": invoice, "customer": customer},
    }


@cache
def _body(variant: int, items: int) -> bytes:
    return json.dumps(event(variant, items)).encode()


def body(number: int, items: int = 10) -> bytes:
    return _body(number % _VARIANTS, items)


def answers(count: int, items: int = 10) -> list[Any]:
    """What the first `count` events should give."""
    variants = [total(event(number, items)) for number in range(_VARIANTS)]
    return [variants[number % _VARIANTS] for number in range(count)]
