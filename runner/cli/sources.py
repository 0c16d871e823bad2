"""`source`: a tenant's signed webhook URLs."""

import base64
import secrets
import sys
from typing import Annotated

from cyclopts import App, Parameter

from runner.cli.options import Json, Limit, OnlyTenant, Tenant, fetch_pages
from runner.cli.output import report, show_table, warn
from runner.client import Client
from runner.errors import InvalidInput
from runner.model.views import SourceView

source = App(name="source", help="Manage a tenant's signed webhook URLs.")
_SECRET_HELP = 'The secret; "-" reads standard input. By default one is made, for the sender.'
_SENDER_CHOOSES = {
    "stripe": "Stripe",
    "slack": "Slack",
    "shopify": "Shopify",
    "twilio": "Twilio",
    "meta": "Meta",
    "zoom": "Zoom",
    "paddle": "Paddle",
    "hubspot": "HubSpot",
    "paypal": "PayPal",
}
_BASIC_AUTH_SCHEMES = ("basic", "chargebee")
_BYTE_ORDER_MARK = "\ufeff"


def _read_secret(argument: str) -> str:
    if argument == "-":
        return sys.stdin.readline().removeprefix(_BYTE_ORDER_MARK).strip()
    return argument


def _make_secret(scheme: str) -> str:
    if scheme == "sns":
        raise InvalidInput("The secret for SNS is the topic's ARN: give it with --secret.")
    if scheme in _SENDER_CHOOSES:
        raise InvalidInput(
            f"{_SENDER_CHOOSES[scheme]} chooses the secret: give it with --secret. If it wants "
            "the URL first, add the source with any secret, then `hookrunner source rotate "
            "--keep 0`."
        )
    if scheme == "standard":
        return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
    secret = secrets.token_hex(24)
    if scheme in _BASIC_AUTH_SCHEMES:
        return f"hookrunner:{secret}"
    return secret


def _show_source(view: SourceView, made_secret: str | None, as_json: bool) -> None:
    summary = view.model_dump()
    text = view.url
    if view.scheme == "token" or (view.scheme == "monday" and made_secret):
        text += f"?token={made_secret or '<the secret>'}"
    if made_secret:
        summary["secret"] = made_secret
        text += f"\nIts secret, shown this once: {made_secret}"
    report(summary, as_json, text)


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
    signs: str | None = None,
    header_format: str | None = None,
    timestamp_from: str | None = None,
    secret_encoding: str | None = None,
    echo: str | None = None,
    parse_json: bool = False,
    status: int | None = None,
    content_type: str | None = None,
    reply_from: str | None = None,
    reply_timeout: str | None = None,
    keep_options: bool = False,
    as_json: Json = False,
) -> None:
    """Add or replace a source, and print its URL.

    Parameters
    ----------
    scheme
        standard, stripe, github, shopify, slack, twilio, chargebee, cloudevents, meta, zoom,
        monday, paddle, hubspot, sns, paypal, hmac, basic, bearer or token. By default, the source's
        name.
    header
        For hmac and bearer: the header that holds the signature or the token.
    hash
        For hmac: sha256, sha1 or sha512.
    encoding
        For hmac: hex or base64.
    prefix
        For hmac: what comes before the signature, such as "sha256=".
    type_from
        Where the event's type is: a dotted path into the body, "header:Name" or "query:name".
    id_from
        Where its ID is, in the same way.
    tolerance
        How far a signature's timestamp may be off. By default 5m.
    rate_limit
        Deliveries a second.
    signs
        For hmac: the signed text, of {timestamp}, {id}, {method}, {url}, {header:Name} and {body}.
    header_format
        For hmac: the header's form, such as "t={timestamp},v1={signature}".
    timestamp_from
        For hmac: "header:Name", if the timestamp has a header of its own.
    secret_encoding
        For hmac: text, or hex or base64 if the secret is to be decoded into the key.
    echo
        For hmac, basic, bearer and token: where a handshake has the text that it wants back.
    parse_json
        Parse a body that is JSON, or lines of it, whatever it is labelled.
    status
        The status of the receipt. By default, the scheme's.
    content_type
        Its type. With XML the body is an empty Response element; with any but JSON it is empty.
    reply_from
        The app whose handler answers the sender.
    reply_timeout
        How long that may take, before the sender gets the receipt instead.
    keep_options
        If the source exists, keep its scheme, and each option that is not given.
    """
    if keep_options and scheme is None:
        with Client() as client:
            scheme = _scheme_of(client, tenant, name)
    scheme = (scheme or name).lower()
    if secret:
        made_secret = None
        values = [_read_secret(argument) for argument in secret]
    else:
        made_secret = _make_secret(scheme)
        values = [made_secret]
    with Client() as client:
        view = client.put_source(
            tenant,
            name,
            scheme,
            values,
            type_from=type_from,
            id_from=id_from,
            rate_limit=rate_limit,
            header=header,
            hash=hash,
            encoding=encoding,
            prefix=prefix,
            tolerance=tolerance,
            signs=signs,
            header_format=header_format,
            timestamp_from=timestamp_from,
            secret_encoding=secret_encoding,
            echo=echo,
            parse_json=parse_json or None,
            status=status,
            content_type=content_type,
            reply_from=reply_from,
            reply_timeout=reply_timeout,
            keep_options=keep_options or None,
        )
    _show_source(view, made_secret, as_json)
    if view.replaced:
        warn("It has replaced a source, whose secrets no longer work.")
    if dropped := ", ".join(view.dropped_options):
        warn(f"It lacks that one's {dropped}. --keep-options would have kept them.")


def _scheme_of(client: Client, tenant: str, name: str) -> str:
    """Empty if there is no such source."""
    existing = fetch_pages(client.sources, tenant=tenant).items
    return next((view.scheme for view in existing if view.name == name), "")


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
        scheme = _scheme_of(client, tenant, name)
        value = _make_secret(scheme) if secret is None else _read_secret(secret)
        rotated = client.rotate_source(tenant, name, value, keep=keep)
    made_secret = None if secret else value
    _show_source(rotated, made_secret, as_json)


@source.command
def retire(name: str, /, *, tenant: Tenant, as_json: Json = False) -> None:
    """Stop accepting every secret of a source but its newest."""
    with Client() as client:
        report(client.retire_secrets(tenant, name), as_json, "Only its newest secret works now.")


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
            fetch_pages(client.sources, tenant=tenant),
            as_json,
            "No sources. Add one with `hookrunner source add github --tenant T`.",
            {
                "TENANT": lambda source: source.tenant,
                "SOURCE": lambda source: source.name,
                "SCHEME": lambda source: source.scheme,
                "URL": lambda source: source.url,
            },
        )


@source.command
def refusals(
    name: str | None = None, /, *, tenant: Tenant, limit: Limit = 20, as_json: Json = False
) -> None:
    """List recent deliveries that were refused, and why."""
    with Client() as client:
        show_table(
            fetch_pages(client.refusals, limit, tenant=tenant, source=name),
            as_json,
            "No delivery has been refused lately.",
            {
                "TIME": lambda refusal: refusal.time,
                "SOURCE": lambda refusal: refusal.source,
                "STATUS": lambda refusal: refusal.status,
                "REASON": lambda refusal: refusal.reason,
            },
        )


@source.command
def warnings(
    name: str | None = None, /, *, tenant: Tenant, limit: Limit = 20, as_json: Json = False
) -> None:
    """List what was amiss with recent deliveries that were not refused."""
    with Client() as client:
        show_table(
            fetch_pages(client.source_warnings, limit, tenant=tenant, source=name),
            as_json,
            "No warnings lately.",
            {
                "TIME": lambda warning: warning.time,
                "SOURCE": lambda warning: warning.source,
                "CORRELATION ID": lambda warning: warning.correlation_id,
                "WARNING": lambda warning: warning.reason,
            },
        )
