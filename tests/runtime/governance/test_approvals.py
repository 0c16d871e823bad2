import asyncio
from collections import Counter
from decimal import Decimal

import pytest

from runner.client import (
    ApprovalRequired,
    AsyncClient,
    Client,
    Conflict,
    Forbidden,
    NotFound,
    PolicyDenied,
)
from tests.harness import Server, app_files, eventually
from tests.runtime.governance.cases import REFUNDING, REFUNDS, WAITING, network_of

RETURNS = "def handler(payload):\n    return {!r}"


@pytest.fixture
def refunds(governed, name):
    governed.client.put_rules(REFUNDS)
    governed.setup(name, REFUNDING)
    return governed


def ending_of(server, run):
    server.wait(run.correlation_id)
    return server.client.run(run.run_id)


def test_a_waiting_run_survives_a_restart_and_repeats_no_step_emit_or_spend(tmp_path, stand_in):
    code = f"""
        from urllib.request import urlopen
        from runner.sdk import budget, emit, policy, step

        def handler(payload):
            status = step("reserve", lambda: urlopen("{stand_in.url}/reserve").status)
            emit("reserved")
            budget.spend("1.50")
            decision = policy.check_and_enforce("billing", operation="refund", amount=500)
            urlopen("{stand_in.url}/refund")
            return [status, decision["reason"]]
    """
    (tmp_path / "rules.toml").write_text(REFUNDS)
    with Server(tmp_path, policy_file="rules.toml") as server:
        server.setup("acme", code, network_of(stand_in) + "[retry]\nattempts = 1")
        server.client.create_budget("monthly", 10, tenant="acme", period="month")
        run = server.run("acme", statuses=WAITING)
        eventually(lambda: "hookrunner_running 0.0" in server.http.get("/metrics").text)
        server.kill()
        server.start()

        assert server.client.run(run.run_id).status == "awaiting_approval"
        [approval] = server.client.approvals(status="pending").items
        assert (approval.id, approval.run_id) == (run.approval_id, run.run_id)
        assert approval.context == {"operation": "refund", "amount": 500}
        assert [each.path for each in stand_in.requests] == ["/reserve"]
        server.client.approve(approval.id)

        trace = server.wait(run.correlation_id, seconds=90)
        assert [(x.result, x.attempt) for x in trace.runs] == [([200, "Approved by operator."], 1)]
        assert [each.path for each in stand_in.requests] == ["/reserve", "/refund"]
        assert [each.type for each in trace.events] == ["test", "reserved"]
        assert server.client.budget_status("monthly").spent == Decimal("1.50")


def test_an_approval_for_500_does_not_allow_5000(governed, name):
    code = """
        from runner.sdk import policy, state

        def handler(payload):
            amount = 500 if state.increment("starts") == 1 else 5000
            policy.check_and_enforce("billing", operation="refund", amount=amount)
            return amount
    """
    client = governed.client
    client.put_rules(REFUNDS)
    governed.setup(name, code)
    first = governed.run(name, statuses=WAITING)
    client.approve(first.approval_id)
    second = eventually(
        lambda: {client.run(first.run_id).approval_id} - {first.approval_id, None}, 60
    ).pop()
    assert client.approval(second).context["amount"] == 5000
    assert client.approval(second).status == "pending"
    client.approve(second)
    assert ending_of(governed, first).result == 5000


def test_an_approval_holds_for_one_run(refunds, name):
    first = refunds.run(name, {"amounts": [50, 500]}, statuses=WAITING)
    refunds.client.approve(first.approval_id)
    assert ending_of(refunds, first).result == "refunded"
    second = refunds.run(name, {"amounts": [50, 500]}, statuses=WAITING)
    assert second.approval_id != first.approval_id


def test_a_denied_run_fails_with_the_note_and_the_decision_is_audited(refunds, name):
    client, run = refunds.client, refunds.run(name, {"amounts": [500]}, statuses=WAITING)
    client.deny(run.approval_id, note="Not our charge.")
    ended = ending_of(refunds, run)
    assert (ended.status, ended.error.kind) == ("failed", "policy")
    assert "denied. Not our charge." in ended.error.message
    entry = client.audit(tenant=name).items[0]
    assert (entry.action, entry.actor, entry.details["id"]) == ("deny", "operator", run.approval_id)
    assert entry.details["covers"] == {"billing": {"operation": "refund", "amount": 500}}
    with pytest.raises(Conflict, match="already denied"):
        client.approve(run.approval_id)


def test_a_run_whose_approval_expires_fails(tmp_path):
    with Server(tmp_path, approval_expiry="1s") as server:
        server.client.put_rules(REFUNDS)
        server.setup("acme", REFUNDING)
        accepted = server.client.send("acme", "test", {"amounts": [500]})
        [run] = server.wait(accepted.correlation_id, seconds=90).runs
        assert (run.status, run.error.kind) == ("failed", "policy")
        assert "expired" in run.error.message
        [approval] = server.client.approvals(status="expired").items
        with pytest.raises(Conflict, match="already expired"):
            server.client.approve(approval.id)


def test_a_handler_cannot_catch_the_wait(refunds, name):
    code = """
        from runner.sdk import policy

        def handler(payload):
            try:
                policy.check_and_enforce("billing", operation="refund", amount=500)
            except BaseException:
                return "went on"
    """
    refunds.deploy(name, code)
    assert refunds.run(name, statuses=(*WAITING, "completed")).status == "awaiting_approval"


def test_an_http_call_waits_for_approval_which_shows_no_secret(governed, name, stand_in):
    code = f"""
        import urllib.request

        def handler(payload):
            return urllib.request.urlopen("{stand_in.url}/pay?key=" + payload.iparams["key"]).status
    """
    manifest = network_of(stand_in) + '[iparams.key]\ntype = "secret"'
    governed.setup(name, code, manifest, {"key": "sk_live_12345"})
    governed.client.put_rules(
        '[[rule]]\nname = "calls"\naction = "network_access"\neffect = "require_approval"'
    )
    run = governed.run(name, statuses=WAITING)
    assert not stand_in.requests
    assert governed.client.approve(run.approval_id).context["url"].endswith("/pay?key=***")
    assert ending_of(governed, run).result == 200


def test_only_the_operator_decides_and_a_tenant_sees_only_its_own(refunds, name):
    id = refunds.run(name, {"amounts": [500]}, statuses=WAITING).approval_id
    own, other = (refunds.client.create_token("tenant", tenant=x).token for x in (name, "other"))
    with Client(refunds.url, own) as client:
        assert [each.id for each in client.approvals().items] == [id]
        with pytest.raises(Forbidden):
            client.approve(id)
    with Client(refunds.url, other) as client:
        assert not client.approvals().items
        with pytest.raises(NotFound):
            client.approval(id)


async def test_a_callers_approval_works_once_however_many_race_for_it(governed, name):
    governed.client.put_rules(REFUNDS)
    async with AsyncClient(governed.url, governed.token) as client:

        def refund():
            return client.check_and_enforce("billing", operation="refund", amount=500, order=name)

        with pytest.raises(ApprovalRequired) as waiting:
            await refund()
        id = waiting.value.details["approval_id"]
        await client.approve(id)
        answers = await asyncio.gather(*(refund() for _ in range(20)), return_exceptions=True)
        assert Counter(type(x).__name__ for x in answers) == {"Decision": 1, "ApprovalRequired": 19}
        await client.deny(id)
        with pytest.raises(PolicyDenied, match="was denied"):
            await refund()
        assert (await client.approval(id)).status == "denied"


def test_what_is_too_long_to_read_is_not_put_up_for_approval(governed):
    governed.client.put_rules(REFUNDS)
    with pytest.raises(PolicyDenied, match="over the limit of 64KiB"):
        governed.client.check_and_enforce("billing", operation="refund", amount=500, x="x" * 70_000)


def test_a_developers_version_that_asks_for_more_waits_and_shows_what_changed(governed, name):
    operator, modest = governed.client, '[[on]]\nevents = ["test"]\n'
    greedy = '[[on]]\nevents = ["test", "invoice_*"]\n[[network]]\nhost = "api.example.com"'
    with Client(governed.url, operator.create_token("developer", name=name).token) as developer:

        def deploy(answer, manifest):
            return developer.deploy(app_files(name, RETURNS.format(answer), manifest))

        assert deploy("first", modest).status == "live"
        operator.install(name, name)
        denied = deploy("second", greedy)
        assert denied.status == "awaiting_approval"
        asks = operator.approval(denied.approval_id).context["asks_for"]
        assert asks["events"] == ["invoice_*"] and "api.example.com" in asks["hosts"][0]
        with pytest.raises(Forbidden):
            developer.approve(denied.approval_id)
        operator.deny(denied.approval_id)
        with pytest.raises(Conflict, match="never approved"):
            developer.rollback(name, version=denied.version)
        assert governed.run(name).result == "first"

        operator.approve(deploy("second", greedy).approval_id)
        assert governed.run(name).result == "second"
        assert deploy("third", greedy).status == "live"


def test_a_late_approval_does_not_replace_a_later_version(governed, name):
    token = governed.client.create_token("developer", name=name).token
    with Client(governed.url, token) as developer:
        waiting = developer.deploy(
            app_files(name, RETURNS.format(1), '[[network]]\nhost = "a.test"')
        )
        later = developer.deploy(app_files(name, RETURNS.format(2)))
    governed.client.approve(waiting.approval_id)
    assert governed.client.app(name).version == later.version
