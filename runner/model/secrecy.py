"""Finds where a manifest names a credential that it lacks, or would let one out."""

from collections.abc import Iterator

from runner.model.connections import Connection
from runner.model.documents import Place, suggestion
from runner.model.iparams import secret_names, unreadable_names
from runner.model.manifest import Manifest
from runner.model.network import NetworkRule, is_one_domain
from runner.model.placeholders import IPARAMS, SECRETS, TOKEN, names_after


def secrecy_faults(manifest: Manifest) -> Iterator[tuple[Place, str]]:
    """Each fault, with the place of its key."""
    for position, rule in enumerate(manifest.network):
        for key, fault in _faults_of_entry(manifest, rule):
            yield ("network", position, key), fault
    for name, connection in manifest.connections.items():
        for fault in _faults_of_connection(manifest, connection):
            yield ("connections", name), f"connections.{name}: {fault}"


def _undeclared(manifest: Manifest, placeholders: list[str]) -> Iterator[str]:
    for name in names_after(IPARAMS, placeholders):
        if name not in manifest.iparams:
            yield f"there is no iparam {name!r}. {suggestion(name, list(manifest.iparams))}"
    if any(name not in manifest.secrets for name in names_after(SECRETS, placeholders)):
        # The name is not quoted, since someone may have written the secret itself in its place.
        yield (
            "it names a secret that `secrets` does not list. Write the secret's name, never its "
            'value, and list that name at the top, as in secrets = ["client_secret"].'
        )


def _faults_of_entry(manifest: Manifest, rule: NetworkRule) -> Iterator[tuple[str, str]]:
    key = next((key for key in ("headers", "query", "basic_auth") if getattr(rule, key)), "")
    for fault in _undeclared(manifest, rule.placeholders):
        yield key, fault
    if rule.iparam in unreadable_names(manifest.iparams):
        yield "iparam", f"the handler must read {rule.iparam} to call it. Remove its `readable`."
    connection = manifest.connections.get(rule.connection or "")
    if rule.connection is not None and connection is None:
        known = suggestion(rule.connection, list(manifest.connections))
        yield "connection", f"there is no [connections.{rule.connection[:80]}]. {known}"
    has_developers_secret = bool(names_after(SECRETS, rule.placeholders))
    has_developers_token = connection is not None and connection.is_the_developers_own
    if (has_developers_secret or has_developers_token) and not is_one_domain(rule.host or "*"):
        fault = (
            "this would send the app's own secret to a host that a tenant can choose. Give the "
            "entry a fixed `host`, or use an iparam of the tenant's."
        )
        yield key if has_developers_secret else "connection", fault


def _faults_of_connection(manifest: Manifest, connection: Connection) -> Iterator[str]:
    shown = connection.shown_placeholders
    every = [*shown, *connection.sent_placeholders]
    yield from _undeclared(manifest, every)
    if TOKEN in every:
        yield "{token} belongs in a [[network]] entry."
    secret_iparams = secret_names(manifest.iparams).intersection(names_after(IPARAMS, shown))
    if secret_iparams or names_after(SECRETS, shown):
        yield (
            "its URLs, `authorize_params` and `client_id` are shown to people, so they cannot "
            "hold a secret."
        )
