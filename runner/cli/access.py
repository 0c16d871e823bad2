"""Commands about who has access, and to what: `token`, `audit`, `key` and `tenant`."""

import sys
from datetime import datetime
from typing import Literal

from cyclopts import App

from runner.cli.options import Json, Limit, OnlyTenant, fetch_pages
from runner.cli.output import report, say, show_table
from runner.client import Client
from runner.errors import InvalidInput
from runner.model.catalog import Token

token = App(name="token", help="Create, list and revoke tokens.")
key = App(name="key", help="Rotate the key that secrets are encrypted with.")
tenant = App(name="tenant", help="List tenants, turn recordings off, or erase one.")


@token.command
def create(
    *,
    role: Literal["operator", "viewer", "developer", "tenant"],
    name: str | None = None,
    tenant: str | None = None,
    expires_in: str | None = None,
    as_json: Json = False,
) -> None:
    """Create a token. It is shown this once.

    Parameters
    ----------
    name
        Who holds it. Developer tokens with one name own the same apps.
    tenant
        For the role tenant: which one.
    expires_in
        Such as "90d". By default it does not expire.
    """
    with Client() as client:
        made = client.create_token(role, name=name, tenant=tenant, expires_in=expires_in)
    say(f"Made {made.id}. The token is shown this once.", errors=True)
    report(made, as_json, made.token)


def _expiry(token: Token) -> datetime | str:
    if token.revoked:
        return "revoked"
    return token.expires_at or "never"


@token.command(name="list")
def list_tokens(*, as_json: Json = False) -> None:
    """List tokens."""
    with Client() as client:
        show_table(
            fetch_pages(client.tokens),
            as_json,
            "No tokens.",
            {
                "ID": lambda token: token.id,
                "NAME": lambda token: token.name,
                "ROLE": lambda token: token.role,
                "TENANT": lambda token: token.tenant,
                "EXPIRES": _expiry,
            },
        )


@token.command
def revoke(id: str, /, *, as_json: Json = False) -> None:
    """Revoke a token, by its ID."""
    with Client() as client:
        client.revoke_token(id)
    report({"id": id, "revoked": True}, as_json, f"Revoked {id}.")


def audit(*, tenant: OnlyTenant = None, limit: Limit = 50, as_json: Json = False) -> None:
    """Show the audit log, newest first."""
    with Client() as client:
        show_table(
            fetch_pages(client.audit, limit, tenant=tenant),
            as_json,
            "Nothing has been done yet.",
            {
                "TIME": lambda entry: entry.time,
                "ACTOR": lambda entry: entry.actor,
                "ACTION": lambda entry: entry.action,
                "TENANT": lambda entry: entry.tenant,
                "APP": lambda entry: entry.app,
                "DETAILS": lambda entry: entry.details or None,
            },
        )


@key.command
def rotate(*, as_json: Json = False) -> None:
    """Encrypt every stored secret again, with the newest key. An embedded service makes one."""
    with Client() as client:
        done = client.rotate_key()
    report(done, as_json, f"Encrypted {done.resealed} record(s) again, with the key {done.key_id}.")


@tenant.command(name="list")
def list_tenants(*, as_json: Json = False) -> None:
    """List tenants, with how much of their quota they use."""
    with Client() as client:
        show_table(
            fetch_pages(client.tenants),
            as_json,
            "No tenants. One exists once it is used.",
            {
                "TENANT": lambda tenant: tenant.name,
                "INSTALLATIONS": lambda tenant: tenant.installations,
                "QUOTA USED": lambda tenant: f"{tenant.stored_bytes / tenant.quota_bytes:.1%}",
                "RECORDING": lambda tenant: "on" if tenant.record else "off",
            },
        )


@tenant.command
def recording(name: str, state: Literal["on", "off"], /, *, as_json: Json = False) -> None:
    """Turn the recording of a tenant's calls on or off."""
    with Client() as client:
        updated = client.set_recording(name, state == "on")
    report(updated, as_json, f"Recording is {state} for {name}.")


@tenant.command
def erase(name: str, /, *, yes: bool = False, as_json: Json = False) -> None:
    """Erase a tenant and all its data, for good.

    Parameters
    ----------
    yes
        Do not ask first.
    """
    confirmed = yes
    if not confirmed and sys.stdin.isatty():
        say(f"This erases all of {name}'s data for good. Type its name to go on:", errors=True)
        confirmed = sys.stdin.readline().strip() == name
    if not confirmed:
        raise InvalidInput("Nothing was erased. Confirm with --yes.")
    with Client() as client:
        client.erase_tenant(name)
    report({"tenant": name, "deleted": True}, as_json, f"Erased {name}.")
