"""The platform's side, as a FastStream app: it publishes events, and follows results and logs.

Start `hookrunner serve`, deploy an app, and install it for the tenant `acme`. Then run
`python handlers/platform_app.py .hookrunner/connection.json`.
"""

import asyncio
import json
import sys
from pathlib import Path

from faststream import AckPolicy, FastStream
from faststream.nats import JStream, NatsBroker, PullSub
from pydantic import BaseModel

from runner.client import Logs, Result

# Hookrunner makes its streams, and the platform's credentials could not.
RESULTS = JStream("HOOKRUNNER_RESULTS", declare=False)
LOGS = JStream("HOOKRUNNER_LOGS", declare=False)


class Invoice(BaseModel):
    id: str
    customer: str
    total: int
    currency: str


class InvoicePaid(BaseModel):
    invoice: Invoice


async def publish_paid(publisher: NatsBroker, tenant: str, invoice: Invoice) -> None:
    """Returns once the event is stored. Its ID makes a repeat safe."""
    await publisher.publish(
        InvoicePaid(invoice=invoice),
        f"hooks.events.{tenant}.invoice_paid",
        stream="HOOKRUNNER_EVENTS",
        correlation_id=f"paid-{invoice.id}",
        headers={"Nats-Msg-Id": f"{tenant}/paid-{invoice.id}"},
    )


def build(connection: dict[str, str]) -> FastStream:
    """The platform has two users: one may only publish events, and one may only read."""
    publisher = NatsBroker(connection["nats_publisher_url"], logger=None)
    reader = NatsBroker(connection["nats_reader_url"], logger=None)
    app = FastStream(publisher, reader, logger=None)
    # A durable consumer goes on where it stopped, and a message comes again if its handler raises.
    durable = {"pull_sub": PullSub(), "ack_policy": AckPolicy.NACK_ON_ERROR, "no_reply": True}

    @reader.subscriber("hooks.results.>", stream=RESULTS, durable="platform", **durable)
    async def on_result(run: Result) -> None:
        ending = run.error or run.result
        print(f"{run.correlation_id!r}: {run.app} {run.status}: {ending!r}", flush=True)

    @reader.subscriber("hooks.logs.>", stream=LOGS, durable="platform", **durable)
    async def on_logs(logs: Logs) -> None:
        for entry in logs.entries:  # with !r, since this is a stranger's text
            print(f"{logs.correlation_id!r}: {logs.app} logged {entry.message!r}", flush=True)

    @app.after_startup
    async def publish_an_invoice() -> None:
        invoice = Invoice(id="inv_1001", customer="Acme Ltd", total=4900, currency="EUR")
        await publish_paid(publisher, "acme", invoice)

    return app


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    asyncio.run(build(json.loads(Path(sys.argv[1]).read_text())).run())
