"""Routes for the rules, approvals and budgets."""

from runner.model.base import Page
from runner.model.governance import Approval, ApprovalStatus, Budget
from runner.model.requests import Decide, PolicyCheck, PutBudget, PutRules, Spend
from runner.model.rules import Decision
from runner.model.views import RulesView
from runner.web.api.routing import Cursor, Do, Limit, Who, router

routes = router("governance")


@routes.get("/policy")
async def get_rules(who: Who, do: Do) -> RulesView:
    return do.rules.get(who)


@routes.put("/policy")
async def put_rules(who: Who, do: Do, body: PutRules) -> RulesView:
    return await do.rules.put(who, body.text)


@routes.post("/policy/check")
async def check_policy(who: Who, do: Do, body: PolicyCheck) -> Decision:
    """What the rules say. Nothing is recorded."""
    return do.rules.check(who, body)


@routes.post("/policy/enforce")
async def enforce_policy(who: Who, do: Do, body: PolicyCheck) -> Decision:
    """403 unless allowed. If approval is needed it is asked for, and once given it works once."""
    return await do.rules.enforce(who, body)


@routes.get("/approvals")
async def list_approvals(
    who: Who,
    do: Do,
    status: ApprovalStatus | None = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[Approval]:
    return await do.approvals.page(who, status, limit, cursor)


@routes.get("/approvals/{id}")
async def get_approval(who: Who, do: Do, id: str) -> Approval:
    return await do.approvals.get(who, id)


@routes.post("/approvals/{id}/approve")
async def approve(who: Who, do: Do, id: str, body: Decide | None = None) -> Approval:
    return await do.approvals.decide(who, id, True, body.note if body else "")


@routes.post("/approvals/{id}/deny")
async def deny(who: Who, do: Do, id: str, body: Decide | None = None) -> Approval:
    return await do.approvals.decide(who, id, False, body.note if body else "")


@routes.get("/budgets")
async def list_budgets(who: Who, do: Do, limit: Limit = 100, cursor: Cursor = None) -> Page[Budget]:
    return await do.budgets.page(who, limit, cursor)


@routes.post("/budgets/{id:path}/spend")
async def spend(who: Who, do: Do, id: str, body: Spend) -> Budget:
    """402 if it is enforced and too little remains."""
    return await do.budgets.spend(who, id, body)


@routes.put("/budgets/{id:path}")
async def put_budget(who: Who, do: Do, id: str, body: PutBudget) -> Budget:
    return await do.budgets.put(who, id, body)


@routes.get("/budgets/{id:path}")
async def get_budget(who: Who, do: Do, id: str) -> Budget:
    return await do.budgets.get(who, id)


@routes.delete("/budgets/{id:path}", status_code=204)
async def delete_budget(who: Who, do: Do, id: str) -> None:
    await do.budgets.delete(who, id)
