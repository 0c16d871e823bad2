"""Sets, lists and removes the secrets of an app's developer. None is ever read back."""

import re

from runner.errors import InvalidInput, LimitReached, NotFound
from runner.model.base import Page
from runner.model.catalog import AppSecret, secret_purpose
from runner.model.documents import suggestion
from runner.model.manifest import MAX_APP_SECRETS
from runner.model.names import SECRET_NAME
from runner.model.requests import PutSecret
from runner.model.views import SecretView
from runner.operations.access import Actor
from runner.operations.apps import Apps
from runner.operations.parts import Operation, Parts

_MAX_STORED = 2 * MAX_APP_SECRETS
"""Versions may differ in which they list."""


class AppSecrets(Operation):
    def __init__(self, parts: Parts, apps: Apps) -> None:
        super().__init__(parts)
        self._apps = apps

    def _view(self, app: str, name: str) -> SecretView:
        stored = self._catalog.secrets.get(app, name)
        versions = self._catalog.versions.within(app).values()
        return SecretView(
            app=app,
            name=name,
            declared=any(name in version.manifest.secrets for version in versions),
            updated_at=stored.updated_at if stored else None,
        )

    def page(self, actor: Actor, app: str) -> Page[SecretView]:
        """Those that are set, and those that the live version or the latest lacks."""
        found = self._apps.find(actor, "read code", app)
        names = set(self._catalog.secrets.within(app))
        for number in (found.live, found.latest):
            if version := self._catalog.versions.get(app, number):
                names.update(version.manifest.secrets)
        return Page(items=[self._view(app, name) for name in sorted(names)])

    async def put(self, actor: Actor, app: str, name: str, request: PutSecret) -> SecretView:
        self._apps.find(actor, "deploy", app)
        if not re.fullmatch(SECRET_NAME, name):
            # It is not quoted, since someone may have swapped the name and the value.
            raise InvalidInput(
                "A secret's name has 1 to 64 letters, digits, '_' and '-', starting with a letter."
            )
        value = request.value.strip()
        if not value:
            raise InvalidInput("A secret cannot be blank.")
        stored = self._catalog.secrets.within(app)
        if name not in stored and len(stored) >= _MAX_STORED:
            raise LimitReached(f"An app may have {_MAX_STORED} secrets. Remove an old one first.")
        if "\n" in value:  # some parsers need the last line break of a PEM file
            value = request.value
        sealed = self._store.keyring.seal(value, secret_purpose(app, name))
        secret = AppSecret(app=app, name=name, sealed=sealed, updated_at=self._clock.utc())
        await self._catalog.secrets.put(app, name, secret)
        await self._audit(actor, "set_secret", app=app, name=name)
        return self._view(app, name)

    async def remove(self, actor: Actor, app: str, name: str) -> None:
        self._apps.find(actor, "deploy", app)
        names = list(self._catalog.secrets.within(app))
        if name not in names:
            raise NotFound(f"{app} has no secret {name[:80]!r}. {suggestion(name, names)}")
        await self._catalog.secrets.delete(app, name)
        await self._audit(actor, "remove_secret", app=app, name=name)
