"""A failed payment schedules a reminder, as an event to this same app. Paying calls it off."""

import logging
from datetime import timedelta
from typing import Any

import requests

from runner.sdk import Payload, emit, state, step, tools

log = logging.getLogger(__name__)

REMEMBERED = timedelta(days=90)


def schedule(payload: Payload) -> dict[str, Any]:
    invoice = payload.event["invoice"]
    # In a step, so that a retry of this run does not count the failure again.
    failures = step("count", lambda: state.increment(f"failures/{invoice['id']}", ttl=REMEMBERED))
    if failures > payload.iparams["reminders"]:
        log.warning("No more reminders", extra={"invoice": invoice["id"], "failures": failures})
        return {"failures": failures, "scheduled": False}
    wait = timedelta(hours=payload.iparams["wait_hours"])
    emit("reminder_due", {"invoice": invoice, "number": failures}, delay=wait)
    return {"failures": failures, "scheduled": True}


def settle(payload: Payload) -> dict[str, Any]:
    invoice = payload.event["invoice"]
    state.set(f"paid/{invoice['id']}", True, ttl=REMEMBERED)
    return {"settled": invoice["id"]}


def remind(payload: Payload) -> dict[str, Any]:
    invoice, number, iparams = payload.event["invoice"], payload.event["number"], payload.iparams
    if state.get(f"paid/{invoice['id']}"):
        return {"mailed": None}
    customer = tools.get_customer(id=invoice["customer_id"])
    heading = "Last reminder" if number >= iparams["reminders"] else "Reminder"
    requests.post(
        iparams["mail_url"],
        json={"to": customer["email"], "subject": f"{heading}: invoice {invoice['id']} is unpaid"},
        headers={
            "Authorization": f"Bearer {iparams['mail_key']}",
            "Idempotency-Key": payload.meta.event_id,
        },
        timeout=10,
    ).raise_for_status()
    log.info("Reminder sent", extra={"invoice": invoice["id"], "number": number})
    return {"mailed": customer["email"]}
