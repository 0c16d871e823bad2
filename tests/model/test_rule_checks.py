import pytest

from runner.model.rule_checks import review_rules

pytestmark = pytest.mark.quick


def rule(action, conditions, effect="deny", name="one"):
    return f'[[rule]]\nname = "{name}"\naction = "{action}"\neffect = "{effect}"\n{conditions}\n'


@pytest.mark.parametrize(
    ("action", "condition", "fix"),
    [
        ("billing", 'tenants = "trial-*, demo-*"', '["trial-*", "demo-*"]'),
        ("billing", 'tenants = ["acme", "a|b"]', '["a", "b"]'),
        ("billing", 'tenants = "acme "', 'Write "acme"'),
        ("billing", 'tenants = "^trial-.*$"', "The wildcards are"),
        ("billing", 'tenants = ""', "a tenant's name"),
        ("billing", 'apps = "Notifier"', "lower-case"),
        ("billing", "match.operation = []", "empty list"),
        ("billing", "at_most.amount = -1", "0 or more"),
        ("billing", "at_most.amount = 10\nabove.amount = 10", "two rules"),
        ("network_access", 'match.methods = "POST"', "match.method?"),
        ("network_access", 'match.Host = "a.example"', "match.host?"),
        ("network_access", 'match.host.name = "a.example"', "match.host?"),
        ("network_access", 'search.paths = "x"', "search.path?"),
        ("network_access", 'match.method = "POST, PUT"', '["POST", "PUT"]'),
        ("network_access", 'match.method = "PSOT"', "GET or HEAD or POST"),
        ("network_access", 'search.method = "post"', "Letter case"),
        ("network_access", 'match.host = "https://api.example.com"', "a host alone"),
        ("network_access", 'match.host = "api.example.com/v1/*"', "a host alone"),
        ("network_access", 'match.host = "api.example.com:443"', "a host alone"),
        ("network_access", 'match.host = "api.example.com."', "a host alone"),
        ("network_access", 'match.port = "80,443"', '["80", "443"]'),
        ("network_access", 'match.path = "v1/refunds*"', "starts with /"),
        ("network_access", 'match.url = "api.example.com/*"', "starts with http"),
        ("network_access", 'match.protocol = "https"', "tcp"),
        ("network_access", "above.host = 1", "not a number"),
        ("network_access", 'match.host = ".example.com"', "*.example.com"),
        ("network_access", 'match.host = "db:5432"', "a host alone"),
        ("network_access", 'match.host = "{a,b}.example"', "The wildcards are"),
        ("network_access", r"match.host = '^a\.example$'", "The wildcards are"),
        ("network_access", 'match.host = "a.example;b.example"', '["a.example", "b.example"]'),
        ("network_access", 'search.host = "^https://a"', "no scheme"),
        ("network_access", 'search.path = "^v1/"', "starts with /"),
        ("network_access", 'match.path = "/x?id=1"', "no query"),
        ("network_access", 'match.path = "/my%20files/*"', "decoded"),
        ("network_access", "match.port = 99999", "a port's number"),
        ("network_access", "above.port = 70000", "no port is above"),
        ("billing", 'match.amount = ">100"', "above.amount"),
        ("execute_code", 'match.event_type = "paid, sent"', '["paid", "sent"]'),
        ("deploy", 'match.host = "a.example"', "match.hosts?"),
        ("deploy", 'match.role = "admin"', "operator or developer"),
        ("execute_code", 'match.event_types = "a"', "match.event_type?"),
        ("execute_code", 'match.version = "v2"', "a version's number"),
    ],
)
def test_a_condition_that_can_never_hold_is_a_fault(action, condition, fix):
    [fault] = review_rules(rule(action, condition), "rules.toml").faults
    assert fault.startswith("rules.toml, line 5: ") and fix in fault


@pytest.mark.parametrize(
    ("action", "condition", "fix"),
    [
        ("billing", 'match.currency = "EUR"', "only if an app or a client passes it"),
        ("billing", "above.amounts = 1", "above.amount?"),
        ("billing", 'match.operation = "refund, void"', '["refund", "void"]'),
        ("billing", 'tenants = "ACME-*"', "does not cover acme-eu"),
        ("network_access", 'match.tenant = "acme"', "`tenants = …`"),
        ("network_access", 'match.plan = "trial"', "The usual keys"),
        ("delete_files", 'match.account = "a"', "match.count?"),
        ("execute_code", 'match.resource = "a"', "match.source?"),
        ("deploy", 'tenants = "acme"', "for no tenant"),
    ],
)
def test_a_condition_that_an_app_might_meet_is_only_a_doubt(action, condition, fix):
    review = review_rules(rule(action, condition), "rules.toml", ["acme-eu"])
    [doubt] = review.doubts
    assert review.faults == []
    assert doubt.startswith("rules.toml, line 5: ") and fix in doubt


@pytest.mark.parametrize(
    ("action", "condition"),
    [
        ("billing", 'tenants = ["trial-*", "Acme_[0-9]?", "_workbench"]\napps = "*"'),
        ("billing", "above.amount = 1\nat_most.amount = 2"),
        ("network_access", 'match.method = ["post", "P*"]\nmatch.port = [443, "80*"]'),
        ("network_access", 'match.host = ["*.Example.com", "10.*", "::1", "fe80:*", "*"]'),
        ("network_access", 'match.path = ["/v1/*", "*/refunds"]\nmatch.url = ["http*", "*.json"]'),
        ("network_access", 'search.method = "(?i)post|put"\nmatch.protocol = "TCP"'),
        ("deploy", 'match.hosts = "a.example:8443"\nmatch.tools.0 = "get_*"'),
        ("execute_code", 'match.source = ["app:*", "system:schedule"]\nabove.version = 3'),
        ("execute_code", 'match.command = "*a, b*"'),
        ("delete_files", 'match.path = "notes/*"\nabove.count = 5'),
    ],
)
def test_a_sound_rule_draws_no_remark(action, condition):
    assert review_rules(rule(action, condition), "rules.toml", ["acme"]).all == []


def test_a_rule_that_another_always_comes_before_is_a_doubt():
    loose = rule("billing", "above.amount = 100", "require_approval", "loose")
    tight = rule("billing", "above.amount = 1000", name="tight")
    [doubt] = review_rules(loose + tight, "rules.toml").doubts
    assert "line 7" in doubt and "'loose' always decides first" in doubt
    assert review_rules(tight + loose, "rules.toml").all == []


def test_the_line_is_found_in_a_table_of_a_later_rule():
    text = rule("billing", "") + rule("network_access", '[rule.match]\nport = 1\nmethods = "POST"')
    [fault] = review_rules(text, "rules.toml").faults
    assert "line 12: match.methods" in fault
