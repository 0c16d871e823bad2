"""`source`: a tenant's signed webhook URLs."""

import base64
import secrets
import sys
from typing import Annotated

from cyclopts import App, Parameter

from runner.cli.options import Json, Limit, OnlyTenant, Tenant, gather
from runner.cli.output import report, show_table
from runner.client import Client
from runner.errors import InvalidInput
from runner.model.views import SourceView

source = App(name="source", help="Manage a tenant's signed webhook URLs.")
_SECRET_HELP = 'The secret; "-" reads standard input. By default one is made, for the sender.'
_SENDER_CHOOSES = ("stripe", "slack", "shopify", "twilio")


def _secret(given: str | None, scheme: str) -> str:
    if given is not None:
        return sys.stdin.readline().removeprefix("\ufeff").strip() if given == "-" else given
    if scheme in _SENDER_CHOOSES:
        raise InvalidInput(
            f"{scheme.title()} chooses the secret: give it with --secret. If it wants the URL "
            "first, add the source with any secret, then `hookrunner source rotate --keep 0`."
        )
    if scheme == "standard":
        return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
    return ("hookrunner:" if scheme in ("basic", "chargebee") else "") + secrets.token_hex(24)


def _show(view: SourceView, made: str | None, as_json: bool) -> None:
    note = f"\nIts secret, shown this once: {made}" if made else ""
    report(view.model_dump() | ({"secret": made} if made else {}), as_json, view.url + note)


@source.command
def add(
    name: str,
    /,
    *,
    tenant: Tenant,
    scheme: str | None = None,
    secret: Annotated[
        list[str] | None, Parameter(help=_SECRET_HELP, allow_leading_hyphen=True, json_list=False)
    ] = None,
    header: str | None = None,
    hash: str | None = None,
    encoding: str | None = None,
    prefix: str | None = None,
    type_from: str | None = None,
    id_from: str | None = None,
    tolerance: str | None = None,
    rate_limit: float | None = None,
    as_json: Json = False,
) -> None:
    """Add or replace a source, and print its URL.

    Parameters
    ----------
    scheme
        standard, stripe, github, shopify, slack, twilio, chargebee, cloudevents, hmac, basic or
        bearer. By default, the source's name.
    header
        For hmac and bearer: the header that holds the signature or the token.
    hash
        For hmac: sha256, sha1 or sha512.
    encoding
        For hmac: hex or base64.
    prefix
        For hmac: what comes before the signature, such as "sha256=".
    type_from
        Where the event's type is: a dotted path into the body, or "header:Name".
    id_from
        Where its ID is, in the same way.
    tolerance
        How far a signature's timestamp may be off. By default 5m.
    rate_limit
        Deliveries a second.
    """
    scheme = (scheme or name).lower()
    values = [_secret(each, scheme) for each in secret] if secret else [_secret(None, scheme)]
    options = {
        "header": header,
        "hash": hash,
        "encoding": encoding,
        "prefix": prefix,
        "tolerance": tolerance,
    }
    with Client() as client:
        view = client.put_source(
            tenant,
            name,
            scheme,
            values,
            type_from=type_from,
            id_from=id_from,
            rate_limit=rate_limit,
            **options,
        )
    _show(view, None if secret else values[0], as_json)


@source.command
def rotate(
    name: str,
    /,
    *,
    tenant: Tenant,
    secret: Annotated[str | None, Parameter(help=_SECRET_HELP, allow_leading_hyphen=True)] = None,
    keep: int = 1,
    as_json: Json = False,
) -> None:
    """Add a secret to a source.

    Parameters
    ----------
    keep
        How many older secrets stay valid.
    """
    with Client() as client:
        schemes = {each.name: each.scheme for each in gather(client.sources, tenant=tenant).items}
        value = _secret(secret, schemes.get(name, ""))
        _show(
            client.rotate_source(tenant, name, value, keep=keep), None if secret else value, as_json
        )


@source.command
def remove(name: str, /, *, tenant: Tenant, as_json: Json = False) -> None:
    """Remove a source. Its URL then answers 404."""
    with Client() as client:
        client.remove_source(tenant, name)
    report(
        {"tenant": tenant, "name": name, "deleted": True}, as_json, f"Removed {name} from {tenant}."
    )


@source.command(name="list")
def list_sources(*, tenant: OnlyTenant = None, as_json: Json = False) -> None:
    """List sources, with their URLs."""
    with Client() as client:
        show_table(
            gather(client.sources, tenant=tenant),
            as_json,
            "No sources. Add one with `hookrunner source add github --tenant T`.",
            {
                "TENANT": lambda x: x.tenant,
                "SOURCE": lambda x: x.name,
                "SCHEME": lambda x: x.scheme,
                "URL": lambda x: x.url,
            },
        )


@source.command
def refusals(
    name: str | None = None, /, *, tenant: Tenant, limit: Limit = 20, as_json: Json = False
) -> None:
    """List recent deliveries that were refused, and why."""
    with Client() as client:
        show_table(
            gather(client.refusals, limit, tenant=tenant, source=name),
            as_json,
            "No delivery has been refused lately.",
            {
                "TIME": lambda x: x.time,
                "SOURCE": lambda x: x.source,
                "STATUS": lambda x: x.status,
                "REASON": lambda x: x.reason,
            },
        )
