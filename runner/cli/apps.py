"""Commands about apps: `deploy`, `rollback` and `app`."""

from pathlib import Path

from cyclopts import App

from runner.cli.app_secrets import secret
from runner.cli.backtests import run_backtest, show_backtest
from runner.cli.options import Json, fetch_pages
from runner.cli.output import report, say, show_json, show_table, warn
from runner.client import Client
from runner.devtools.local.data_files import left_out_warnings
from runner.devtools.local.files import app_root, read_app
from runner.errors import InvalidInput
from runner.model.fixtures import Backtest
from runner.model.views import Deployment, VersionView


def deploy(
    path: Path = Path(),
    /,
    *,
    backtest: int | None = None,
    dry_run: bool = False,
    force: bool = False,
    canary: float | None = None,
    audience: str | None = None,
    as_json: Json = False,
) -> int:
    """Upload a version and make it live.

    Parameters
    ----------
    path
        A .py file, or a folder with app.toml.
    backtest
        First play the app's last N runs against it. New failures stop the deploy.
    dry_run
        With --backtest: only report.
    force
        Deploy despite new failures. Installations that lack an iparam stay on their old version.
    canary
        Give it to this percentage of installations. If it fails clearly more, it rolls itself back.
    audience
        The only tenants that may see and install the app, apart by commas.
    """
    if dry_run and backtest is None:
        raise InvalidInput(
            "--dry-run goes with --backtest N. To check an app, use `hookrunner check`."
        )
    files = read_app(path)
    with Client() as client:
        tested = None
        if backtest is not None:
            tested = run_backtest(client, files, backtest)
            show_backtest(tested, as_json)
            may_deploy = tested.passed or force
            if dry_run or not may_deploy:
                _report_not_deployed(tested, dry_run, as_json)
                return 0 if tested.passed else 1
        tenants = None if audience is None else audience.replace(",", " ").split()
        deployment = client.deploy(files, force=force, canary=canary, audience=tenants)
    warnings = deployment.warnings + left_out_warnings(app_root(path), files)
    deployment = deployment.model_copy(update={"warnings": warnings})
    if as_json:
        summary = deployment.model_dump()
        if tested is not None:
            summary["backtest"] = tested
        show_json(summary)
    else:
        _show_deployment(deployment)
    return 0


def _report_not_deployed(tested: Backtest, dry_run: bool, as_json: bool) -> None:
    message = "Nothing was deployed."
    if not dry_run:
        advice = "Try again" if tested.error else "Fix the failures"
        message += f" {advice}, or use --force."
    summary = {"app": tested.app, "version": None, "status": "not_deployed", "backtest": tested}
    report(summary, as_json, message)


def _show_deployment(deployment: Deployment) -> None:
    name = f"{deployment.app} version {deployment.version}"
    if deployment.canary is not None:
        say((f"{name} is a canary for {deployment.canary.percent:g}% of installations.", "green"))
        say(f"End it with `hookrunner promote {deployment.app}` or `rollback`.")
    elif deployment.status == "live":
        say((f"{name} is live.", "green"))
    else:
        say((f"{name} waits for the operator's approval: {deployment.approval_id}", "yellow"))
    for kind, items in deployment.asks_for.items():
        say(f"  new {kind}: {', '.join(items)}")
    for warning in deployment.warnings:
        warn(warning)
    for missing in deployment.missing_secrets:
        command = f"hookrunner app secret set {deployment.app} {missing} -"
        say((f"The secret {missing} is missing, and runs wait for it: {command}", "yellow"))
    if deployment.awaiting_consent:
        say(f"{deployment.awaiting_consent} installation(s) get it once their tenants accept it.")
    if deployment.held:
        say(
            "These stay on their old version until their iparams are updated: "
            f"{', '.join(deployment.held)}"
        )


def rollback(
    app: str, /, *, to: int | None = None, force: bool = False, as_json: Json = False
) -> None:
    """Go back to an earlier version, or end a canary.

    Parameters
    ----------
    to
        The version. By default, the one before the live one.
    force
        Installations that lack an iparam stay on their version.
    """
    with Client() as client:
        deployment = client.rollback(app, version=to, force=force)
    if as_json:
        show_json(deployment)
    else:
        _show_deployment(deployment)


def promote(app: str, /, *, force: bool = False, as_json: Json = False) -> None:
    """Make an app's canary its live version.

    Parameters
    ----------
    force
        Installations that lack an iparam stay on their version.
    """
    with Client() as client:
        deployment = client.promote(app, force=force)
    if as_json:
        show_json(deployment)
    else:
        _show_deployment(deployment)


app = App(name="app", help="List, suspend and delete apps; set their secrets and audiences.")
app.command(secret)


@app.command(name="list")
def list_apps(*, as_json: Json = False) -> None:
    """List apps."""
    with Client() as client:
        show_table(
            fetch_pages(client.apps),
            as_json,
            "No apps yet. Make one with `hookrunner init`, then `hookrunner deploy` it.",
            {
                "APP": lambda app: app.name,
                "LIVE": lambda app: app.version,
                "CANARY": lambda app: app.canary and app.canary.version,
                "INSTALLATIONS": lambda app: app.installations,
                "HEALTH": lambda app: "suspended" if app.suspended else app.health,
                "OWNER": lambda app: app.owner,
                "DESCRIPTION": lambda app: app.manifest.description if app.manifest else None,
            },
        )


def _version_state(version: VersionView) -> str:
    if version.live:
        return "live"
    if version.approved:
        return ""
    return f"not approved ({version.review})" if version.review else "not approved"


@app.command
def versions(app: str, /, *, as_json: Json = False) -> None:
    """List an app's versions."""
    with Client() as client:
        show_table(
            fetch_pages(client.versions, app=app),
            as_json,
            "It has no versions.",
            {
                "VERSION": lambda version: version.version,
                "STATE": _version_state,
                "DEPLOYED": lambda version: version.created_at,
                "BY": lambda version: version.created_by,
                "PACKAGES": lambda version: " ".join(version.packages),
            },
        )


@app.command
def delete(app: str, /, *, force: bool = False, as_json: Json = False) -> None:
    """Delete an app and all its versions.

    Parameters
    ----------
    force
        Uninstall it from every tenant first.
    """
    with Client() as client:
        client.delete_app(app, force=force)
    report({"app": app, "deleted": True}, as_json, f"Deleted {app}.")


@app.command
def audience(
    app: str, /, *tenants: str, everyone: bool = False, nobody: bool = False, as_json: Json = False
) -> None:
    """Show or set who may see and install an app. A tenant that has it already keeps it.

    Parameters
    ----------
    tenants
        The whole audience, in place of the present one.
    everyone
        Open it to all tenants.
    nobody
        Close it to all tenants.
    """
    if bool(tenants) + everyone + nobody > 1:
        raise InvalidInput("Give tenants, --everyone or --nobody, and only one of these.")
    names = [name.strip() for each in tenants for name in each.split(",") if name.strip()]
    with Client() as client:
        if tenants or everyone or nobody:
            view = client.set_audience(app, None if everyone else names)
        else:
            view = client.app(app)
    shown = "everyone" if view.audience is None else ", ".join(view.audience) or "nobody"
    report(view, as_json, f"{app} is for {shown}.")


@app.command
def canary(app: str, /, *, as_json: Json = False) -> None:
    """Compare an app's canary with its live version."""
    with Client() as client:
        compared = client.compare_canary(app)
    lines = [
        f"{role}, version {side.version}: {side.installations} installation(s), "
        f"{side.failing_attempts} of {side.attempts} attempt(s) failed"
        for role, side in (("Canary", compared.canary), ("Live", compared.live))
    ]
    report(compared, as_json, "\n".join(lines))


@app.command
def suspend(app: str, /, *, reason: str = "", as_json: Json = False) -> None:
    """Hold an app's runs in every tenant.

    Parameters
    ----------
    reason
        What its tenants are told.
    """
    with Client() as client:
        report(
            client.suspend_app(app, reason=reason), as_json, f"{app} is suspended. Its events wait."
        )


@app.command
def unsuspend(app: str, /, *, as_json: Json = False) -> None:
    """Lift a whole app's suspension. Those of single installations stay."""
    with Client() as client:
        report(client.unsuspend_app(app), as_json, f"{app} is not suspended.")
