"""A handler's questions to the operator's rules."""

from typing import Any, cast

from runner.errors import ApprovalRequired, PolicyDenied
from runner.guest import messages
from runner.model.base import Input
from runner.model.rules import Action, Decision
from runner.model.waits import DECISION, Wait
from runner.runtime.capabilities.capability import Capability
from runner.runtime.context import Context
from runner.sandbox.job import Refusal, Suspension


class Question(Input):
    action: Action
    context: dict[str, Any]


async def enforce(context: Context, action: str, about: dict[str, Any]) -> Decision:
    """Refuses what the rules deny, and suspends the run for what needs approval."""
    governor = context.services.governor
    asker = context.asker
    decision = governor.check(action, about, asker)
    if decision.allowed:
        return decision
    try:
        return await governor.enforce(action, about, asker, context.transcript.masker.value(about))
    except ApprovalRequired as required:
        wait = Wait(DECISION, required.details["approval_id"])
        raise Suspension(wait, required.message) from None
    except PolicyDenied as denied:
        raise Refusal("policy", denied.message) from None


def _reply(decision: Decision) -> messages.Decision:
    return cast(messages.Decision, decision.model_dump())


class Check(Capability[Question, messages.Decision]):
    name = "policy.check"
    request_type = Question

    async def perform(self, context: Context, request: Question, _: bytes) -> messages.Decision:
        governor = context.services.governor
        return _reply(governor.check(request.action, request.context, context.asker))


class Enforce(Capability[Question, messages.Decision]):
    name = "policy.enforce"
    request_type = Question

    async def perform(self, context: Context, request: Question, _: bytes) -> messages.Decision:
        return _reply(await enforce(context, request.action, request.context))
