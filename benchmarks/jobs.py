"""The jobs that are measured. Each is one module, which every contender runs unchanged.

Its `work` takes a billing event, and gives what `billing.total` does.
"""

import inspect
from dataclasses import dataclass

from benchmarks import billing

_HANDLER = "\n\ndef handler(payload):\n    return work(payload.event)\n"
_LOOPBACK = '[[network]]\nhost = "127.0.0.1"\n'
_TOTAL = inspect.getsource(billing.total)
_TYPICAL = """
import httpx
from pydantic import BaseModel


class Item(BaseModel):
    quantity: int
    unit_amount: int


class Invoice(BaseModel):
    id: str
    line_items: list[Item]


client = httpx.Client(base_url="VENDOR_URL", timeout=30)


def work(event):
    invoice = Invoice.model_validate(event["content"]["invoice"])
    total = sum(item.quantity * item.unit_amount for item in invoice.line_items)
    reply = client.post("/totals", json={"invoice": invoice.id, "total": total})
    reply.raise_for_status()
    return reply.json()
"""
_WITH_AN_SDK = f"""
import json

import boto3

s3 = boto3.client(
    "s3",
    endpoint_url="VENDOR_URL",
    region_name="us-east-1",
    aws_access_key_id="dummy",
    aws_secret_access_key="dummy",
)

{_TOTAL}

def work(event):
    summary = total(event)
    s3.put_object(Bucket="invoices", Key=summary["invoice"], Body=json.dumps(summary).encode())
    return summary
"""


@dataclass(frozen=True)
class Job:
    name: str
    source: str
    manifest: str
    events: int
    """In one round."""

    @property
    def calls_vendor(self) -> bool:
        return "VENDOR_URL" in self.source

    def module(self, vendor_url: str) -> str:
        return self.source.replace("VENDOR_URL", vendor_url) + _HANDLER


PLAIN = Job("Plain", f"{_TOTAL}\n\nwork = total\n", "", 8000)
TYPICAL = Job("Typical", _TYPICAL, _LOOPBACK, 10_000)
WITH_AN_SDK = Job("With boto3", _WITH_AN_SDK, f'dependencies = ["boto3"]\n{_LOOPBACK}', 3000)
