"""Creates, lists and revokes tokens."""

import secrets
from datetime import timedelta

from runner.errors import InvalidInput, NotFound, SetupError
from runner.model.base import Page
from runner.model.catalog import ALL, Token
from runner.model.names import new_id
from runner.model.requests import CreateToken
from runner.model.views import NewToken
from runner.operations.access import Actor, token_key
from runner.operations.paging import page_of
from runner.operations.parts import Operation


def _new_secret() -> str:
    return "hr_" + secrets.token_urlsafe(32)


class Tokens(Operation):
    async def ensure_operator(self, previous: str | None) -> str:
        """The token for connection.json: the configured one, else the last if it still works."""
        configured = self._settings.operator_token
        if configured is not None and len(configured.get_secret_value()) < 24:
            raise SetupError("`operator_token` needs 24 characters or more.")
        known = self._catalog.tokens.get(ALL, token_key(previous or ""))
        secret = previous if previous and known and not known.revoked else _new_secret()
        secret = configured.get_secret_value() if configured else secret
        token = Token(
            id=new_id("tok"), name="operator", role="operator", created_at=self._clock.utc()
        )
        await self._catalog.tokens.update(ALL, token_key(secret), lambda old: old or token)
        return secret

    async def create(self, actor: Actor, request: CreateToken) -> NewToken:
        actor.require("operate")
        if (request.role == "tenant") != (request.tenant is not None):
            raise InvalidInput("tenant: give it for the role tenant, and for no other.")
        secret, id = _new_secret(), new_id("tok")
        token = Token(
            id=id,
            name=request.name or request.tenant or id,
            role=request.role,
            tenant=request.tenant,
            created_at=self._clock.utc(),
            expires_at=self._clock.utc() + timedelta(seconds=request.expires_in)
            if request.expires_in
            else None,
        )
        await self._catalog.tokens.put(ALL, token_key(secret), token)
        await self._audit(
            actor, "create_token", token.tenant, id=id, name=token.name, role=token.role
        )
        return NewToken(**token.model_dump(), token=secret)

    def page(self, actor: Actor, limit: int = 100, cursor: str | None = None) -> Page[Token]:
        actor.require("read the service's set-up")
        return page_of(self._catalog.tokens.all(), lambda each: each.id, limit, cursor)

    async def revoke(self, actor: Actor, id: str) -> None:
        actor.require("operate")
        for key, token in list(self._catalog.tokens.within(ALL).items()):
            if token.id == id:
                await self._catalog.tokens.put(ALL, key, token.model_copy(update={"revoked": True}))
                return await self._audit(
                    actor, "revoke_token", token.tenant, id=id, name=token.name
                )
        raise NotFound(f"There is no token with the ID {id[:40]!r}. See `hookrunner token list`.")
