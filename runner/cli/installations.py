"""Commands about installations."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from runner.cli.options import (
    Assignments,
    Json,
    OnlyApp,
    OnlyTenant,
    Tenant,
    assignments,
    fetch_pages,
)
from runner.cli.output import report, say, show_table, warn
from runner.client import Client
from runner.devtools.local.files import read_iparams
from runner.errors import InvalidInput
from runner.model.times import stamp
from runner.model.views import InstallationView


def install(
    app: str,
    /,
    *,
    tenant: Tenant,
    iparams: Path | None = None,
    set: Assignments = None,
    pin: int | None = None,
    unpin: bool = False,
    as_json: Json = False,
) -> None:
    """Create or update an installation. It gets only events that are sent afterwards.

    Parameters
    ----------
    iparams
        A JSON file that replaces all the iparams. A secret that it leaves out stays.
    pin
        Keep it on this version.
    unpin
        Let it follow the live version again.
    """
    if pin is not None and unpin:
        raise InvalidInput("Give --pin or --unpin, not both.")
    values = read_iparams(iparams) if iparams else None
    texts = assignments(set)
    version: int | Literal["live"] | None = "live" if unpin else pin
    with Client() as client:
        installed = client.install(tenant, app, values, set=texts, version=version)
    relation = "pinned to" if installed.pinned else "on"
    message = f"{app} is installed for {tenant}, {relation} version {installed.version}."
    report(installed, as_json, (message, "green"))
    for name in installed.missing_secrets:
        warn(f"Its runs wait for its developer to set {name}.")
    for name, connection in installed.connections.items():
        if connection.status == "needs_connection" and not as_json:
            say(
                f"Its runs wait for a connection: hookrunner connect {app} {name} --tenant {tenant}"
            )


def _connection_named(client: Client, tenant: str, app: str, name: str | None) -> str:
    if name is not None:
        return name
    names = list(client.installation(tenant, app).connections)
    if len(names) != 1:
        raise InvalidInput(f"Name a connection. {app} has {', '.join(names) or 'none'}.")
    return names[0]


def connect(
    app: str,
    connection: str | None = None,
    /,
    *,
    tenant: Tenant,
    return_url: str | None = None,
    as_json: Json = False,
) -> None:
    """Give the URL at which a tenant grants the app access. It works once, within 15 minutes.

    Parameters
    ----------
    connection
        By default, the app's only one.
    return_url
        Where the browser goes afterwards.
    """
    with Client() as client:
        name = _connection_named(client, tenant, app, connection)
        authorization = client.authorize(tenant, app, name, return_url=return_url)
    if not as_json:
        say(f"To connect {name}, open this in a browser:", errors=True)
    report(authorization, as_json, authorization.url)


def disconnect(
    app: str, connection: str | None = None, /, *, tenant: Tenant, as_json: Json = False
) -> None:
    """Erase a connection's tokens, and revoke them. Runs then wait for a new connection.

    Parameters
    ----------
    connection
        By default, the app's only one.
    """
    with Client() as client:
        done = client.disconnect(tenant, app, _connection_named(client, tenant, app, connection))
    report(done, as_json, done.detail)


def uninstall(app: str, /, *, tenant: Tenant, as_json: Json = False) -> None:
    """Remove an installation. Its state is wiped, and its unfinished runs are terminated."""
    with Client() as client:
        client.uninstall(tenant, app)
    report(
        {"tenant": tenant, "app": app, "deleted": True},
        as_json,
        f"{app} is uninstalled from {tenant}.",
    )


def pause(app: str, /, *, tenant: Tenant, as_json: Json = False) -> None:
    """Hold an installation's runs. Its events are kept."""
    with Client() as client:
        report(client.pause(tenant, app), as_json, f"{app} is paused for {tenant}.")


def resume(app: str, /, *, tenant: Tenant, as_json: Json = False) -> None:
    """Let the runs of an installation go on that is paused, or on hold."""
    with Client() as client:
        report(client.resume(tenant, app), as_json, f"{app} is running again for {tenant}.")


def _version_label(installation: InstallationView) -> str:
    suffix = " (pinned)" if installation.pinned else ""
    return f"{installation.version}{suffix}"


def _state(installation: InstallationView) -> str:
    if installation.suspended:
        return "suspended"
    if installation.paused:
        return "paused"
    return "on hold" if installation.on_hold else "active"


def _needs(installation: InstallationView) -> Iterator[str]:
    if installation.suspended:
        yield f"is suspended. {installation.suspended.reason}"
    if installation.health != "ok" and installation.health_since:
        since = stamp(installation.health_since.timestamp())
        yield f"has had trouble since {since}. {installation.health_cause}"
    for permission in installation.pending_permissions:
        yield f"waits for `accept`, since version {installation.pending_version} asks: {permission}"


def installations(*, tenant: OnlyTenant = None, app: OnlyApp = None, as_json: Json = False) -> None:
    """List installations, and say what each needs."""
    with Client() as client:
        page = fetch_pages(client.installations, tenant=tenant, app=app)
    show_table(
        page,
        as_json,
        "No installations. Make one with `hookrunner install APP --tenant T`.",
        {
            "TENANT": lambda installation: installation.tenant,
            "APP": lambda installation: installation.app,
            "VERSION": _version_label,
            "STATE": _state,
            "HEALTH": lambda installation: installation.health,
            "IPARAMS": lambda installation: installation.iparams,
        },
    )
    for each in () if as_json else page.items:
        for need in _needs(each):
            say(f"{each.app} for {each.tenant} {need}")
