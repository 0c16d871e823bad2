from decimal import Decimal

import pytest

from runner.client import ApprovalRequired, Client, Forbidden, InvalidInput, NotFound, PolicyDenied
from tests.harness import Server, hookrunner
from tests.runtime.governance.cases import REFUNDING, REFUNDS, network_of

RETURNS = "def handler(payload):\n    return 'ran'"


def deny(action, conditions):
    return f'[[rule]]\nname = "no"\naction = "{action}"\neffect = "deny"\n{conditions}\n'


def test_a_check_gives_a_decision_that_names_its_rule(governed):
    asked = {"action": "execute_code", "context": {"command": "rm -rf /"}}
    decision = governed.http.post("/v1/policy/check", json=asked).json()
    assert (decision["allowed"], decision["requires_approval"]) == (False, False)
    assert decision["rule"] == "default: destructive commands"
    assert "advice, not the boundary" in decision["reason"]


def test_the_client_has_a_check_for_each_action(governed):
    client = governed.client
    client.put_rules(
        REFUNDS
        + deny("deploy", 'apps = "old"')
        + deny("network_access", 'match.host = "*.test"')
        + deny("delete_files", 'match.path = "keep/*"')
    )
    for check, refused, fine in (
        (client.check_execute_code, "rm -rf /", "print(1)"),
        (client.check_network_access, "a.test", "a.example"),
        (client.check_delete_files, ["a", "keep/b"], "a"),
        (lambda app: client.check_deploy(app=app), "old", "new"),
        (lambda amount: client.check_billing("refund", amount), 10**6, Decimal("99.50")),
    ):
        assert client.enforce(check(fine)).allowed
        with pytest.raises(PolicyDenied):
            client.enforce(check(refused))
    with pytest.raises(ApprovalRequired):
        client.enforce(client.check_billing("refund", Decimal("100.01")))
    with pytest.raises(PolicyDenied, match="huge refunds"):
        client.check_and_enforce("billing", amount=10**6)


@pytest.mark.parametrize(
    "asked",
    [
        {"action": "fly"},
        {"action": "billing", "context": []},
        {"action": "billing", "context": {"tenant": 42}},
        {"action": "billing", "context": {"tenant": "two words"}},
        {"action": "billing", "context": {"app": ["crm"]}},
    ],
)
def test_a_question_that_makes_no_sense_gets_no_decision(governed, asked):
    for route in ("check", "enforce"):
        assert governed.http.post(f"/v1/policy/{route}", json=asked).status_code in (400, 422)


def test_broken_rules_are_refused_with_their_line_and_the_old_ones_stay(governed):
    governed.client.put_rules(REFUNDS)
    with pytest.raises(InvalidInput, match="line 5"):
        governed.client.put_rules(deny("billing", "above.amount = lots"))
    assert governed.client.rules().text == REFUNDS
    assert governed.client.check_billing("refund", 500).rule == "large refunds"


def test_the_service_does_not_start_on_a_broken_rules_file(tmp_path):
    (tmp_path / "rules.toml").write_text(deny("billing", "abve.amount = 1"))
    settings = Server(tmp_path, policy_file="rules.toml").env
    done = hookrunner("serve", env=settings, cwd=tmp_path)
    assert done.returncode == 2 and "rules.toml, line 5" in done.stderr


def test_a_tenant_is_checked_as_itself_and_cannot_change_the_rules(governed, name):
    governed.client.put_rules(deny("billing", f'tenants = "{name}"'))
    with Client(governed.url, governed.client.create_token("tenant", tenant=name).token) as tenant:
        assert tenant.check_billing("refund", 1).rule == "no"
        with pytest.raises(Forbidden):
            tenant.check_billing("refund", 1, tenant="another")
        with pytest.raises(Forbidden):
            tenant.put_rules("")


def test_a_denied_deploy_stores_no_version(governed, name):
    governed.client.put_rules(deny("deploy", 'match.hosts = "*.test"'))
    with pytest.raises(PolicyDenied, match="'no'"):
        governed.deploy(name, RETURNS, '[[network]]\nhost = "a.test"')
    with pytest.raises(NotFound):
        governed.client.app(name)
    assert governed.deploy(name, RETURNS, '[[network]]\nhost = "a.example"').status == "live"


def test_a_denied_run_never_starts_and_can_be_replayed_once_allowed(governed, name):
    governed.setup(name, "print('started')\n" + RETURNS)
    governed.client.put_rules(deny("execute_code", f'tenants = "{name}"\nmatch.event_type = "x*"'))
    assert governed.run(name, type="other").result == "ran"
    run = governed.run(name, type="x1")
    assert (run.status, run.error.kind, run.attempt) == ("failed", "policy", 1)
    assert "'no'" in run.error.message and not governed.client.trace(run.correlation_id).logs
    governed.client.put_rules("")
    again = governed.client.replay(run.run_id)
    governed.wait(run.correlation_id, count=2)
    assert governed.client.run(again.run_id).result == "ran"


def test_each_http_call_is_checked(governed, name, stand_in):
    code = f"""
        import urllib.request

        def handler(payload):
            for path in ("/open", "/open/../admin/keys", "/later"):
                urllib.request.urlopen("{stand_in.url}" + path)
    """
    governed.setup(name, code, network_of(stand_in))
    governed.client.put_rules(deny("network_access", 'match.path = "/admin/*"'))
    run = governed.run(name)
    assert (run.status, run.error.kind) == ("failed", "policy")
    assert [each.path for each in stand_in.requests] == ["/open"]


def test_deleting_a_file_is_checked(governed):
    governed.client.put_rules(deny("delete_files", 'match.path = "keep/*"'))
    with governed.client.sandbox() as sandbox:
        sandbox.upload("keep/a.txt", "a")
        sandbox.upload("b.txt", "b")
        sandbox.delete_file("b.txt")
        for path in ("keep/a.txt", "keep"):
            with pytest.raises(PolicyDenied):
                sandbox.delete_file(path)
        assert [each.path for each in sandbox.files()] == ["keep/a.txt"]


def test_a_handler_can_ask_without_acting_and_catch_a_denial(governed, name):
    code = """
        from runner.sdk import PolicyError, policy

        def handler(payload):
            asked = policy.check("billing", operation="refund", amount=500)
            try:
                policy.check_and_enforce("billing", amount=10**6)
            except PolicyError as error:
                return [asked["requires_approval"], str(error)]
    """
    governed.setup(name, code)
    governed.client.put_rules(REFUNDS)
    assert governed.run(name).result == [True, "Denied by the rule 'huge refunds'."]


def test_an_action_that_cannot_be_checked_does_not_happen(governed, name):
    governed.setup(name, REFUNDING)
    governed.client.put_rules(REFUNDS)
    run = governed.run(name, {"amounts": ["a lot"]})
    assert (run.status, run.error.kind) == ("failed", "policy")
    assert "needs amount to be a number" in run.error.message
