"""Tokens, the audit log and the encryption key."""

import secrets
from datetime import timedelta
from typing import Any

from runner.capabilities.steps import steps_purpose
from runner.errors import InvalidInput, NotFound, Outdated, SetupError
from runner.model.base import Page
from runner.model.catalog import KeyMark, Token
from runner.model.governance import AuditEntry
from runner.model.names import check_tenant, new_id
from runner.model.requests import CreateToken
from runner.model.text import loads
from runner.model.times import now
from runner.model.views import KeyRotation, NewToken
from runner.operations.access import Actor, token_key
from runner.operations.parts import Operation, number_in, page_of
from runner.store.catalog import ALL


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
        token = Token(id=new_id("tok"), name="operator", role="operator", created_at=now())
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
            created_at=now(),
            expires_at=now() + timedelta(seconds=request.expires_in)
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

    async def audit(
        self, actor: Actor, tenant: str | None = None, limit: int = 100, cursor: str | None = None
    ) -> Page[AuditEntry]:
        actor.require("read the service's set-up")
        found = await self._store.audit.newest(
            check_tenant(tenant) if tenant else "*", limit, number_in(cursor)
        )
        items = [AuditEntry.model_validate(item) for _, item in found]
        return Page(items=items, next=str(found[-1][0]) if len(found) == limit else None)

    async def rotate_key(self, actor: Actor) -> KeyRotation:
        """Encrypt everything again with the newest key. The embedded service first makes one."""
        actor.require("operate")
        keyring, count = self._store.keyring, 0
        if self._settings.nats_url is None:  # other machines would not have a key made here
            keyring.add_key()
        await self._catalog.keys.put(ALL, "current", KeyMark(key_id=keyring.current))
        for table, pattern, purpose in (
            (
                self._catalog.table,
                "installation.>",
                lambda key, x: f"iparams/{x['tenant']}/{x['app']}",
            ),
            (self._catalog.table, "source.>", lambda key, x: f"source/{x['tenant']}/{x['name']}"),
            (self._store.state, ">", lambda key, x: key),
            (self._store.steps, ">", lambda key, x: steps_purpose(key.partition(".")[0])),
        ):
            async for key, data, revision in table.items(pattern):
                count += await self._reseal(table, key, data, revision, purpose)
        await self._catalog.announce()
        await self._audit(actor, "rotate_key", key_id=keyring.current)
        return KeyRotation(key_id=keyring.current, resealed=count)

    async def _reseal(
        self, table: Any, key: str, data: bytes | None, revision: int, purpose: Any
    ) -> bool:
        keyring = self._store.keyring
        while data is not None:
            record = loads(data)
            if record.get("sealed", keyring.current).startswith(keyring.current):
                break
            record["sealed"] = keyring.reseal(record["sealed"], purpose(key, record))
            ttl = record.get("expires") and record["expires"] - now().timestamp()
            try:
                await table.put(key, record, expect=revision, ttl=ttl)
                return True
            except Outdated:
                data, revision = await table.get(key)
        return False
