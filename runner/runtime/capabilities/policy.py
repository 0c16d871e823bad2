"""A handler's questions to the rules, and its spending."""

from typing import Any

from runner.errors import ApprovalRequired, BudgetExceeded, PolicyDenied
from runner.model.base import Input
from runner.model.governance import Amount
from runner.model.rules import Action, Decision
from runner.model.runs import AWAITING
from runner.runtime.capabilities import steps
from runner.runtime.context import Context
from runner.sandbox.job import Interruption, Refusal


class Question(Input):
    action: Action
    context: dict[str, Any]


class Spend(Input):
    amount: Amount
    key: str


class Nothing(Input):
    pass


async def enforce(context: Context, action: str, about: dict[str, Any]) -> Decision:
    governor, asker = context.services.governor, context.asker
    decision = governor.check(action, about, asker)
    if decision.allowed:
        return decision
    try:
        return await governor.enforce(action, about, asker, context.transcript.masker.value(about))
    except ApprovalRequired as waiting:
        context.approval = waiting.details["approval_id"]
        raise Interruption(AWAITING, waiting.message) from None
    except PolicyDenied as denied:
        raise Refusal("policy", denied.message) from None


async def check(context: Context, asked: Question, _: bytes) -> dict[str, Any]:
    return context.services.governor.check(asked.action, asked.context, context.asker).model_dump()


async def check_and_enforce(context: Context, asked: Question, _: bytes) -> dict[str, Any]:
    return (await enforce(context, asked.action, asked.context)).model_dump()


async def spend(context: Context, asked: Spend, _: bytes) -> None:
    governor = context.services.governor
    budgets = governor.attached(context.tenant, context.app)
    if not budgets or await steps.recall(context, "spend", asked.key):
        return
    key = f"{context.event.steps_scope(context.run_id)}/{asked.key}"
    try:
        await governor.budgets.spend_from_all(context.tenant, budgets, asked.amount, key)
    except BudgetExceeded as error:
        raise Refusal("budget", error.message) from None
    await steps.remember(context, "spend", asked.key, True)


async def remaining(context: Context, _asked: Nothing, _: bytes) -> str | None:
    governor = context.services.governor
    found = [
        await governor.budgets.find(id) for id in governor.attached(context.tenant, context.app)
    ]
    left = [budget.remaining for budget in found if budget is not None]
    return f"{min(left):f}" if left else None
