"""A handler's spending from the budgets that are attached to its tenant and its installation."""

from runner.errors import BudgetExceeded
from runner.model.base import Input
from runner.model.governance import Amount
from runner.runtime.capabilities import steps
from runner.runtime.capabilities.capability import Capability
from runner.runtime.context import Context
from runner.sandbox.job import Refusal


class Spending(Input):
    amount: Amount
    key: str


class Nothing(Input):
    pass


class Spend(Capability[Spending, None]):
    name = "budget.spend"
    request_type = Spending

    async def perform(self, context: Context, request: Spending, _: bytes) -> None:
        governor = context.services.governor
        budgets = governor.attached(context.tenant, context.app)
        if not budgets or await steps.recall(context, "spend", request.key):
            return
        key = f"{context.steps_scope}/{request.key}"
        try:
            await governor.budgets.spend_from_all(context.tenant, budgets, request.amount, key)
        except BudgetExceeded as error:
            raise Refusal("budget", error.message) from None
        await steps.remember(context, "spend", request.key, True)


class Remaining(Capability[Nothing, str | None]):
    name = "budget.remaining"
    request_type = Nothing

    async def perform(self, context: Context, request: Nothing, _: bytes) -> str | None:
        governor = context.services.governor
        attached = governor.attached(context.tenant, context.app)
        found = [await governor.budgets.find(id) for id in attached]
        left = [budget.remaining for budget in found if budget is not None]
        return f"{min(left):f}" if left else None
