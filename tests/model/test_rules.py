import textwrap
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from runner.errors import InvalidInput
from runner.model.governance import StoredBudget, parse_amount
from runner.model.rules import decide, read_rules

pytestmark = pytest.mark.quick


def rule(action, effect, conditions="", name="the rule"):
    head = f'[[rule]]\nname = "{name}"\naction = "{action}"\neffect = "{effect}"\n'
    return f"{head}{textwrap.dedent(conditions)}\n"


def ask(text, action, tenant=None, app=None, **context):
    return decide(read_rules(text), action, tenant, app, context)


def test_what_no_rule_covers_is_allowed():
    decision = ask(rule("deploy", "deny"), "billing", amount=1)
    assert (decision.allowed, decision.requires_approval, decision.rule) == (True, False, None)


@pytest.mark.parametrize(
    ("effect", "allowed", "waits"),
    [("allow", True, False), ("deny", False, False), ("require_approval", False, True)],
)
def test_the_first_rule_that_applies_decides_and_is_named(effect, allowed, waits):
    text = rule("billing", effect, name="first") + rule("billing", "deny", name="second")
    decision = ask(text, "billing")
    assert (decision.allowed, decision.requires_approval) == (allowed, waits)
    assert decision.rule == "first" and "'first'" in decision.reason


@pytest.mark.parametrize(
    ("tenant", "app", "applies"),
    [
        ("trial-1", "crm", True),
        ("acme", "crm", False),
        ("trial-1", "x", False),
        (None, None, False),
    ],
)
def test_a_rule_covers_only_its_tenants_and_apps(tenant, app, applies):
    text = rule("billing", "deny", 'tenants = "trial-*"\napps = ["crm", "erp"]')
    assert ask(text, "billing", tenant, app).allowed != applies


@pytest.mark.parametrize(
    ("amount", "applies"),
    [(100, False), ("100.01", True), (500.0, True), (501, False), (f"500.{'0' * 40}1", False)],
)
def test_amounts_are_compared_as_decimals(amount, applies):
    text = rule("billing", "deny", "above.amount = 100\nat_most.amount = 500")
    assert ask(text, "billing", amount=amount).allowed != applies


@pytest.mark.parametrize("amount", [None, "lots", -1, "NaN", float("inf"), True, [1], "1e999"])
def test_an_amount_that_cannot_be_compared_is_denied_even_by_a_rule_that_allows(amount):
    decision = ask(rule("billing", "allow", "at_most.amount = 100"), "billing", amount=amount)
    assert not decision.allowed and not decision.requires_approval
    assert "needs amount to be a number" in decision.reason


def test_patterns_reach_into_the_context_in_any_letter_case():
    text = rule("billing", "deny", 'match.customer.plan = ["free*"]')
    assert not ask(text, "billing", customer={"plan": "FREE-2"}).allowed
    assert ask(text, "billing", customer={"plan": "paid"}).allowed
    assert ask(text, "billing").allowed


def test_one_item_of_a_list_is_enough_to_deny_and_it_takes_all_to_allow():
    condition, mixed = 'match.path = "tmp/*"', ["tmp/a", "keep/b"]
    assert not ask(rule("delete_files", "deny", condition), "delete_files", path=mixed).allowed
    only = rule("delete_files", "allow", condition) + rule("delete_files", "deny", name="rest")
    assert ask(only, "delete_files", path=mixed).rule == "rest"
    assert ask(only, "delete_files", path=["tmp/a", "tmp/b"]).allowed


@pytest.mark.parametrize(
    "path", ["/admin/", "//admin/x", "/%61dmin/x", "/a/../admin/x", "/admin/."]
)
def test_other_spellings_of_a_host_and_path_meet_the_same_rule(path):
    text = rule("network_access", "deny", 'match = { host = "a.example", path = "/admin/*" }')
    assert not ask(text, "network_access", host="A.example.", path=path).allowed
    assert ask(text, "network_access", host="a.example", path="/administrators").allowed


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf /",
        "sudo rm -r -f --no-preserve-root /",
        "cd x && rm -rf ~",
        "os.system('rm -rf /*')",
        ["rm", "-rf", "/"],
        "mkfs.ext4 /dev/sda1",
        "dd if=/dev/zero of=/dev/sda",
        ":(){ :|:& };:",
    ],
)
def test_the_default_rules_deny_destructive_commands_and_say_that_this_is_advice(command):
    decision = ask("", "execute_code", command=command)
    assert not decision.allowed and "advice, not the boundary" in decision.reason


@pytest.mark.parametrize("command", ["rm -rf /tmp/build", "rm -rf ./x", "dd of=/dev/null", "ls /"])
def test_the_default_rules_allow_ordinary_commands(command):
    assert ask("", "execute_code", command=command).allowed


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        (rule("billing", "deny", "above = "), 5, "not valid TOML"),
        (rule("billing", "maybe"), 4, "effect"),
        (rule("deploy", "deny") + rule("fly", "deny"), 8, "action"),
        (rule("billing", "deny", "tenant = 'acme'"), 5, "Did you mean 'tenants'"),
        (rule("billing", "deny", "search.command = '('"), 5, "not a regular expression"),
        (rule("billing", "deny", "above.amount = 'lots'"), 5, "above.amount"),
        (rule("billing", "deny", "above.amount = nan"), 5, "above.amount"),
        ("\n[[rules]]\nname = 'x'", 2, "Did you mean 'rule'"),
    ],
)
def test_broken_rules_are_refused_with_their_line(text, line, says):
    with pytest.raises(InvalidInput) as refused:
        read_rules(text, "rules.toml")
    assert f"rules.toml, line {line}: " in refused.value.message
    assert says in refused.value.message


@pytest.mark.parametrize(
    "value", [-1, "-0.01", "", "NaN", None, True, 10**15, "9" * 15 + "." + "9" * 13]
)
def test_an_amount_is_a_number_within_bounds(value):
    with pytest.raises(ValueError, match="an amount is a decimal number"):
        parse_amount(value)


def test_an_amount_keeps_twelve_places():
    assert parse_amount(0.1 + 0.2) == Decimal("0.3")
    assert parse_amount("1e-12") == Decimal("0.000000000001")


@pytest.mark.parametrize(
    ("period", "month", "day", "spent"),
    [
        ("day", 3, 15, 4),
        ("day", 3, 16, 0),
        ("day", 3, 14, 4),
        ("month", 3, 31, 4),
        ("month", 4, 1, 0),
        (None, 12, 1, 4),
    ],
)
def test_a_budget_starts_afresh_only_in_a_later_period(period, month, day, spent):
    ledger = StoredBudget(id="b", serial="s", limit=5, period=period).at(
        datetime(2030, 3, 15, tzinfo=UTC)
    )
    ledger = ledger.model_copy(update={"spent": Decimal(4)})
    assert ledger.at(datetime(2030, month, day, tzinfo=UTC)).spent == spent
