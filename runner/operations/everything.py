"""All the operations, as the API and the console are given them."""

from runner.errors import InvalidInput
from runner.ingress.intake import Intake
from runner.model.events import PLATFORM, TENANT_SOURCE, Event
from runner.model.names import check_tenant
from runner.model.views import Accepted
from runner.operations.access import Actor, authenticate
from runner.operations.apps import Apps
from runner.operations.backtests import Backtests
from runner.operations.executions import Executions
from runner.operations.governance import Governance
from runner.operations.history import History
from runner.operations.installations import Installations
from runner.operations.parts import Parts
from runner.operations.runs import Runs
from runner.operations.sandboxes import Sandboxes
from runner.operations.sources import Sources
from runner.operations.tenants import Tenants
from runner.operations.tokens import Tokens


class Operations:
    """Each method takes the actor first, and checks its access itself."""

    def __init__(self, parts: Parts) -> None:
        self._catalog = parts.store.catalog
        self.settings = parts.settings
        self.intake = Intake(parts.store, parts.search.index, parts.settings)
        self.installations = Installations(parts)
        self.apps = Apps(parts, self.installations)
        self.sources = Sources(parts)
        self.tokens = Tokens(parts)
        self.history = History(parts)
        self.runs = Runs(parts, self.history, self.intake)
        self.governance = Governance(parts, self.apps)
        self.backtests = Backtests(parts, self.apps, self.installations, self.history)
        self.tenants = Tenants(parts, self.backtests)
        self.sandboxes = Sandboxes(parts)
        self.executions = Executions(parts, self.sandboxes, self.history)

    async def authenticate(self, token: str | None) -> Actor:
        return await authenticate(self._catalog, token)

    async def send(
        self, actor: Actor, tenant: str, type: str, body: bytes, headers: dict[str, str]
    ) -> Accepted:
        actor.require("send", tenant=tenant)
        if not type:
            raise InvalidInput("The event has no type. Put it in the path, after /events/.")
        event = Event(
            tenant=check_tenant(tenant),
            type=type,
            source=PLATFORM if actor.role == "operator" else TENANT_SOURCE,
            id=headers.get("idempotency-key", ""),
            correlation_id=headers.get("x-correlation-id", ""),
            body=body,
            content_type=headers.get("content-type", ""),
            headers=headers,
        )
        return await self.intake.accept(event)
