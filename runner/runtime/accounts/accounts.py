"""Finds what an installation is supplied with on a server, and what it still lacks."""

import asyncio
import logging
from functools import partial
from typing import Any

from runner.errors import HookrunnerError
from runner.model.catalog import Installation, Version
from runner.model.connections import Grant
from runner.model.iparams import resolve
from runner.model.manifest import Manifest
from runner.model.placeholders import IPARAMS, fillings_of, names_after
from runner.model.views import Disconnected
from runner.model.waits import CONNECTION, SECRET, Wait
from runner.runtime.accounts.grants import Grants, NotConnected
from runner.runtime.accounts.provider import Provider
from runner.runtime.accounts.replies import ProviderError
from runner.runtime.accounts.supplies import NO_SUPPLIES, GivenTokens, Supplies, suspension_for
from runner.runtime.iparams import IparamsCache
from runner.runtime.network.messages import Transport
from runner.sandbox.job import Interruption
from runner.store import erasure
from runner.store.connection import Store

log = logging.getLogger(__name__)


class _StoredTokens:
    def __init__(
        self,
        grants: Grants,
        installation: Installation,
        providers: dict[str, Provider],
        in_a_hook: bool = False,
    ) -> None:
        self._in_a_hook = in_a_hook
        self._grants = grants
        self._installation = installation
        self._providers = providers

    def known(self) -> list[str]:
        found = (self._grants.stored(self._installation, name) for name in self._providers)
        grants = [grant for grant in found if grant is not None]
        return [token for each in grants for token in (each.access_token, each.refresh_token)]

    def accounts(self) -> dict[str, dict[str, Any]]:
        usable = partial(self._grants.usable, self._installation)
        grants = {name: usable(provider) for name, provider in self._providers.items()}
        return {name: grant.account for name, grant in grants.items() if grant is not None}

    async def access_token(self, connection: str, rejected: str | None = None) -> str:
        provider = self._providers[connection]
        try:
            return await self._grants.access_token(self._installation, provider, rejected)
        except NotConnected:
            raise suspension_for(Wait(CONNECTION, name=connection)) from None
        except ProviderError as error:
            kind = _kind_for_a_hook(provider, error) if self._in_a_hook else "retry"
            raise Interruption(kind, f"The connection {connection}: {error}") from None


def _kind_for_a_hook(provider: Provider, error: ProviderError) -> str:
    """A hook is not tried again, so the tenant must be told whose fault it is."""
    if error.is_outage:
        return "internal"
    return "iparams" if names_after(IPARAMS, provider.spec.sent_placeholders) else "retry"


class Accounts:
    """One for each process."""

    def __init__(self, store: Store, transport: Transport) -> None:
        self._store = store
        self._catalog = store.catalog
        self._transport = transport
        self.grants = Grants(store)
        self.iparams = IparamsCache(store.keyring)
        # So that none outlives its installation.
        store.catalog.installations.watch(lambda *_: self.iparams.clear())

    def _all_secrets(self, app: str) -> dict[str, str]:
        stored = self._catalog.secrets.within(app).values()
        return {each.name: self._store.keyring.open(each.sealed, each.purpose) for each in stored}

    def secrets_of(self, manifest: Manifest) -> dict[str, str]:
        """Those that it lists, and that are set."""
        every = self._all_secrets(manifest.name)
        return {name: every[name] for name in manifest.secrets if name in every}

    def missing_secrets(self, manifest: Manifest) -> list[str]:
        stored = self._catalog.secrets.within(manifest.name)
        return [name for name in manifest.secrets if name not in stored]

    def providers(self, installation: Installation, version: Version) -> dict[str, Provider]:
        manifest = version.manifest
        if not manifest.connections or version.unknown_keys:
            return {}
        iparams = self.iparams.open(installation, version)
        fillings = fillings_of(iparams.values | iparams.withheld, self.secrets_of(manifest))
        return {
            name: Provider(name, spec, fillings, self._transport)
            for name, spec in manifest.connections.items()
        }

    def lacking(self, installation: Installation, version: Version) -> Wait | None:
        """What its runs must wait for, if anything."""
        if version.manifest.secrets and (missing := self.missing_secrets(version.manifest)):
            return Wait(SECRET, name=missing[0])
        for name, provider in self.providers(installation, version).items():
            if provider.spec.needs_the_tenant and not self.grants.usable(installation, provider):
                return Wait(CONNECTION, name=name)
        return None

    async def supplies(
        self, installation: Installation, version: Version, in_a_hook: bool = False
    ) -> Supplies:
        """May raise an Interruption."""
        manifest = version.manifest
        if not (manifest.secrets or manifest.connections):
            return NO_SUPPLIES
        providers = self.providers(installation, version)
        tokens = _StoredTokens(self.grants, installation, providers, in_a_hook)
        for name, provider in providers.items():
            if provider.spec.account and not provider.spec.needs_the_tenant:
                await tokens.access_token(name)  # its reply has the account's fields
        return Supplies(self.secrets_of(manifest), tokens.accounts(), tokens)

    def for_a_fixture(self, installation: Installation) -> Supplies:
        """As they are now. It has all of the app's secrets, since any may need masking."""
        version = self._catalog.version_for(installation)
        providers = self.providers(installation, version) if version else {}
        tokens = _StoredTokens(self.grants, installation, providers)
        known = GivenTokens({token: token for token in tokens.known()})
        return Supplies(self._all_secrets(installation.app), tokens.accounts(), known)

    async def disconnect(self, installation: Installation, name: str) -> Disconnected:
        """Erase the tokens, and revoke them where they came from, whatever the app says now."""
        grant = await self.grants.erase(installation, name)
        if grant is None or grant.lost:
            return Disconnected(revoked=False, detail="It was not connected.")
        try:
            provider = self._issuer_of(installation, name, grant)
            await provider.revoke(grant.access_token, grant.refresh_token, grant.client_auth)
        except ProviderError as error:
            about = {"tenant": installation.tenant, "app": installation.app}
            log.info("The tokens of %s were not revoked. %s", name, error, extra=about)
            advice = "Remove the app from the account at the provider."
            return Disconnected(revoked=False, detail=f"The tokens are erased. {error} {advice}")
        return Disconnected(revoked=True, detail="The tokens are erased and revoked.")

    def _issuer_of(self, installation: Installation, name: str, grant: Grant) -> Provider:
        version = self._catalog.version_for(installation)
        current = self.providers(installation, version).get(name) if version else None
        iparams = self._store.keyring.open(installation.sealed, installation.purpose)
        resolved, _ = resolve(version.declared if version else None, iparams)
        fillings = fillings_of(iparams | resolved, self._all_secrets(installation.app))
        former = Provider(name, grant.spec, fillings, self._transport)
        for provider in (current, former):
            if provider and provider.issuer == grant.issuer and provider.spec.revoke_url:
                return provider
        raise ProviderError("The app names no way to revoke them.")

    async def disconnect_all(self, installation: Installation) -> None:
        """Before a removal, which no failure here may prevent."""
        try:
            names = self.grants.names(installation)
            await asyncio.gather(*(self.disconnect(installation, name) for name in names))
        except HookrunnerError as error:
            about = {"tenant": installation.tenant, "app": installation.app}
            log.warning("An installation's tokens were not revoked. %s", error, extra=about)

    async def remove(self, installation: Installation) -> None:
        """Remove an installation, with all that goes with it."""
        await self.disconnect_all(installation)
        await erasure.uninstall(self._store, installation.lane)
