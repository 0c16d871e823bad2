"""Commands about installations."""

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
from runner.cli.output import report, show_table
from runner.client import Client
from runner.devtools.local.files import read_iparams
from runner.errors import InvalidInput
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
    """Let a paused installation's runs go on."""
    with Client() as client:
        report(client.resume(tenant, app), as_json, f"{app} is running again for {tenant}.")


def _version_label(installation: InstallationView) -> str:
    suffix = " (pinned)" if installation.pinned else ""
    return f"{installation.version}{suffix}"


def installations(*, tenant: OnlyTenant = None, app: OnlyApp = None, as_json: Json = False) -> None:
    """List installations."""
    with Client() as client:
        show_table(
            fetch_pages(client.installations, tenant=tenant, app=app),
            as_json,
            "No installations. Make one with `hookrunner install APP --tenant T`.",
            {
                "TENANT": lambda installation: installation.tenant,
                "APP": lambda installation: installation.app,
                "VERSION": _version_label,
                "STATE": lambda installation: "paused" if installation.paused else "active",
                "IPARAMS": lambda installation: installation.iparams,
            },
        )
