"""Sets budgets, attaches them to tenants, and spends from them."""

from runner.errors import InvalidInput
from runner.model.base import Page
from runner.model.catalog import Attachment
from runner.model.governance import Budget
from runner.model.names import digest
from runner.model.requests import PutBudget, Spend
from runner.operations.access import Actor
from runner.operations.paging import page_of
from runner.operations.parts import Operation
from runner.runtime.governance.budgets import missing_budget

_MAX_ID_LENGTH = 256


class Budgets(Operation):
    def _sees(self, actor: Actor, budget: Budget) -> bool:
        return actor.scope.covers(budget.tenant, budget.app)

    async def page(self, actor: Actor, limit: int = 100, cursor: str | None = None) -> Page[Budget]:
        actor.require("read a tenant's set-up")
        found = (each for each in await self._governor.budgets.all() if self._sees(actor, each))
        return page_of(found, lambda each: each.id, limit, cursor)

    async def get(self, actor: Actor, id: str) -> Budget:
        actor.require("read a tenant's set-up")
        budget = await self._governor.budgets.find(id)
        if budget is None or not self._sees(actor, budget):
            raise missing_budget(id)
        return budget

    async def put(self, actor: Actor, id: str, request: PutBudget) -> Budget:
        """Creates or changes a budget. What the request leaves out stays as it was."""
        actor.require("operate")
        if not 0 < len(id) <= _MAX_ID_LENGTH:
            raise InvalidInput(f"A budget's ID has 1 to {_MAX_ID_LENGTH} characters.")
        old = await self._governor.budgets.find(id)
        fields = old.model_dump(include={"tenant", "app", "period"}) if old else {}
        fields |= request.model_dump(exclude_unset=True)
        if fields.get("app") and not fields.get("tenant"):
            raise InvalidInput("tenant: give it with `app`, to name the installation.")
        budget = await self._governor.budgets.set(id, **fields)
        if old is not None and old.tenant is not None and old.tenant != budget.tenant:
            await self._catalog.attachments.delete(old.tenant, digest(id))
            await self._audit(actor, "detach_budget", old.tenant, old.app, id=id)
        if budget.tenant is not None:
            await self._catalog.attachments.put(
                budget.tenant, digest(id), Attachment(budget=id, app=budget.app)
            )
            await self._audit(
                actor, "put_budget", budget.tenant, budget.app, id=id, limit=str(budget.limit)
            )
        return budget

    async def spend(self, actor: Actor, id: str, request: Spend) -> Budget:
        actor.require("operate")
        return await self._governor.budgets.spend(
            id, request.amount, enforce=request.enforce, key=request.key
        )

    async def delete(self, actor: Actor, id: str) -> None:
        actor.require("operate")
        budget = await self._governor.budgets.get(id)
        if budget.tenant is not None:
            await self._catalog.attachments.delete(budget.tenant, digest(id))
            await self._audit(actor, "delete_budget", budget.tenant, budget.app, id=id)
        await self._governor.budgets.delete(id)
