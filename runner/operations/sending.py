"""Takes an event from a caller with a token."""

from runner.errors import InvalidInput
from runner.ingress.intake import Intake
from runner.model.events import PLATFORM, TENANT_SOURCE, Event
from runner.model.names import check_tenant
from runner.model.queries import Query
from runner.model.views import Accepted
from runner.operations.access import Actor


def event_sent_by(
    actor: Actor, tenant: str, type: str, body: bytes, headers: dict[str, str], query: Query
) -> Event:
    if not type:
        raise InvalidInput("The event has no type. Put it at the end of the path.")
    return Event(
        tenant=check_tenant(tenant),
        type=type,
        source=TENANT_SOURCE if actor.role == "tenant" else PLATFORM,
        id=headers.get("idempotency-key", ""),
        correlation_id=headers.get("x-correlation-id", ""),
        body=body,
        content_type=headers.get("content-type", ""),
        headers=query.masked_in(headers, ()),
        query=query.without().as_dict(),
    )


class Sending:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake

    async def send(self, actor: Actor, event: Event) -> Accepted:
        actor.require("send", tenant=event.tenant)
        taken = await self._intake.accept(event)
        return taken.receipt
