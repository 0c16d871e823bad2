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

_MIN_OPERATOR_TOKEN = 24


def _new_secret() -> str:
    return "hr_" + secrets.token_urlsafe(32)


class Tokens(Operation):
    async def ensure_operator(self, previous: str | None) -> str:
        """Makes sure that the operator has a token, and gives it for connection.json."""
        secret = self._operator_secret(previous)
        token = Token(
            id=new_id("tok"), name="operator", role="operator", created_at=self._clock.utc()
        )
        await self._catalog.tokens.update(ALL, token_key(secret), lambda old: old or token)
        return secret

    def _operator_secret(self, previous: str | None) -> str:
        """The configured token, else the previous one if it still works, else a new one."""
        configured = self._settings.operator_token
        if configured is not None:
            secret = configured.get_secret_value()
            if len(secret) < _MIN_OPERATOR_TOKEN:
                raise SetupError(
                    f"`operator_token` needs {_MIN_OPERATOR_TOKEN} characters or more."
                )
            return secret
        if previous:
            known = self._catalog.tokens.get(ALL, token_key(previous))
            if known is not None and not known.revoked:
                return previous
        return _new_secret()

    async def create(self, actor: Actor, request: CreateToken) -> NewToken:
        actor.require("operate")
        if (request.role == "tenant") != (request.tenant is not None):
            raise InvalidInput("tenant: give it for the role tenant, and for no other.")
        secret = _new_secret()
        id = new_id("tok")
        created_at = self._clock.utc()
        expires_at = None
        if request.expires_in:
            expires_at = self._clock.utc() + timedelta(seconds=request.expires_in)
        token = Token(
            id=id,
            name=request.name or request.tenant or id,
            role=request.role,
            tenant=request.tenant,
            created_at=created_at,
            expires_at=expires_at,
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
                await self._audit(actor, "revoke_token", token.tenant, id=id, name=token.name)
                return
        raise NotFound(f"There is no token with the ID {id[:40]!r}. See `hookrunner token list`.")
