"""Commands about who has access, and to what: `token`, `audit`, `key` and `tenant`."""

import sys
from typing import Literal

from cyclopts import App

from runner.cli.options import Json, Limit, OnlyTenant, gather
from runner.cli.output import report, say, show_table
from runner.client import Client
from runner.errors import InvalidInput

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


@token.command(name="list")
def list_tokens(*, as_json: Json = False) -> None:
    """List tokens."""
    with Client() as client:
        show_table(
            gather(client.tokens),
            as_json,
            "No tokens.",
            {
                "ID": lambda x: x.id,
                "NAME": lambda x: x.name,
                "ROLE": lambda x: x.role,
                "TENANT": lambda x: x.tenant,
                "EXPIRES": lambda x: "revoked" if x.revoked else x.expires_at or "never",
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
            gather(client.audit, limit, tenant=tenant),
            as_json,
            "Nothing has been done yet.",
            {
                "TIME": lambda x: x.time,
                "ACTOR": lambda x: x.actor,
                "ACTION": lambda x: x.action,
                "TENANT": lambda x: x.tenant,
                "APP": lambda x: x.app,
                "DETAILS": lambda x: x.details or None,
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
            gather(client.tenants),
            as_json,
            "No tenants. One exists once it is used.",
            {
                "TENANT": lambda x: x.name,
                "INSTALLATIONS": lambda x: x.installations,
                "QUOTA USED": lambda x: f"{x.stored_bytes / x.quota_bytes:.1%}",
                "RECORDING": lambda x: "on" if x.record else "off",
            },
        )


@tenant.command
def recording(name: str, state: Literal["on", "off"], /, *, as_json: Json = False) -> None:
    """Turn the recording of a tenant's calls on or off."""
    with Client() as client:
        report(
            client.set_recording(name, state == "on"), as_json, f"Recording is {state} for {name}."
        )


@tenant.command
def erase(name: str, /, *, yes: bool = False, as_json: Json = False) -> None:
    """Erase a tenant and all its data, for good.

    Parameters
    ----------
    yes
        Do not ask first.
    """
    if not yes and sys.stdin.isatty():
        say(f"This erases all of {name}'s data for good. Type its name to go on:", errors=True)
        yes = sys.stdin.readline().strip() == name
    if not yes:
        raise InvalidInput("Nothing was erased. Confirm with --yes.")
    with Client() as client:
        client.erase_tenant(name)
    report({"tenant": name, "deleted": True}, as_json, f"Erased {name}.")
