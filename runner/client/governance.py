"""The calls about the rules, approvals and budgets."""

from decimal import Decimal
from typing import Any

from runner.client.calls import Call, call, delete, endpoint
from runner.errors import ApprovalRequired, BudgetExceeded, InvalidInput, PolicyDenied
from runner.model import views
from runner.model.base import Page
from runner.model.governance import Approval, Budget, parse_amount
from runner.model.rules import Decision

Money = Decimal | int | float | str


def _decision_call(route: str, action: str, context: dict[str, Any]) -> Call[Decision]:
    return call(Decision, "POST", route).sending(action=action, context=context)


def _budget_call(id: str) -> Call[Budget]:
    return call(Budget, "GET", "/budgets/{}", id)


def _spend_call(id: str, amount: Money, *, enforce: bool, key: str | None) -> Call[Budget]:
    return call(Budget, "POST", "/budgets/{}/spend", id).sending(
        amount=str(amount), enforce=enforce, key=key
    )


def _raise_if_exceeded(budget: Budget) -> Budget:
    if budget.exceeded:
        message = (
            f"The budget {budget.id!r} has nothing left: {budget.spent:f} of {budget.limit:f} "
            "is spent."
        )
        raise BudgetExceeded(message, remaining="0")
    return budget


class GovernanceEndpoints:
    @endpoint
    def rules(self) -> Call[views.RulesView]:
        return call(views.RulesView, "GET", "/policy")

    @endpoint
    def put_rules(self, text: str) -> Call[views.RulesView]:
        return call(views.RulesView, "PUT", "/policy").sending(text=text)

    @endpoint
    def check(self, action: str, /, **context: Any) -> Call[Decision]:
        """What the rules say. `tenant` and `app` may be part of the context."""
        return _decision_call("/policy/check", action, context)

    @endpoint
    def check_execute_code(self, /, command: str, **context: Any) -> Call[Decision]:
        return _decision_call("/policy/check", "execute_code", {"command": command, **context})

    @endpoint
    def check_deploy(self, /, **context: Any) -> Call[Decision]:
        return _decision_call("/policy/check", "deploy", context)

    @endpoint
    def check_network_access(self, /, host: str, **context: Any) -> Call[Decision]:
        return _decision_call("/policy/check", "network_access", {"host": host, **context})

    @endpoint
    def check_billing(self, /, operation: str, amount: Money, **context: Any) -> Call[Decision]:
        return _decision_call(
            "/policy/check", "billing", {"operation": operation, "amount": amount, **context}
        )

    @endpoint
    def check_delete_files(self, /, path: str | list[str], **context: Any) -> Call[Decision]:
        return _decision_call("/policy/check", "delete_files", {"path": path, **context})

    @staticmethod
    def enforce(decision: Decision) -> Decision:
        """Raise unless the decision allows the action. This makes no call, so do not await it."""
        if decision.allowed:
            return decision
        if decision.requires_approval:
            raise ApprovalRequired(decision.reason, rule=decision.rule)
        raise PolicyDenied(decision.reason, rule=decision.rule)

    @endpoint
    def check_and_enforce(self, action: str, /, **context: Any) -> Call[Decision]:
        """Check an action, and raise PolicyDenied if the rules deny it.

        If it needs approval, this asks for that, and raises ApprovalRequired until it is given.
        """
        return _decision_call("/policy/enforce", action, context)

    @endpoint
    def approvals(
        self, *, status: str | None = None, limit: int = 100, cursor: str | None = None
    ) -> Call[Page[Approval]]:
        return call(Page[Approval], "GET", "/approvals").where(
            status=status, limit=limit, cursor=cursor
        )

    @endpoint
    def approval(self, id: str) -> Call[Approval]:
        return call(Approval, "GET", "/approvals/{}", id)

    @endpoint
    def approve(self, id: str, *, note: str = "") -> Call[Approval]:
        return call(Approval, "POST", "/approvals/{}/approve", id).sending(note=note)

    @endpoint
    def deny(self, id: str, *, note: str = "") -> Call[Approval]:
        return call(Approval, "POST", "/approvals/{}/deny", id).sending(note=note)

    @endpoint
    def create_budget(
        self,
        id: str,
        limit: Money,
        *,
        tenant: str | None = None,
        app: str | None = None,
        period: str | None = None,
        exists: bool | None = None,
    ) -> Call[Budget]:
        """Create or change a budget. What was spent stays, so this is safe to repeat.

        With `exists`, it only changes one (True), or only adds one (False).
        """
        return call(Budget, "PUT", "/budgets/{}", id).sending(
            limit=str(limit), tenant=tenant, app=app, period=period, exists=exists
        )

    @endpoint
    def budgets(self, *, limit: int = 100, cursor: str | None = None) -> Call[Page[Budget]]:
        return call(Page[Budget], "GET", "/budgets").where(limit=limit, cursor=cursor)

    @endpoint
    def budget_status(self, id: str) -> Call[Budget]:
        return _budget_call(id)

    @endpoint
    def can_spend(self, id: str, amount: Money) -> Call[bool]:
        try:
            asked = parse_amount(amount)
        except ValueError as error:
            raise InvalidInput(f"amount: {error}.") from None
        return _budget_call(id).then(lambda budget: asked <= budget.remaining)

    @endpoint
    def is_exceeded(self, id: str) -> Call[bool]:
        """Whether nothing remains."""
        return _budget_call(id).then(lambda budget: budget.exceeded)

    @endpoint
    def enforce_limit(self, id: str) -> Call[Budget]:
        """Raises BudgetExceeded if nothing remains."""
        return _budget_call(id).then(_raise_if_exceeded)

    @endpoint
    def spend(self, id: str, amount: Money, *, key: str | None = None) -> Call[Budget]:
        """Record a cost, even past the limit. It counts once for each key."""
        return _spend_call(id, amount, enforce=False, key=key)

    @endpoint
    def spend_with_enforcement(
        self, id: str, amount: Money, *, key: str | None = None
    ) -> Call[Budget]:
        """Record a cost. If too little remains, raise BudgetExceeded and spend nothing."""
        return _spend_call(id, amount, enforce=True, key=key)

    @endpoint
    def delete_budget(self, id: str) -> Call[None]:
        return delete("/budgets/{}", id)
