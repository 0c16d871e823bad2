"""The cause of a failure is on the page, and each count agrees with its list."""

import json
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from tests.harness import Server, StandIn, app_files, eventually
from tests.web.console.browsing import ONE_ATTEMPT, press, sign_in

NEEDS_A_TOTAL = "def handler(payload):\n    return payload.event['total']"
FIXED = "def handler(payload):\n    return 1"
SAYS_WHY = """
from runner.sdk import Fail
def handler(payload):
    raise Fail(payload.event["why"])
"""


def send_many(server, tenant, events):
    for event in events:
        server.client.send(tenant, "test", event)


def runs_once(server, tenant, status, count):
    def enough():
        runs = server.client.runs(tenant=tenant, status=status, limit=1000).items
        return len(runs) == count and runs

    return eventually(enough, what=f"{count} runs that are {status}")


@pytest.fixture
def alone(tmp_path):
    """A service whose overview has no other test's runs."""
    with Server(tmp_path) as running:
        yield running


def test_failing_attempts_are_grouped_at_once_and_retried_now(blank_page, alone):
    alone.setup("shop", NEEDS_A_TOTAL, '[retry]\nattempts = 5\nfirst_delay = "1h"')
    send_many(alone, "shop", [{}] * 200)
    runs_once(alone, "shop", "retrying", 200)
    page = sign_in(blank_page, alone)
    row = page.locator("#retrying tbody tr")
    expect(row).to_contain_text("KeyError: 'total'")
    expect(row.get_by_role("link", name="200")).to_be_visible()
    assert "200 run(s) would be" in alone.cli("retry", "--app", "shop", "--dry-run").stdout

    alone.deploy("shop", FIXED)
    press(row, "Retry now")
    expect(page.get_by_text("Retrying 200 runs now.")).to_be_visible()
    assert {run.attempt for run in runs_once(alone, "shop", "completed", 200)} == {2}
    assert alone.client.retry_now(app="shop").retried == []


def test_a_failure_counts_from_when_it_failed_and_not_from_its_event(server, name):
    server.setup(name, NEEDS_A_TOTAL, '[retry]\nattempts = 2\nfirst_delay = "1h"')
    waiting = server.run(name, statuses=["retrying"])
    between = datetime.now(UTC)
    assert server.cli("retry", waiting.run_id).returncode == 0
    server.wait(waiting.correlation_id)
    assert server.client.runs(app=name, since=between).items == []
    assert len(server.client.runs(app=name, ended_since=between).items) == 1
    assert len(server.client.replay_many(app=name, ended_since=between).replayed) == 1


def test_causes_are_grouped_counted_as_listed_and_never_cut_in_silence(blank_page, alone):
    alone.setup("shop", SAYS_WHY)
    closed = [{"why": f"customer {number} is closed"} for number in range(100, 160)]
    others = [{"why": f"cause {letter}"} for letter in "abcdefghijklmnopqrstuv"]
    send_many(alone, "shop", closed + others)
    failed = [x for x in runs_once(alone, "shop", "failed", 82) if "closed" in x.error.message]
    alone.deploy("shop", FIXED)
    alone.client.replay_many(run_ids=[run.run_id for run in failed[:53]])

    page = sign_in(blank_page, alone)
    expect(page.locator("#failures tbody tr")).to_have_count(20)
    expect(page.get_by_text("3 more causes")).to_be_visible()
    page.get_by_role("link", name="Show more").click()
    expect(page.locator("#failures tbody tr")).to_have_count(23)
    page.locator("tr", has_text="customer … is closed").get_by_role("link", name="7").click()
    expect(page.locator("#runs tbody tr")).to_have_count(7)
    expect(page.get_by_label("Ended since")).not_to_be_empty()
    press(page, "Filter")
    expect(page.locator("#runs tbody tr")).to_have_count(7)


def test_a_backtests_list_says_that_it_is_cut(page, server, name):
    server.setup(name, FIXED)
    send_many(server, name, [{}] * 205)
    runs_once(server, name, "completed", 205)
    report = server.client.start_backtest(app_files(name, NEEDS_A_TOTAL), 999)
    eventually(lambda: server.client.backtest(report.id).status == "finished", 240)
    page.goto(f"{server.url}/backtests/{report.id}")
    page.get_by_text("Examples").click()
    expect(page.get_by_text("These are the first 200 of 205.")).to_be_visible()


def test_what_was_searched_for_comes_first_and_open(page, server, name):
    server.setup(name, NEEDS_A_TOTAL)
    for number in range(211):
        server.client.send(name, "test", {"total": 7000 + number}, correlation_id=name)
    last = max(run.run_id for run in runs_once(server, name, "completed", 211))
    page.get_by_label("Find a trace").fill(last)
    page.keyboard.press("Enter")
    expect(page.locator(".run-row").first).to_have_attribute("id", last)
    expect(page.locator(".attempt-row[open]").first).to_contain_text("7210")
    expect(page.get_by_text("only a part is shown")).to_be_visible()
    assert last in server.cli("trace", last).stdout


def test_one_delivery_id_in_two_tenants_keeps_each_failure_under_its_own(page, server, name):
    server.deploy(name, NEEDS_A_TOTAL, ONE_ATTEMPT)
    for tenant, event in ((f"{name}-fine", {"total": 1}), (f"{name}-broken", {})):
        server.client.install(tenant, name)
        server.client.send(tenant, "test", event, event_id=name, correlation_id=name)
    server.wait(name, count=2)
    page.goto(f"{server.url}/trace?id={name}")
    expect(page.locator(".cause h2")).to_contain_text(f"for {name}-broken failed")
    page.locator("#tenants").get_by_role("link", name=f"{name}-fine").click()
    expect(page.locator(".heading .badge")).to_have_text("Completed")
    expect(page.locator(".cause")).to_have_count(0)


def test_a_timeout_shows_its_line(page, server, name):
    code = "def handler(payload):\n    while True: pass"
    server.setup(name, code, ONE_ATTEMPT + '[limits]\ntimeout = "1500ms"')
    page.goto(f"{server.url}/trace?id={server.run(name).run_id}")
    expect(page.locator(".failing-line code")).to_have_text("while True: pass")


def test_a_call_opens_to_its_own_masked_reply(page, server, name):
    code = """
        import requests
        def handler(payload):
            for field in ("email", "phone"):
                requests.post(payload.event["url"], json={"field": field})
    """
    manifest = '[iparams.key]\ntype = "secret"\n[[network]]\nhost = "127.0.0.1"'
    server.setup(name, code, manifest, {"key": "open sesame"})

    def refuse(request):
        return 422, {"lacks": json.loads(request.body)["field"], "echo": "open sesame"}

    with StandIn(refuse) as service:
        run = server.run(name, {"url": service.url})
    page.goto(f"{server.url}/trace?id={run.run_id}")
    for row, field in zip(page.locator(".http-row").all(), ("email", "phone"), strict=True):
        row.locator("summary").first.click()
        expect(row.locator("pre")).to_contain_text(f'"lacks": "{field}"')
    assert "open sesame" not in page.content()
