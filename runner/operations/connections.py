"""Connects an installation to a tenant's account at a provider, and disconnects it."""

import re
import secrets
from datetime import UTC, datetime
from typing import NamedTuple, TypedDict

from runner.errors import Conflict, InvalidInput, NotFound
from runner.model.base import FORMAT
from runner.model.catalog import Installation, authorizations_purpose
from runner.model.documents import suggestion
from runner.model.masking import Masker
from runner.model.names import digest
from runner.model.requests import Authorize
from runner.model.text import printable
from runner.model.views import Authorization, Disconnected
from runner.operations.access import Actor
from runner.operations.installations import Installations
from runner.operations.parts import Operation, Parts
from runner.runtime.accounts.provider import Provider
from runner.runtime.accounts.replies import ProviderError
from runner.store.collections import AUTHORIZATIONS, ExpiringValue
from runner.store.erasure import erase_if_removed

CALLBACK = "/oauth/callback"
STATE_SECONDS = 900
_MAX_PENDING = 20
_LONGEST_REASON = 300
_STATE = re.compile(r"([0-9a-f]{16})[A-Za-z0-9_-]{43}")
"""An installation's ID, and a random part."""
_STALE = "This link has expired, or has been used already. Go back, and press Connect again."


class _Pending(TypedDict):
    """What was begun, under the digest of its `state`."""

    app: str
    connection: str
    issuer: str
    scopes: list[str]
    verifier: str
    redirect_uri: str
    return_url: str | None
    expires: float
    actor: str
    token_id: str


class Answered(NamedTuple):
    """How a provider's answer to a known `state` ended."""

    tenant: str
    app: str
    connection: str
    return_url: str | None
    problem: str | None


class Connections(Operation):
    def __init__(self, parts: Parts, installations: Installations) -> None:
        super().__init__(parts)
        self._installations = installations
        self._pending = parts.store.table(AUTHORIZATIONS)

    def _provider(self, installation: Installation, name: str) -> Provider:
        version = self._catalog.version_for(installation)
        providers = self._accounts.providers(installation, version) if version else {}
        if name not in providers:
            known = suggestion(name, list(providers))
            raise NotFound(f"{installation.app} has no connection {name[:80]!r}. {known}")
        return providers[name]

    def _opened(self, key: str, record: ExpiringValue | None) -> dict[str, _Pending]:
        """Those that have not expired, the oldest first."""
        if record is None:
            return {}
        every = self._store.keyring.open(record["sealed"], authorizations_purpose(*key.split(".")))
        return {name: each for name, each in every.items() if each["expires"] > self._clock.now()}

    def _sealed(self, key: str, every: dict[str, _Pending]) -> ExpiringValue:
        newest = dict(list(every.items())[-_MAX_PENDING:])
        sealed = self._store.keyring.seal(newest, authorizations_purpose(*key.split(".")))
        return ExpiringValue(
            format=FORMAT, sealed=sealed, expires=self._clock.now() + STATE_SECONDS
        )

    async def authorize(
        self, actor: Actor, base: str, tenant: str, app: str, name: str, request: Authorize
    ) -> Authorization:
        installation = self._installations.find(actor, "install", tenant, app)
        provider = self._provider(installation, name)
        if not provider.spec.needs_the_tenant:
            raise Conflict(f"{name} uses client credentials, so it connects by itself.")
        state = installation.id + secrets.token_urlsafe(32)
        pending = _Pending(
            app=app,
            connection=name,
            issuer=provider.issuer,
            scopes=provider.spec.scopes,
            verifier=secrets.token_urlsafe(48),
            redirect_uri=self._public_url(base) + CALLBACK,
            return_url=request.return_url,
            expires=self._clock.now() + STATE_SECONDS,
            actor=actor.name,
            token_id=actor.token.id,
        )
        try:
            url = provider.authorization_url(pending["redirect_uri"], state, pending["verifier"])
        except ProviderError as error:
            raise Conflict(f"{name} cannot be connected yet. {error}") from None
        key = f"{tenant}.{installation.id}"

        def add(old: ExpiringValue | None) -> ExpiringValue:
            return self._sealed(key, self._opened(key, old) | {digest(state): pending})

        await self._pending.update(key, add, STATE_SECONDS)
        return Authorization(url=url, expires_at=datetime.fromtimestamp(pending["expires"], UTC))

    async def _use_up(self, state: str) -> tuple[Installation, _Pending]:
        """Of two requests with one `state`, only one gets past this."""
        found = _STATE.fullmatch(state)
        keys = (
            [entry.key async for entry in self._pending.entries(f"*.{found[1]}")] if found else []
        )
        if not keys:
            raise InvalidInput(_STALE)
        key = keys[0]
        taken: list[_Pending] = []

        def take(old: ExpiringValue | None) -> ExpiringValue:
            every = self._opened(key, old)
            if digest(state) not in every:
                raise InvalidInput(_STALE)
            taken.append(every.pop(digest(state)))
            return self._sealed(key, every)

        await self._pending.update(key, take, STATE_SECONDS)
        await self._catalog.sync()
        tenant, installation_id = key.split(".")
        installation = self._catalog.installations.get(tenant, taken[-1]["app"])
        if installation is None or installation.id != installation_id:
            raise InvalidInput(_STALE)
        return installation, taken[-1]

    async def answer(self, state: str, code: str, refusal: str) -> Answered:
        """The provider has sent the browser back. The `state` is all that says who is asking."""
        installation, pending = await self._use_up(state)
        problem = None
        try:
            if not code:
                reason = printable(refusal[:_LONGEST_REASON]) or "no reason given"
                raise ProviderError(f"The provider did not grant access ({reason}).")
            await self._connect(installation, pending, code)
        except (ProviderError, NotFound) as error:
            problem = Masker([code]).text(error.message)
        names = (installation.tenant, installation.app, pending["connection"])
        return Answered(*names, pending["return_url"], problem)

    async def _connect(self, installation: Installation, pending: _Pending, code: str) -> None:
        name = pending["connection"]
        provider = self._provider(installation, name)
        if provider.issuer != pending["issuer"]:
            raise ProviderError("The app or its settings have changed meanwhile.")
        issued = await provider.exchange(code, pending["redirect_uri"], pending["verifier"])
        await self._accounts.grants.connect(installation, provider, issued, pending["scopes"])
        if self._catalog.installed(installation.lane) is None:
            await self._accounts.disconnect(installation, name)
            await erase_if_removed(self._store, installation.lane)
            raise NotFound(f"{installation.app} has been uninstalled meanwhile.")
        asker = (pending["actor"], pending["token_id"])
        whose = (installation.tenant, installation.app)
        await self._audit_as(*asker, "connect", *whose, {"connection": name})

    async def disconnect(self, actor: Actor, tenant: str, app: str, name: str) -> Disconnected:
        installation = self._installations.find(actor, "install", tenant, app)
        if name not in self._accounts.grants.names(installation):
            self._provider(installation, name)  # raises NotFound unless the app declares it
        done = await self._accounts.disconnect(installation, name)
        await self._audit(actor, "disconnect", tenant, app, connection=name, revoked=done.revoked)
        return done
