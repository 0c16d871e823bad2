"""Each invoice has one run, which waits for its payment. The digest lists the overdue ones."""

from typing import Any

import requests

from runner.sdk import Payload, state, step, wait_for

OVERDUE = "overdue/"


def follow_up(payload: Payload) -> str:
    invoice = payload.event["invoice"]
    this_invoice = {"invoice.id": invoice["id"]}
    if wait_for("on time", "invoice_paid", this_invoice, timeout="3d") is not None:
        return "paid on time"

    # The handler starts again after each wait, so what must happen once is in a step.
    subject = f"Invoice {invoice['id']} is unpaid"
    step("remind", lambda: _mail(payload, invoice["email"], subject))
    step("list", lambda: state.set(OVERDUE + invoice["id"], invoice["amount"]))

    payment = wait_for("late", "invoice_paid", this_invoice, timeout="90d")
    state.delete(OVERDUE + invoice["id"])
    return "written off" if payment is None else "paid late"


def digest(payload: Payload) -> dict[str, Any]:
    overdue = [key.removeprefix(OVERDUE) for key in state.keys(OVERDUE)]
    if overdue:
        subject = f"Overdue invoices: {len(overdue)}"
        _mail(payload, payload.iparams["digest_to"], subject, "\n".join(overdue))
    return {"overdue": len(overdue)}


def _mail(payload: Payload, to: str, subject: str, text: str = "") -> None:
    requests.post(
        payload.iparams["mail_url"],
        json={"to": to, "subject": subject, "text": text},
        headers={"Idempotency-Key": payload.meta.event_id},
        timeout=10,
    ).raise_for_status()
