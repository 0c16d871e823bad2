"""The `app secret` commands."""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from runner.cli.options import Json
from runner.cli.output import report, show_table, warn
from runner.client import Client
from runner.devtools.local.files import read_bytes
from runner.model.documents import read_text

secret = App(name="secret", help="Set, list and remove an app's own secrets.")


@secret.command(name="set")
def set_secret(
    app: str,
    name: str,
    value: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    as_json: Json = False,
) -> None:
    """Set a secret. Runs get it at once, with no deploy, and it is never shown again.

    Parameters
    ----------
    value
        The secret. "-" reads standard input, which keeps it out of your shell's history.
    """
    if value == "-":
        value = read_text(read_bytes(Path("-")), "Standard input")
    with Client() as client:
        stored = client.set_secret(app, name, value)
    if not stored.declared and not as_json:
        warn(f"No version of {app} lists {name} under `secrets`, so no run gets it yet.")
    report(stored, as_json, f"{name} is set for {app}.")


@secret.command(name="list")
def list_secrets(app: str, /, *, as_json: Json = False) -> None:
    """List an app's secrets, without their values."""
    with Client() as client:
        show_table(
            client.secrets(app),
            as_json,
            "It has no secrets.",
            {
                "NAME": lambda each: each.name,
                "SET": lambda each: each.updated_at or "missing, so runs wait",
                "NOTE": lambda each: "" if each.declared else "no version lists it",
            },
        )


@secret.command
def remove(app: str, name: str, /, *, as_json: Json = False) -> None:
    """Remove a secret. The runs of a version that lists it wait until it is set again."""
    with Client() as client:
        client.remove_secret(app, name)
    report({"app": app, "name": name, "deleted": True}, as_json, f"Removed {name} from {app}.")
