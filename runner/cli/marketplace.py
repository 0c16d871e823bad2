"""Commands about a marketplace: `accept`, `suspend`, `unsuspend`, `notices`, `usage`, `whoami`."""

import sys

from runner.cli.options import Json, Limit, OnlyApp, OnlyTenant, Tenant, When, fetch_pages, moment
from runner.cli.output import report, show_table
from runner.client import Client
from runner.errors import InvalidInput
from runner.model.base import Page
from runner.model.usage import as_csv


def accept(app: str, /, *, tenant: Tenant, as_json: Json = False) -> None:
    """Accept what the live version asks for beyond the installation's. `installations` shows it."""
    with Client() as client:
        before = client.installation(tenant, app)
        after = client.accept(tenant, app, version=before.pending_version)
    lines = [f"Accepted: {each}" for each in before.pending_permissions]
    lines = lines or ["There was nothing to accept."]
    lines.append(f"{app} is on version {after.version} for {tenant}.")
    if before.pending_version not in (None, after.version):
        lines.append("It moves once `hookrunner install` gives it the new version's iparams.")
    report(after, as_json, "\n".join(lines))


def suspend(app: str, /, *, tenant: Tenant, reason: str = "", as_json: Json = False) -> None:
    """Pause an installation so that its tenant cannot resume it. `app suspend` does so for all.

    Parameters
    ----------
    reason
        What the tenant is told.
    """
    with Client() as client:
        suspended = client.suspend(tenant, app, reason=reason)
    report(suspended, as_json, f"{app} is suspended for {tenant}. Its events wait.")


def unsuspend(app: str, /, *, tenant: Tenant, as_json: Json = False) -> None:
    """Lift an installation's suspension."""
    with Client() as client:
        installation = client.unsuspend(tenant, app)
    message = f"{app} is not suspended for {tenant}."
    if installation is None:
        report({"app": app, "tenant": tenant, "installed": False}, as_json, message)
        return
    if installation.suspended:
        message = f"The whole of {app} is still suspended: hookrunner app unsuspend {app}"
    elif installation.paused:
        message += " It is still paused."
    report(installation, as_json, message)


def notices(
    *, tenant: OnlyTenant = None, app: OnlyApp = None, limit: Limit = 20, as_json: Json = False
) -> None:
    """List notices, newest first."""
    with Client() as client:
        show_table(
            fetch_pages(client.notices, limit, tenant=tenant, app=app),
            as_json,
            "No notices.",
            {
                "TIME": lambda notice: notice.time,
                "KIND": lambda notice: notice.kind,
                "MESSAGE": lambda notice: notice.message,
            },
        )


def usage(
    *,
    tenant: OnlyTenant = None,
    app: OnlyApp = None,
    since: When = None,
    until: When = None,
    csv: bool = False,
    as_json: Json = False,
) -> None:
    """Show usage by tenant, app and hour.

    Parameters
    ----------
    csv
        Print CSV.
    """
    if csv and as_json:
        raise InvalidInput("Give --csv or --json, not both.")
    span = (moment(since), moment(until))
    items = []
    cursor = None
    with Client() as client:
        while True:
            page = client.usage(tenant=tenant, app=app, since=span[0], until=span[1], cursor=cursor)
            items += page.items
            if (cursor := page.next) is None:
                break
    if csv:
        sys.stdout.write(as_csv(items))
        return
    show_table(
        Page(items=items),
        as_json,
        "Nothing was used.",
        {
            "HOUR": lambda each: each.hour,
            "TENANT": lambda each: each.tenant,
            "APP": lambda each: each.app,
            "RUNS": lambda each: each.runs,
            "ATTEMPTS": lambda each: each.attempts,
            "CPU MS": lambda each: round(each.cpu_ms),
            "HTTP CALLS": lambda each: each.http_calls,
        },
    )


def whoami(*, as_json: Json = False) -> None:
    """Show the token's role, and a developer's test tenant."""
    with Client() as client:
        token = client.me()
    lines = [f"{token.name}, with the role {token.role}."]
    if token.tenant:
        lines.append(f"Tenant: {token.tenant}")
    if token.test_tenant:
        lines.append(f"Test tenant: {token.test_tenant}")
    report(token, as_json, "\n".join(lines))
