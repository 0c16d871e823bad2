"""A tenant's signed webhook URLs."""

from collections.abc import Callable
from typing import Any

from runner.errors import Conflict, InvalidInput, NotFound
from runner.ingress.schemes import SCHEMES
from runner.ingress.senders.described import key_of
from runner.model.base import Page
from runner.model.catalog import Source
from runner.model.documents import suggestion
from runner.model.events import PLATFORM, TENANT_SOURCE
from runner.model.names import check_name, check_tenant
from runner.model.requests import PutSource, RetireSecrets, RotateSource
from runner.model.views import RefusedDelivery, SourceView, SourceWarning
from runner.operations.access import Actor
from runner.operations.paging import number_in, page_of, page_of_feed
from runner.operations.parts import Operation
from runner.operations.source_options import keeping_options, left_out, options_of
from runner.store.collections import REFUSALS, SOURCE_WARNINGS, Collection
from runner.store.feeds import Item


class Sources(Operation):
    """Adds, lists, rotates and removes sources.

    In each method, `base` is the URL that the caller reached us at. A source's URL starts with it,
    unless `public_url` is set.
    """

    def _view(self, source: Source, base: str) -> SourceView:
        url = source.url_under(self._public_url(base))
        return SourceView(**source.model_dump(), url=url, revision=source.revision)

    def get(self, actor: Actor, base: str, tenant: str, name: str) -> SourceView:
        return self._view(self._find(actor, "read a tenant's set-up", tenant, name), base)

    def _secrets_of(self, source: Source) -> list[str]:
        return list(self._store.keyring.open(source.sealed, source.purpose))

    def page(
        self,
        actor: Actor,
        base: str,
        tenant: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> Page[SourceView]:
        actor.require("read a tenant's set-up", tenant=tenant)
        found = (
            source
            for source in self._catalog.sources.all()
            if tenant in (None, source.tenant) and actor.scope.tenant in (None, source.tenant)
        )
        page = page_of(found, lambda each: f"{each.tenant} {each.name}", limit, cursor)
        return Page(items=[self._view(each, base) for each in page.items], next=page.next)

    def _with_secrets(self, source: Source, secrets: list[str]) -> Source:
        secrets = list(dict.fromkeys(secret.strip() for secret in secrets))
        if not all(secrets):
            raise InvalidInput("A secret cannot be blank.")
        check_secret = SCHEMES[source.scheme].check_secret
        if check_secret is not None:
            for secret in secrets:
                check_secret(secret)
        for secret in secrets:
            key_of(secret, source.options)
        sealed = self._store.keyring.seal(secrets, source.purpose)
        return source.model_copy(update={"sealed": sealed, "secret_count": len(secrets)})

    async def put(
        self, actor: Actor, base: str, tenant: str, name: str, request: PutSource
    ) -> SourceView:
        actor.require("install", tenant=tenant)
        if check_name(name, "source") in (PLATFORM, TENANT_SOURCE):
            raise InvalidInput(f"The source name {name!r} is reserved. Choose another.")
        if request.scheme not in SCHEMES:
            raise InvalidInput(
                f"scheme: {request.scheme[:40]!r} is not one. "
                f"{suggestion(request.scheme, list(SCHEMES))}"
            )
        news: dict[str, Any] = {}

        def change(old: Source | None) -> Source:
            _check_revision(old, request.revision)
            news["replaced"] = old is not None
            if old is not None and request.keep_options:
                return self._made(actor, tenant, name, keeping_options(old, request), old)
            news["dropped_options"] = list(left_out(old, request)) if old else []
            return self._made(actor, tenant, name, request, old)

        source = await self._catalog.sources.update(check_tenant(tenant), name, change)
        await self._audit(actor, "put_source", tenant, source=name, scheme=request.scheme)
        return self._view(source, base).model_copy(update=news)

    def _made(
        self, actor: Actor, tenant: str, name: str, request: PutSource, old: Source | None
    ) -> Source:
        """The source that the request describes, in place of the `old` one."""
        options = options_of(request)
        most_rate = self._settings.source_rate_limit
        is_new_rate = old is None or old.options.rate_limit != request.rate_limit
        if is_new_rate and (request.rate_limit or 0) > most_rate and not actor.may("operate"):
            raise InvalidInput(f"rate_limit: at most {most_rate:g}.")
        secrets = request.secrets or (self._secrets_of(old) if old else None)
        if secrets is None:
            raise InvalidInput("secrets is required for a new source.")
        source = Source(
            tenant=tenant,
            name=name,
            scheme=request.scheme,
            sealed="",
            secret_count=0,
            options=options,
            created_at=self._clock.utc(),
        )
        return self._with_secrets(source, secrets)

    def _find(self, actor: Actor, action: str, tenant: str, name: str) -> Source:
        actor.require(action, tenant=tenant)
        return _existing(self._catalog.sources.get(tenant, name), tenant, name)

    async def rotate(
        self, actor: Actor, base: str, tenant: str, name: str, request: RotateSource
    ) -> SourceView:
        def rotated(old: Source) -> list[str]:
            # Sending the same secret twice must not push out the one that senders still use.
            older = [each for each in self._secrets_of(old) if each != request.secret.strip()]
            return [request.secret, *older[: request.keep]]

        source = await self._change_secrets(actor, "rotate_source", tenant, name, rotated)
        return self._view(source, base)

    async def retire(
        self, actor: Actor, base: str, tenant: str, name: str, request: RetireSecrets
    ) -> SourceView:
        """Leaves only the newest secret."""

        def newest(old: Source) -> list[str]:
            _check_revision(old, request.revision)
            return self._secrets_of(old)[:1]

        source = await self._change_secrets(actor, "retire_secrets", tenant, name, newest)
        return self._view(source, base)

    async def _change_secrets(
        self,
        actor: Actor,
        action: str,
        tenant: str,
        name: str,
        secrets_after: Callable[[Source], list[str]],
    ) -> Source:
        """`action` is the audit log's word for it."""
        self._find(actor, "install", tenant, name)

        def change(old: Source | None) -> Source:
            old = _existing(old, tenant, name)
            return self._with_secrets(old, secrets_after(old))

        source = await self._catalog.sources.update(tenant, name, change)
        await self._audit(actor, action, tenant, source=name)
        return source

    async def remove(self, actor: Actor, tenant: str, name: str) -> None:
        self._find(actor, "install", tenant, name)
        await self._catalog.sources.delete(tenant, name)
        for feed in (REFUSALS, SOURCE_WARNINGS):
            await self._store.feed(feed).remove(f"{tenant}.{name}")
        await self._audit(actor, "remove_source", tenant, source=name)

    async def refusals(
        self,
        actor: Actor,
        tenant: str,
        name: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> Page[RefusedDelivery]:
        found = await self._newest(REFUSALS, actor, tenant, name, limit, cursor)
        return page_of_feed(RefusedDelivery, found, limit)

    async def warnings(
        self,
        actor: Actor,
        tenant: str,
        name: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> Page[SourceWarning]:
        found = await self._newest(SOURCE_WARNINGS, actor, tenant, name, limit, cursor)
        return page_of_feed(SourceWarning, found, limit)

    async def _newest(
        self,
        feed: Collection[Any],
        actor: Actor,
        tenant: str,
        name: str | None,
        limit: int,
        cursor: str | None,
    ) -> list[Item]:
        actor.require("read a tenant's set-up", tenant=tenant)
        name = check_name(name, "source") if name else "*"
        pattern = f"{check_tenant(tenant)}.{name}"
        return await self._store.feed(feed).newest(pattern, limit, number_in(cursor))


def _check_revision(old: Source | None, revision: str | None) -> None:
    if revision not in (None, old.revision if old else ""):
        raise Conflict(
            "Nothing was saved: someone else has changed this source since you read it. "
            "Look at what it has now, and try again."
        )


def _existing(source: Source | None, tenant: str, name: str) -> Source:
    if source is None:
        raise NotFound(f"{tenant[:140]!r} has no source {name[:80]!r}.")
    return source
