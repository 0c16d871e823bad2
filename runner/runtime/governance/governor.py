"""Applies the rules, and finds the budgets that a run must answer to."""

from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from runner.clock import Clock
from runner.errors import ApprovalRequired, PolicyDenied
from runner.model.catalog import ALL
from runner.model.governance import Approval
from runner.model.rules import Decision, decide, read_rules
from runner.model.text import dumps
from runner.model.units import show_size
from runner.runtime.governance.approvals import Approvals, approval_id
from runner.runtime.governance.budgets import Budgets, refusal
from runner.store.table import OpenTable

if TYPE_CHECKING:
    from runner.store.catalog import Catalog

MAX_CONTEXT = 64 << 10


@dataclass(frozen=True, slots=True)
class Asker:
    """Who wants to act. An approval holds for one asker."""

    name: str
    tenant: str | None = None
    app: str | None = None
    run_id: str | None = None
    correlation_id: str | None = None


class Governor:
    """The rules, approvals and budgets.

    With no catalog, as in a local run, it has the `rules` given and no attached budgets.
    """

    def __init__(
        self,
        open_table: OpenTable,
        clock: Clock,
        approval_expiry: float,
        catalog: "Catalog | None" = None,
        rules: str = "",
        price_per_run: Decimal = Decimal(0),
    ) -> None:
        self.approvals = Approvals(open_table, clock, approval_expiry)
        self.budgets = Budgets(open_table, clock)
        self._catalog = catalog
        self._rules = rules
        self._price_per_run = price_per_run

    @property
    def rules_text(self) -> str:
        stored = self._catalog.rules.get(ALL, "current") if self._catalog else None
        return stored.text if stored else self._rules

    def check(self, action: str, context: dict[str, Any], asker: Asker) -> Decision:
        return decide(read_rules(self.rules_text), action, asker.tenant, asker.app, context)

    async def enforce(
        self, action: str, context: dict[str, Any], asker: Asker, shown: Any = None
    ) -> Decision:
        """Raises PolicyDenied or ApprovalRequired. `shown` is the context with secrets masked."""
        decision = self.check(action, context, asker)
        if decision.allowed:
            return decision
        if not decision.requires_approval:
            raise PolicyDenied(_naming_rule(decision), rule=decision.rule)
        shown = context if shown is None else shown
        if len(dumps(shown)) > MAX_CONTEXT:
            raise PolicyDenied(
                f"{_naming_rule(decision)} What is to be approved is over the limit of "
                f"{show_size(MAX_CONTEXT)}.",
                rule=decision.rule,
            )
        id = approval_id(asker.run_id or asker.name, asker.tenant, asker.app, action, context)
        approval = await self._answer(id, action, shown, decision, asker)
        details = {"rule": decision.rule, "approval_id": approval.id}
        if approval.status == "pending":
            raise ApprovalRequired(
                f"{_naming_rule(decision)} It waits as {approval.id}.", **details
            )
        if approval.status != "approved":
            raise PolicyDenied(f"The approval for {action} was {approval.status}.", **details)
        return Decision(allowed=True, reason=f"Approved by {approval.decided_by}.", **details)

    async def _answer(
        self, id: str, action: str, shown: dict[str, Any], decision: Decision, asker: Asker
    ) -> Approval:
        """A run may ask again after a retry. Any other asker gets each answer once."""
        while True:
            approval = await self.approvals.request(
                id,
                action,
                shown,
                decision,
                tenant=asker.tenant,
                app=asker.app,
                run_id=asker.run_id,
                correlation_id=asker.correlation_id,
                requested_by=asker.name,
            )
            if asker.run_id is not None or approval.status == "pending":
                return approval
            if used := await self.approvals.use(id):
                return used

    def attached(self, tenant: str, app: str) -> list[str]:
        attachments = self._catalog.attachments.within(tenant) if self._catalog else {}
        return [each.budget for each in attachments.values() if each.app in (None, app)]

    async def check_budgets(self, ids: list[str]) -> None:
        """Raises BudgetExceeded unless each budget has something left, and enough for a run."""
        price = self._price_per_run
        for id in ids:
            budget = await self.budgets.find(id)
            if budget is not None and (budget.exceeded or price > budget.remaining):
                raise refusal(budget, price)


def _naming_rule(decision: Decision) -> str:
    named = repr(decision.rule) in decision.reason
    return decision.reason if named else f"{decision.reason} (rule {decision.rule!r})"
