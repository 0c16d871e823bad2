"""The rules, approvals and budgets, as callers of the API reach them."""

from runner.errors import Conflict, InvalidInput, NotFound, Unavailable
from runner.governance.governor import Asker
from runner.model.base import Page
from runner.model.catalog import Attachment, Rules
from runner.model.documents import validated
from runner.model.governance import Approval, Budget
from runner.model.names import digest
from runner.model.policy import Decision, read_rules
from runner.model.requests import PolicyCheck, PutBudget, Spend
from runner.model.views import RulesView
from runner.operations.access import Actor
from runner.operations.apps import Apps
from runner.operations.parts import Operation, Parts, page_of
from runner.store.catalog import ALL


class Governance(Operation):
    def __init__(self, parts: Parts, apps: Apps) -> None:
        super().__init__(parts)
        self._apps, self._governor = apps, parts.governor

    def rules(self, actor: Actor) -> RulesView:
        actor.require("read the service's set-up")
        text = self._governor.rules_text
        return RulesView(text=text, rules=[rule.name for rule in read_rules(text)])

    async def load_rules(self, text: str, file: str) -> None:
        """Rules that do not parse are refused, and the old ones stay."""
        read_rules(text, file)
        if text != self._governor.rules_text:
            await self._catalog.rules.put(ALL, "current", Rules(text=text))

    async def put_rules(self, actor: Actor, text: str) -> RulesView:
        actor.require("operate")
        await self.load_rules(text, "the rules")
        await self._audit(actor, "put_rules", rules=len(read_rules(text)))
        return self.rules(actor)

    def _asker(self, actor: Actor, request: PolicyCheck) -> Asker:
        """The tenant and the app may also be given in the context."""
        names = {x: getattr(request, x) or request.context.get(x) for x in ("tenant", "app")}
        named = validated(PolicyCheck, {"action": request.action, **names}, "The context")
        actor.require("read", tenant=named.tenant, app=named.app)
        return Asker(actor.name, named.tenant or actor.scope.tenant, named.app)

    def check(self, actor: Actor, request: PolicyCheck) -> Decision:
        return self._governor.check(request.action, request.context, self._asker(actor, request))

    async def enforce(self, actor: Actor, request: PolicyCheck) -> Decision:
        actor.require("operate")
        return await self._governor.enforce(
            request.action, request.context, self._asker(actor, request)
        )

    async def approvals(
        self, actor: Actor, status: str | None = None, limit: int = 100, cursor: str | None = None
    ) -> Page[Approval]:
        every = await self._governor.approvals.all()
        found = (
            x for x in every if status in (None, x.status) and actor.scope.covers(x.tenant, x.app)
        )
        return page_of(
            found,
            lambda x: f"{x.created_at.timestamp():.3f}{x.id}",
            limit,
            cursor,
            newest_first=True,
        )

    async def approval(self, actor: Actor, id: str) -> Approval:
        approval = await self._governor.approvals.get(id)
        if approval is None or not actor.scope.covers(approval.tenant, approval.app):
            raise NotFound(f"There is no approval {id[:80]!r}.")
        return approval

    async def decide(self, actor: Actor, id: str, approved: bool, note: str = "") -> Approval:
        actor.require("operate")
        waiting = await self.approval(actor, id)
        version = self._catalog.versions.get(waiting.app or "", waiting.version)
        if approved and waiting.status == "pending" and waiting.version is not None:
            if version is None:
                raise Conflict("That version has been deleted. Deny this instead.")
            self._apps.misfits(version.app, version.declared, waiting.context["force"])
        approval = await self._governor.approvals.decide(id, approved, actor.name, note)
        await self._audit(
            actor,
            "approve" if approved else "deny",
            approval.tenant,
            approval.app,
            id=id,
            note=note,
            covers={approval.action: approval.context},
        )
        if approved and version is not None:
            version = version.model_copy(update={"approved": True})
            await self._catalog.versions.put(version.app, version.number, version)
            app = self._catalog.app(version.app)
            if app is not None and (app.live or 0) < version.number:  # never over a later deploy
                await self._apps.make_live(version, approval.context["force"])
        if approval.run_id is not None and approval.tenant is not None:
            try:
                await self._store.call_partition(
                    approval.tenant, {"do": "wake", "run_id": approval.run_id}
                )
            except Unavailable:
                pass  # the run looks for itself
        return approval

    def _sees(self, actor: Actor, budget: Budget) -> bool:
        return actor.scope.covers(budget.tenant, budget.app)

    async def budgets(
        self, actor: Actor, limit: int = 100, cursor: str | None = None
    ) -> Page[Budget]:
        actor.require("read a tenant's set-up")
        found = (each for each in await self._governor.budgets.all() if self._sees(actor, each))
        return page_of(found, lambda each: each.id, limit, cursor)

    async def budget(self, actor: Actor, id: str) -> Budget:
        actor.require("read a tenant's set-up")
        budget = await self._governor.budgets.find(id)
        if budget is None or not self._sees(actor, budget):
            raise NotFound(f"There is no budget {id[:200]!r}. Create it first.")
        return budget

    async def put_budget(self, actor: Actor, id: str, request: PutBudget) -> Budget:
        """What the request leaves out stays as it was."""
        actor.require("operate")
        if not 0 < len(id) <= 256:
            raise InvalidInput("A budget's ID has 1 to 256 characters.")
        old = await self._governor.budgets.find(id)
        fields = old.model_dump(include={"tenant", "app", "period"}) if old else {}
        fields |= request.model_dump(exclude_unset=True)
        if fields.get("app") and not fields.get("tenant"):
            raise InvalidInput("tenant: give it with `app`, to name the installation.")
        budget = await self._governor.budgets.set(id, **fields)
        if old is not None and old.tenant not in (None, budget.tenant):
            await self._catalog.attachments.delete(str(old.tenant), digest(id))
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

    async def delete_budget(self, actor: Actor, id: str) -> None:
        actor.require("operate")
        budget = await self._governor.budgets.get(id)
        if budget.tenant is not None:
            await self._catalog.attachments.delete(budget.tenant, digest(id))
            await self._audit(actor, "delete_budget", budget.tenant, budget.app, id=id)
        await self._governor.budgets.delete(id)
