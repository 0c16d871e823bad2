"""An app's secrets and tokens where there is no server: from the developer's own file, or fakes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from runner.devtools.local import files
from runner.errors import InvalidInput
from runner.model.base import Input
from runner.model.bundles import LOCAL_SECRETS
from runner.model.documents import read_text, read_toml, suggestion
from runner.model.events import PLATFORM, TENANT_SOURCE, value_at
from runner.model.manifest import Manifest
from runner.model.names import is_name
from runner.model.placeholders import fillings_of
from runner.runtime.accounts.provider import Provider
from runner.runtime.accounts.replies import ProviderError
from runner.runtime.accounts.supplies import GivenTokens, Supplies
from runner.runtime.context import LOCAL
from runner.runtime.network.messages import Transport

Replies = dict[str, dict[str, Any]]
"""For each connection: its `access_token`, and any fields that its `account` names."""


class _Connected(Input):
    model_config = ConfigDict(extra="allow")

    access_token: str


class SecretsFile(Input):
    """The contents of .secrets.toml."""

    secrets: dict[str, str] = {}
    iparams: dict[str, Any] = {}
    connections: dict[str, _Connected] = {}

    @classmethod
    def beside(cls, app: Path) -> "SecretsFile":
        file = files.named(app, LOCAL_SECRETS)
        if file is None:
            return cls()
        return read_toml(cls, read_text(files.read_bytes(file), file.name), file.name)

    def check_against(self, manifest: Manifest) -> None:
        for kind, given, known in (
            ("secret", self.secrets, manifest.secrets),
            ("connection", self.connections, list(manifest.connections)),
        ):
            if unknown := next((name for name in given if name not in known), None):
                raise InvalidInput(
                    f"{LOCAL_SECRETS}: the app has no {kind} {unknown[:80]!r}. "
                    + suggestion(unknown, known)
                )
        if missing := next((name for name in manifest.secrets if name not in self.secrets), None):
            raise InvalidInput(
                f'The app needs a secret. Put {missing} = "…" under [secrets] in {LOCAL_SECRETS}, '
                "in the app's folder, and keep that file out of version control."
            )

    async def supplies(
        self, manifest: Manifest, iparams: dict[str, Any], transport: Transport
    ) -> Supplies:
        """A connection by client credentials gets a real token, unless the file has one."""
        self.check_against(manifest)
        replies = {name: each.model_dump() for name, each in self.connections.items()}
        fillings = fillings_of(iparams, self.secrets)
        for name, spec in manifest.connections.items():
            if name not in replies and not spec.needs_the_tenant:
                try:
                    issued = await Provider(name, spec, fillings, transport).log_in(None)
                except ProviderError as error:
                    raise InvalidInput(f"The connection {name}: {error}") from None
                replies[name] = issued.reply.fields
        return supplies_of(manifest, self.secrets, replies)


def supplies_of(manifest: Manifest, secrets: Mapping[str, str], replies: Replies) -> Supplies:
    """The handler gets what it would on a server, and no more."""
    tokens = {}
    accounts = {}
    for name in manifest.connections.keys() & replies.keys():
        reply = replies[name]
        tokens[name] = str(reply.get("access_token", fake_token(name))).strip()
        paths = manifest.connections[name].account
        fields = {path: reply.get(path, value_at(reply, path)) for path in paths}
        accounts[name] = {path: value for path, value in fields.items() if value is not None}
    listed = {name: secrets[name] for name in manifest.secrets if name in secrets}
    return Supplies(listed, accounts, GivenTokens(tokens))


def fake_token(connection: str) -> str:
    return f"fake-{connection}-token"


def fake_sources(manifest: Manifest) -> dict[str, str]:
    """A URL for each source that the app names in full."""
    names = (name for each in manifest.on for name in each.sources or ())
    plain = (name for name in names if is_name(name) and name not in (PLATFORM, TENANT_SOURCE))
    return {name: f"https://hookrunner.example/hooks/{LOCAL}/{name}" for name in plain}
