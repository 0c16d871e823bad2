"""Commands about what may be done and spent: `policy`, `approval` and `budget`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

from runner.cli.options import Json, assignments, fetch_pages
from runner.cli.output import report, show_table, warn
from runner.client import Client
from runner.devtools.local.files import read_bytes
from runner.model.documents import read_text
from runner.model.governance import Budget
from runner.model.iparams import json_or_text
from runner.model.rule_checks import check_rules
from runner.model.rules import read_rules

policy = App(name="policy", help="Load, show and try the rules.")
approval = App(name="approval", help="List and decide approvals.")
budget = App(name="budget", help="Set, list and delete budgets.")
Note = Annotated[str, Parameter(help="Why, for the record.")]


@policy.command
def load(file: Path, /, *, as_json: Json = False) -> None:
    """Replace the rules. If the file is broken, the old ones stay."""
    text = read_text(read_bytes(file), str(file))
    read_rules(text, str(file))  # The rules are checked here so that an error names the file.
    with Client() as client:
        if text != client.rules().text:
            check_rules(text, str(file))
        rules = client.put_rules(text)
    message = f"In force, in order: {', '.join(rules.rules)}"
    if count := len(rules.removed):
        message += f"\nRemoved {count} rule{'' if count == 1 else 's'}: {', '.join(rules.removed)}"
    report(rules, as_json, message)
    for warning in rules.warnings:
        warn(warning)


@policy.command
def show(*, as_json: Json = False) -> None:
    """Print the rules that are in force."""
    with Client() as client:
        rules = client.rules()
    report(rules, as_json, rules.text.rstrip() or "# Only the default rules are in force.")
    for warning in rules.warnings:
        warn(warning)


@policy.command
def check(action: str, /, *context: str, as_json: Json = False) -> int:
    """Ask what the rules say. Exit 1 unless the action is allowed.

    Parameters
    ----------
    context
        NAME=VALUE pairs, such as amount=500 tenant=acme.
    """
    values = {
        name: text if name in ("tenant", "app") else json_or_text(text)
        for name, text in assignments(list(context)).items()
    }
    with Client() as client:
        decision = client.check(action, **values)
    if decision.allowed:
        verdict = "allowed"
    elif decision.requires_approval:
        verdict = "needs approval"
    else:
        verdict = "denied"
    report(decision, as_json, (verdict, "bold"), f": {decision.reason}")
    return 0 if decision.allowed else 1


@approval.command(name="list")
def list_approvals(
    *,
    status: Literal["pending", "approved", "denied", "expired", "all"] = "pending",
    as_json: Json = False,
) -> None:
    """List approvals."""
    with Client() as client:
        show_table(
            fetch_pages(client.approvals, status=None if status == "all" else status),
            as_json,
            "There are none.",
            {
                "ID": lambda approval: approval.id,
                "STATUS": lambda approval: approval.status,
                "ACTION": lambda approval: approval.action,
                "TENANT": lambda approval: approval.tenant,
                "APP": lambda approval: approval.app,
                "EXPIRES": lambda approval: approval.expires_at,
                "FOR": lambda approval: approval.context,
            },
        )


@approval.command
def approve(id: str, /, *, note: Note = "", as_json: Json = False) -> None:
    """Approve a request."""
    with Client() as client:
        decided = client.approve(id, note=note)
    message = f"The decision is recorded. {decided.caveat}" if decided.caveat else f"Approved {id}."
    report(decided, as_json, message)


@approval.command
def deny(id: str, /, *, note: Note = "", as_json: Json = False) -> None:
    """Deny a request."""
    with Client() as client:
        report(client.deny(id, note=note), as_json, f"Denied {id}.")


def _summary(status: Budget) -> str:
    return (
        f"{status.id}: {status.spent:f} of {status.limit:f} is spent, and {status.remaining:f} "
        "remains."
    )


@budget.command(name="set")
def set_budget(
    id: str,
    /,
    *,
    limit: Annotated[str, Parameter(allow_leading_hyphen=True)],
    tenant: str | None = None,
    app: str | None = None,
    period: Literal["day", "month"] | None = None,
    new: bool = False,
    as_json: Json = False,
) -> None:
    """Create or change a budget.

    Parameters
    ----------
    limit
        A decimal amount.
    tenant
        Attach it to this tenant's runs.
    app
        With --tenant: only to that installation's.
    period
        Start afresh each UTC day or month.
    new
        Refuse an ID that is taken, and an app that is not deployed.
    """
    exists = False if new else None
    with Client() as client:
        status = client.create_budget(
            id, limit, tenant=tenant, app=app, period=period, exists=exists
        )
    report(status, as_json, _summary(status))
    for warning in status.warnings:
        warn(warning)


@budget.command(name="list")
def list_budgets(*, as_json: Json = False) -> None:
    """List budgets."""
    with Client() as client:
        budgets = fetch_pages(client.budgets)
        show_table(
            budgets,
            as_json,
            "No budgets. Make one with `hookrunner budget set ID --limit 5.00`.",
            {
                "ID": lambda budget: budget.id,
                "LIMIT": lambda budget: f"{budget.limit:f}",
                "SPENT": lambda budget: f"{budget.spent:f}",
                "REMAINING": lambda budget: f"{budget.remaining:f}",
                "PERIOD": lambda budget: budget.period,
                "ATTACHED TO": lambda budget: "/".join(filter(None, [budget.tenant, budget.app])),
            },
        )
    for each in budgets.items:
        for warning in each.warnings:
            warn(f"{each.id}: {warning}")


@budget.command
def delete(id: str, /, *, as_json: Json = False) -> None:
    """Delete a budget."""
    with Client() as client:
        client.delete_budget(id)
    report({"id": id, "deleted": True}, as_json, f"Deleted {id}.")
