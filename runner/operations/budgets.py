"""Sets budgets, attaches them to tenants, and spends from them."""

from runner.errors import InvalidInput
from runner.model.base import Page
from runner.model.catalog import Attachment
from runner.model.documents import suggestion
from runner.model.governance import Budget
from runner.model.names import digest
from runner.model.requests import PutBudget, Spend
from runner.operations.access import Actor
from runner.operations.paging import page_of
from runner.operations.parts import Operation
from runner.runtime.governance.budgets import missing_budget

_MAX_ID_LENGTH = 256
_PRICES = ("price_per_run", "price_per_cpu_second", "price_per_http_call")
_RUNS_ARE_FREE = (
    "Runs add nothing to it, since every price is 0: only what is spent on purpose counts. "
    f"The operator can set {', '.join(_PRICES[:-1])} or {_PRICES[-1]}."
)


class Budgets(Operation):
    def _sees(self, actor: Actor, budget: Budget) -> bool:
        return actor.scope.covers(budget.tenant, budget.app)

    async def page(self, actor: Actor, limit: int = 100, cursor: str | None = None) -> Page[Budget]:
        actor.require("read a tenant's set-up")
        found = (each for each in await self._governor.budgets.all() if self._sees(actor, each))
        page = page_of(found, lambda each: each.id, limit, cursor)
        return Page(items=[self._with_warnings(each) for each in page.items], next=page.next)

    async def get(self, actor: Actor, id: str) -> Budget:
        actor.require("read a tenant's set-up")
        budget = await self._governor.budgets.find(id)
        if budget is None or not self._sees(actor, budget):
            raise missing_budget(id)
        return self._with_warnings(budget)

    def _with_warnings(self, budget: Budget, *first: str) -> Budget:
        """Says why the runs that a budget is attached to will not fill it."""
        warnings = list(first)
        if budget.tenant is not None:
            installed = self._catalog.installations.within(budget.tenant)
            if not installed or budget.app not in (None, *installed):
                what = f"has not installed {budget.app}" if budget.app else "has installed no app"
                warnings.append(f"It limits nothing yet, since {budget.tenant} {what}.")
            if not any(getattr(self._settings, price) for price in _PRICES):
                warnings.append(_RUNS_ARE_FREE)
        return budget.model_copy(update={"warnings": warnings})

    def _check_deployed(self, app: str) -> None:
        if self._catalog.app(app) is None:
            names = [each.name for each in self._catalog.apps.all() if not each.deleted]
            raise InvalidInput(f"app: there is no app {app!r}. {suggestion(app, names)}")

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
        if request.exists is False and request.app:
            self._check_deployed(request.app)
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
        if old is not None and old.tenant and (old.tenant, old.app) != (budget.tenant, budget.app):
            place = "/".join(filter(None, [old.tenant, old.app]))
            return self._with_warnings(budget, f"It has moved from {place}, with what was spent.")
        return self._with_warnings(budget)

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
