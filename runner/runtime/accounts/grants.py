"""Keeps each connection's tokens, and refreshes them.

A provider may take a second use of a refresh token as theft, and revoke the whole grant. So every
change to a grant is made under its lock, after reading it again. A refresh has a task of its own,
which a run's timeout cannot stop between the provider's reply and the write of the new token.
"""

import asyncio
import logging
import secrets
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import Any

from runner.errors import Unavailable
from runner.model.catalog import Installation, SealedGrants, grants_purpose
from runner.model.connections import Grant
from runner.model.events import value_at
from runner.model.masking import Masker
from runner.runtime.accounts.provider import CALL_SECONDS, Issued, Provider
from runner.runtime.accounts.replies import ProviderError
from runner.store.connection import Store
from runner.store.locks import LAPSE_SECONDS, Lock
from runner.tasks import cancel, ignore_failure

log = logging.getLogger(__name__)

_PATIENCE = CALL_SECONDS + LAPSE_SECONDS
_EARLY_WAIT_SECONDS = 2
"""How long a call waits for a refresh while the token that it has is still good."""
_REST_SECONDS = 5
"""Between early refreshes, while they fail."""
_RETRY_SECONDS = 0.5
_LONGEST_FIELD = 2000

Change = Callable[[Grant | None], Grant | None]


class NotConnected(Exception):
    """The tenant must connect before there can be a token."""


class _Unchanged(Exception):
    pass


class Grants:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._shelf = store.catalog.grants
        self._clock = store.clock
        self._renewals: dict[tuple[str, str, str], asyncio.Task[str]] = {}
        self._resting: set[tuple[str, str, str]] = set()

    def _opened(self, installation: Installation, record: SealedGrants | None) -> dict[str, Any]:
        if record is None:
            return {}
        purpose = grants_purpose(installation.tenant, installation.id)
        return dict(self._store.keyring.open(record.sealed, purpose))

    def names(self, installation: Installation) -> list[str]:
        """Of all that it has, which a deploy may have made more than its app declares."""
        return list(
            self._opened(installation, self._shelf.get(installation.tenant, installation.id))
        )

    def stored(self, installation: Installation, name: str) -> Grant | None:
        record = self._shelf.get(installation.tenant, installation.id)
        fields = self._opened(installation, record).get(name)
        return Grant.model_validate(fields) if fields else None

    def usable(self, installation: Installation, provider: Provider) -> Grant | None:
        grant = self.stored(installation, provider.name)
        return grant if grant and not grant.lost and grant.issuer == provider.issuer else None

    def _lock(self, installation: Installation, name: str) -> AbstractAsyncContextManager[Lock]:
        what = f"the connection {name} of {installation.app} for {installation.tenant}"
        return self._store.locks.held(what, _PATIENCE)

    async def _write(self, installation: Installation, name: str, change: Change) -> None:
        def apply(record: SealedGrants | None) -> SealedGrants:
            every = self._opened(installation, record)
            fields = every.pop(name, None)
            old = Grant.model_validate(fields) if fields else None
            if (new := change(old)) is old:
                raise _Unchanged
            if new is not None:
                every[name] = new
            purpose = grants_purpose(installation.tenant, installation.id)
            return SealedGrants(sealed=self._store.keyring.seal(every, purpose))

        with suppress(_Unchanged):
            await self._shelf.update(installation.tenant, installation.id, apply)

    def _granted(self, provider: Provider, issued: Issued, asked_at: float, old: Grant) -> Grant:
        """What a reply leaves out stays as it was."""
        reply = issued.reply
        tokens = [reply.token(name) for name in ("access_token", "refresh_token", "id_token")]
        masker = Masker(tokens)
        account = dict(old.account)
        for path in provider.spec.account:
            value = value_at(reply.fields, path)
            if isinstance(value, str | int | float) and len(str(value)) <= _LONGEST_FIELD:
                account[path] = masker.value(value)
        changes = {
            "client_auth": issued.client_auth,
            "account": account,
            "access_token": reply.token("access_token"),
            "refresh_token": reply.token("refresh_token") or old.refresh_token,
            "obtained_at": asked_at,
            "expires_at": None if reply.lifetime is None else asked_at + reply.lifetime,
        }
        return old.model_copy(update=changes)

    def _blank(self, provider: Provider, scopes: list[str]) -> Grant:
        return Grant(
            id=secrets.token_hex(8),
            issuer=provider.issuer,
            declared=provider.spec.model_dump(exclude_defaults=True),
            connected_at=self._clock.utc(),
            scopes=scopes,
            client_auth="body",
        )

    async def connect(
        self, installation: Installation, provider: Provider, issued: Issued, scopes: list[str]
    ) -> None:
        """An earlier grant is not revoked, since some providers would revoke the new one too."""
        grant = self._granted(provider, issued, self._clock.now(), self._blank(provider, scopes))
        await self._write(installation, provider.name, lambda _: grant)

    async def access_token(
        self, installation: Installation, provider: Provider, rejected: str | None = None
    ) -> str:
        """`rejected` is one that got a 401. Raises NotConnected or ProviderError."""
        now = self._clock.now()
        grant = self.usable(installation, provider)
        if grant is None and provider.spec.needs_the_tenant:
            raise NotConnected
        held = grant.access_token if grant else ""
        key = (installation.id, provider.name, held + provider.issuer)
        if grant is None or held == rejected or grant.has_expired(now):
            return await asyncio.shield(self._renewal(key, installation, provider, held))
        can_be_renewed = grant.refresh_token or not provider.spec.needs_the_tenant
        if grant.is_due(now) and can_be_renewed and key not in self._resting:
            renewal = self._renewal(key, installation, provider, held)
            with suppress(ProviderError, TimeoutError):
                return await asyncio.wait_for(asyncio.shield(renewal), _EARLY_WAIT_SECONDS)
        return held

    def _renewal(
        self, key: tuple[str, str, str], installation: Installation, provider: Provider, held: str
    ) -> "asyncio.Task[str]":
        """The calls that hold the same token share one."""
        if key not in self._renewals:
            self._renewals[key] = asyncio.create_task(self._renew(installation, provider, held))
            self._renewals[key].add_done_callback(partial(self._note_end, key))
        return self._renewals[key]

    def _note_end(self, key: tuple[str, str, str], renewal: "asyncio.Task[str]") -> None:
        del self._renewals[key]
        ignore_failure(renewal)
        if not renewal.cancelled() and renewal.exception() is not None:
            self._resting.add(key)
            asyncio.get_running_loop().call_later(_REST_SECONDS, self._resting.discard, key)

    async def _renew(self, installation: Installation, provider: Provider, held: str) -> str:
        about = {"tenant": installation.tenant, "app": installation.app}
        async with self._lock(installation, provider.name) as lock:
            await self._store.catalog.sync()
            old = self.usable(installation, provider)
            if old and old.access_token != held and not old.has_expired(self._clock.now()):
                return old.access_token  # another has renewed it
            await lock.renew()
            try:
                new = await self._ask(provider, old)
            except ProviderError as error:
                log.warning("The connection %s: %s", provider.name, error, extra=about)
                if old is None or not (error.grant_is_gone and provider.spec.needs_the_tenant):
                    raise
                new = old.as_lost(error.message, self._clock.utc())
            await self._write_through_outage(installation, provider, old, new)
        if new.lost:
            raise NotConnected
        return new.access_token

    async def _ask(self, provider: Provider, old: Grant | None) -> Grant:
        now = self._clock.now()
        if not provider.spec.needs_the_tenant:
            issued = await provider.log_in(old.client_auth if old else None)
            return self._granted(provider, issued, now, self._blank(provider, provider.spec.scopes))
        if old is None:
            raise NotConnected
        if not old.refresh_token:
            message = "Its token is no longer accepted, and the provider gave no refresh token."
            raise ProviderError(message, grant_is_gone=True)
        issued = await provider.refresh(old.refresh_token, old.client_auth)
        return self._granted(provider, issued, now, old)

    async def _write_through_outage(
        self, installation: Installation, provider: Provider, old: Grant | None, new: Grant
    ) -> None:
        """The old refresh token may be spent, so the new one is held until it is stored."""

        def change(stored: Grant | None) -> Grant | None:
            if stored is None:  # it was disconnected meanwhile, unless this is its first token
                return new if old is None else None
            if not provider.spec.needs_the_tenant:
                return new
            is_the_same_grant = stored.id == new.id
            is_overtaken = new.lost is not None and stored != old
            return new if is_the_same_grant and not is_overtaken else stored

        while True:
            with suppress(Unavailable):
                return await self._write(installation, provider.name, change)
            await asyncio.sleep(_RETRY_SECONDS)

    async def erase(self, installation: Installation, name: str) -> Grant | None:
        """Gives what was there, with its newest tokens."""
        async with self._lock(installation, name):
            await self._store.catalog.sync()
            grant = self.stored(installation, name)
            await self._write(installation, name, lambda _: None)
        return grant

    async def close(self) -> None:
        """Let each refresh that is under way store its token."""
        if renewals := list(self._renewals.values()):
            await asyncio.wait(renewals, timeout=_PATIENCE)
            await cancel(renewals)
