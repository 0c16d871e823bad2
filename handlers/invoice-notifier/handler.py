"""Books a paid invoice, then announces it. If the chat is down, the booking is not repeated."""

from decimal import Decimal
from typing import Any

import httpx

from runner.sdk import Fail, Payload, Retry, step, tools

WITHOUT_CENTS = {"CLP", "ISK", "JPY", "KRW", "VND"}


def post(url: str, body: dict[str, Any], headers: dict[str, str] | None = None) -> httpx.Response:
    response = httpx.post(url, json=body, headers=headers)
    if response.status_code == 429:
        wait = response.headers.get("Retry-After", "")
        raise Retry("The service is busy.", after=int(wait) if wait.isdigit() else None)
    if response.status_code in (401, 403):
        raise Fail(f"{response.url.host} refused the credentials. Update this app's settings.")
    return response.raise_for_status()


def handler(payload: Payload) -> dict[str, Any]:
    invoice, iparams = payload.event["invoice"], payload.iparams
    customer = tools.get_customer(id=invoice["customer_id"])
    currency = invoice["currency"].upper()
    amount = Decimal(invoice["total"]).scaleb(0 if currency in WITHOUT_CENTS else -2)

    def book() -> Any:
        payment = {"email": customer["email"], "amount": str(amount), "currency": currency}
        # A crash inside a step repeats it. The key lets the CRM see that it is the same payment.
        headers = {
            "Authorization": f"Bearer {iparams['crm_key']}",
            "Idempotency-Key": invoice["id"],
        }
        return post(f"{iparams['crm_url'].rstrip('/')}/payments", payment, headers).json()["id"]

    payment_id = step("book", book)
    text = f"{customer['name']} paid {amount:,} {currency}"
    post(iparams["chat_webhook"], {"text": text})
    print(f"Announced {invoice['id']}")
    return {"payment": payment_id, "text": text}
