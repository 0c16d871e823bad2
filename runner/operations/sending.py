"""Takes an event from a caller with a token."""

from runner.errors import InvalidInput
from runner.ingress.intake import Intake
from runner.model.events import PLATFORM, TENANT_SOURCE, Event
from runner.model.names import check_tenant
from runner.model.views import Accepted
from runner.operations.access import Actor


class Sending:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake

    async def send(
        self, actor: Actor, tenant: str, type: str, body: bytes, headers: dict[str, str]
    ) -> Accepted:
        actor.require("send", tenant=tenant)
        if not type:
            raise InvalidInput("The event has no type. Put it in the path, after /events/.")
        event = Event(
            tenant=check_tenant(tenant),
            type=type,
            source=TENANT_SOURCE if actor.role == "tenant" else PLATFORM,
            id=headers.get("idempotency-key", ""),
            correlation_id=headers.get("x-correlation-id", ""),
            body=body,
            content_type=headers.get("content-type", ""),
            headers=headers,
        )
        return await self._intake.accept(event)
