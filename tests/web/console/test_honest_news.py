"""A page is green only if all that was asked for has come about."""

import pytest
from playwright.sync_api import expect

from runner.client import Client
from tests.harness import Server, app_files, eventually
from tests.web.console.browsing import ONE_ATTEMPT, press, sign_in

RETURNS = "def handler(payload):\n    return 1"
CALLS = "from runner.sdk import state\ndef handler(payload):\n    return state.get('a')"
FAILS = "def handler(payload):\n    raise KeyError('total')"
NEW_HOST = '[[network]]\nhost = "api.example.com"'
SLOW_RETRIES = '[retry]\nattempts = 5\nfirst_delay = "1h"'


@pytest.fixture
def developer(server, name):
    token = server.client.create_token("developer", name=name).token
    with Client(server.url, token) as client:
        yield client, token


def backtested(client, files):
    id = client.start_backtest(files, 1000).id
    eventually(lambda: client.backtest(id).status == "finished", 240)
    return id


def test_a_backtest_that_judged_nothing_is_inconclusive(page, server, name):
    def outcome():
        page.goto(f"{server.url}/backtests/{backtested(server.client, app_files(name, CALLS))}")
        return page.locator(".heading .badge")

    server.setup(name, CALLS, "record = false")
    expect(outcome()).to_have_text("Inconclusive")
    server.run(name)
    expect(outcome()).to_have_text("Inconclusive")
    server.deploy(name, CALLS)
    server.run(name)
    expect(outcome()).to_have_text("Partly judged")
    page.goto(f"{server.url}/backtests?app={name}")
    expect(page.locator("tbody tr")).to_have_count(3)
    expect(page.locator(".badge.good")).to_have_count(0)


def test_a_developer_opens_their_own_backtest_of_a_new_app(blank_page, server, name, developer):
    client, token = developer
    id = backtested(client, app_files(name, RETURNS))
    page = sign_in(blank_page, server, token)
    page.goto(f"{server.url}/backtests")
    page.locator(f'a[href="/backtests/{id}"]').click()
    expect(page.get_by_text("There was nothing to compare")).to_be_visible()
    other = {"authorization": f"Bearer {server.client.create_token('developer').token}"}
    assert server.http.get(f"/v1/backtests/{id}", headers=other).status_code == 404


def test_a_replay_that_skipped_every_run_is_not_green(page, server, name):
    server.setup(name, FAILS, ONE_ATTEMPT)
    for _ in range(7):
        server.run(name)
    server.client.uninstall(name, name)
    page.goto(f"{server.url}/runs?app={name}&status=failed")
    press(page, "Replay these")
    expect(page.locator("main .banner.warn")).to_have_text("Replayed 0 runs. Skipped 7.")
    expect(page.get_by_text("is no longer installed")).to_be_visible()


def test_a_late_approval_says_that_its_version_stays_out(page, server, name, developer):
    client, _ = developer
    client.deploy(app_files(name, RETURNS))
    late, denied = (client.deploy(app_files(name, RETURNS, NEW_HOST)) for _ in range(2))
    server.deploy(name, RETURNS)
    server.client.deny(denied.approval_id)
    page.goto(f"{server.url}/apps/{name}")
    expect(page.locator("tbody .badge")).to_have_text(["Live", "Denied", "Awaiting review"])

    page.goto(f"{server.url}/approvals/{late.approval_id}")
    expect(page.get_by_text("Approving comes too late.")).to_be_visible()
    press(page, "Approve")
    expect(page.locator("main > .banner.warn")).to_contain_text("Version 2 does not go live")
    assert server.client.rollback(name).version == 1  # and not to one that was never live


def test_approving_a_run_that_has_ended_says_so(blank_page, tmp_path):
    code = """
        from runner.sdk import policy
        def handler(payload):
            policy.check_and_enforce("billing", amount=5)
    """
    with Server(tmp_path) as server:
        server.client.put_rules(
            '[[rule]]\nname = "a"\naction = "billing"\neffect = "require_approval"'
        )
        server.setup("shop", code)
        run = server.run("shop", statuses=["awaiting_approval"])
        page = sign_in(blank_page, server)
        page.goto(f"{server.url}/approvals/{run.approval_id}")
        server.client.terminate(run.run_id)
        press(page, "Approve")
        expect(page.locator("main > .banner.warn")).to_contain_text("has ended as terminated")


def test_a_budget_says_why_it_does_not_fill_and_never_replaces_another(page, server, name):
    def add(**fields):
        for label, text in fields.items():
            page.get_by_label(label, exact=True).fill(text)
        press(page, "Add the budget")

    server.setup(name, RETURNS)
    page.goto(f"{server.url}/budgets")
    add(ID=name, Limit="5", Tenant=name)
    expect(page.locator("main > .banner.warn")).to_contain_text("every price is 0")
    add(ID=name, Limit="9", Tenant="another")
    expect(page.get_by_role("alert")).to_contain_text("already")
    add(ID=f"{name}-2", Tenant=name, App=f"{name}x")
    expect(page.get_by_role("alert")).to_contain_text(f"Did you mean '{name}'?")
    assert server.client.budget_status(name).tenant == name


def test_a_source_shows_and_keeps_its_options_and_retires_a_secret(page, server, name):
    options = {"header": "X-Sig", "hash": "sha512", "prefix": "v1 ", "tolerance": "90s"}
    options |= {"signs": "{url}\n{body}\n", "parse_json": True, "rate_limit": 2.5, "status": 200}
    stored = server.client.put_source(name, "shop", "hmac", ["old"], **options).options

    def source():
        return server.client.sources(tenant=name).items[0]

    page.goto(f"{server.url}/sources?tenant={name}")
    expect(page.get_by_role("row").filter(has_text="header=X-Sig")).to_be_visible()
    page.get_by_label("Name", exact=True).fill("shop")
    page.get_by_label("Scheme").select_option("hmac")
    page.get_by_label("Secret", exact=True).fill("new")
    press(page, "Save the source")
    expect(page.get_by_text("The source keeps its hash, header")).to_be_visible()
    assert source().options == stored

    server.client.rotate_source(name, "shop", "newer")
    page.get_by_role("link", name="Edit").click()
    page.get_by_label("Status").fill("")
    press(page, "Save the source")
    expect(page.get_by_text("Saved.")).to_be_visible()
    assert (source().options, source().secret_count) == (
        stored.model_copy(update={"status": None}),
        2,
    )

    press(page, "Retire old secrets")
    expect(page.get_by_text("Only the newest secret works now.")).to_be_visible()
    assert source().secret_count == 1


def test_terminating_a_waiting_retry_adds_no_attempt_and_keeps_the_error(page, server, name):
    server.setup(name, FAILS, SLOW_RETRIES)
    run = server.run(name, statuses=["retrying"])
    page.goto(f"{server.url}/trace?id={run.run_id}")
    press(page, "Terminate")
    expect(page.locator(".cause")).to_contain_text("was terminated")
    expect(page.locator(".cause")).to_contain_text("KeyError: 'total'")
    expect(page.locator(".attempt-row")).to_have_count(1)
    assert server.client.run(run.run_id).attempt == 1
    assert "attempt 2" not in server.cli("trace", run.run_id).stdout.lower()


def test_a_refused_rollback_can_be_forced_and_says_who_stays_behind(page, server, name):
    server.deploy(name, RETURNS, "[iparams.room]\nrequired = true")
    server.setup(name, RETURNS)
    page.goto(f"{server.url}/apps/{name}")
    press(page, "Roll back to this")
    expect(page.get_by_role("alert")).to_contain_text("room is required")
    press(page, "Force it")
    expect(page.locator("main > .banner.warn")).to_have_text(
        "Version 1 is live. Left on an older version: 1 installation."
    )
