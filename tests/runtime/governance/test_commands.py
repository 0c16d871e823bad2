import json

from tests.runtime.governance.cases import REFUNDING, REFUNDS, WAITING


def test_rules_are_loaded_shown_and_tried(governed, tmp_path):
    file = tmp_path / "rules.toml"
    file.write_text(REFUNDS)
    assert "huge refunds, large refunds" in governed.cli("policy", "load", file).stdout
    file.write_text(REFUNDS.replace('"deny"', "deny"))
    broken = governed.cli("policy", "load", file)
    assert broken.returncode == 2 and "line 5" in " ".join(broken.stderr.split())
    assert governed.cli("policy", "show").stdout.strip() == REFUNDS.strip()
    waits = governed.cli("policy", "check", "billing", "operation=refund", "amount=500")
    assert waits.returncode == 1 and waits.stdout.startswith("needs approval")
    fine = governed.cli("policy", "check", "billing", "amount=5", "tenant=42", "--json")
    assert fine.returncode == 0 and json.loads(fine.stdout)["allowed"]


def test_approvals_are_listed_and_decided(governed, name):
    governed.client.put_rules(REFUNDS)
    governed.setup(name, REFUNDING)
    runs = [governed.run(name, {"amounts": [amount]}, statuses=WAITING) for amount in (500, 600)]
    listed = governed.cli("approval", "list").stdout
    for run, verb, status in zip(runs, ("approve", "deny"), ("completed", "failed"), strict=True):
        assert run.approval_id in listed
        decided = governed.cli("approval", verb, run.approval_id, "--note", "Seen.", "--json")
        assert json.loads(decided.stdout)["note"] == "Seen."
        assert governed.wait(run.correlation_id).runs[0].status == status


def test_budgets_are_set_listed_and_deleted(governed, name):
    made = governed.cli(
        "budget", "set", name, "--limit", "5.00", "--tenant", name, "--period", "day"
    )
    assert "0 of 5.00 is spent" in made.stdout
    assert governed.cli("budget", "set", name, "--limit", "-1").returncode == 2
    listed = governed.cli("budget", "list").stdout
    [row] = [line for line in listed.splitlines() if name in line]
    assert row.split() == [name, "5.00", "0", "5.00", "day", name]
    assert governed.cli("budget", "delete", name).returncode == 0
    assert governed.http.get(f"/v1/budgets/{name}").status_code == 404
