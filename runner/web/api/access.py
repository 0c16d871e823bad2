"""Routes for tokens, the audit log and the encryption key."""

from runner.model.base import Page
from runner.model.catalog import Token
from runner.model.governance import AuditEntry
from runner.model.requests import CreateToken
from runner.model.views import KeyRotation, NewToken
from runner.web.api.routing import Cursor, Do, Limit, Who, router

routes = router("access")


@routes.get("/me")
async def get_own_token(who: Who) -> Token:
    return who.token.model_copy(update={"test_tenant": who.scope.test_tenant})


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
    return await do.audit.page(who, tenant, limit, cursor)


@routes.post("/keys/rotate")
async def rotate_key(who: Who, do: Do) -> KeyRotation:
    """Encrypt every stored secret again, with the newest key."""
    return await do.keys.rotate(who)
