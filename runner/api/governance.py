"""Routes for tokens, the audit log, the rules, approvals and budgets."""

from runner.api.routing import Cursor, Do, Limit, Who, router
from runner.model.base import Page
from runner.model.catalog import Token
from runner.model.governance import Approval, ApprovalStatus, AuditEntry, Budget
from runner.model.policy import Decision
from runner.model.requests import CreateToken, Decide, PolicyCheck, PutBudget, PutRules, Spend
from runner.model.views import KeyRotation, NewToken, RulesView

routes = router("governance")


@routes.get("/me")
async def get_own_token(who: Who) -> Token:
    return who.token


@routes.post("/tokens", status_code=201)
async def create_token(who: Who, do: Do, body: CreateToken) -> NewToken:
    return await do.tokens.create(who, body)


@routes.get("/tokens")
async def list_tokens(who: Who, do: Do, limit: Limit = 100, cursor: Cursor = None) -> Page[Token]:
    return do.tokens.page(who, limit, cursor)


@routes.delete("/tokens/{id}", status_code=204)
async def revoke_token(who: Who, do: Do, id: str) -> None:
    await do.tokens.revoke(who, id)


@routes.get("/audit")
async def list_audit(
    who: Who, do: Do, tenant: str | None = None, limit: Limit = 100, cursor: Cursor = None
) -> Page[AuditEntry]:
    return await do.tokens.audit(who, tenant, limit, cursor)


@routes.post("/keys/rotate")
async def rotate_key(who: Who, do: Do) -> KeyRotation:
    """Encrypt every stored secret again, with the newest key."""
    return await do.tokens.rotate_key(who)


@routes.get("/policy")
async def get_rules(who: Who, do: Do) -> RulesView:
    return do.governance.rules(who)


@routes.put("/policy")
async def put_rules(who: Who, do: Do, body: PutRules) -> RulesView:
    return await do.governance.put_rules(who, body.text)


@routes.post("/policy/check")
async def check_policy(who: Who, do: Do, body: PolicyCheck) -> Decision:
    """What the rules say. Nothing is recorded."""
    return do.governance.check(who, body)


@routes.post("/policy/enforce")
async def enforce_policy(who: Who, do: Do, body: PolicyCheck) -> Decision:
    """403 unless allowed. If approval is needed it is asked for, and once given it works once."""
    return await do.governance.enforce(who, body)


@routes.get("/approvals")
async def list_approvals(
    who: Who,
    do: Do,
    status: ApprovalStatus | None = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[Approval]:
    return await do.governance.approvals(who, status, limit, cursor)


@routes.get("/approvals/{id}")
async def get_approval(who: Who, do: Do, id: str) -> Approval:
    return await do.governance.approval(who, id)


@routes.post("/approvals/{id}/approve")
async def approve(who: Who, do: Do, id: str, body: Decide | None = None) -> Approval:
    return await do.governance.decide(who, id, True, body.note if body else "")


@routes.post("/approvals/{id}/deny")
async def deny(who: Who, do: Do, id: str, body: Decide | None = None) -> Approval:
    return await do.governance.decide(who, id, False, body.note if body else "")


@routes.get("/budgets")
async def list_budgets(who: Who, do: Do, limit: Limit = 100, cursor: Cursor = None) -> Page[Budget]:
    return await do.governance.budgets(who, limit, cursor)


@routes.post("/budgets/{id:path}/spend")
async def spend(who: Who, do: Do, id: str, body: Spend) -> Budget:
    """402 if it is enforced and too little remains."""
    return await do.governance.spend(who, id, body)


@routes.put("/budgets/{id:path}")
async def put_budget(who: Who, do: Do, id: str, body: PutBudget) -> Budget:
    return await do.governance.put_budget(who, id, body)


@routes.get("/budgets/{id:path}")
async def get_budget(who: Who, do: Do, id: str) -> Budget:
    return await do.governance.budget(who, id)


@routes.delete("/budgets/{id:path}", status_code=204)
async def delete_budget(who: Who, do: Do, id: str) -> None:
    await do.governance.delete_budget(who, id)
