"""What people do in the console, in real Chromium."""

import json

from playwright.sync_api import expect

from tests.harness import Server, app_files, eventually
from tests.web.console.browsing import ONE_ATTEMPT, press, sign_in, without_a_reload

NEEDS_A_TOTAL = """
    def handler(payload):
        print("adding up")
        return payload.event["total"] + 1
"""
FIXED = "def handler(payload):\n    return payload.event.get('total', 'no total')"
MARKUP = """</pre></textarea>"'><img src=x id=injected><script>window.injected = 1</script>"""
BIG = 2**80 + 1


def test_an_id_leads_to_the_failing_line_and_its_replay_completes_live(page, server, name):
    server.setup(name, NEEDS_A_TOTAL, ONE_ATTEMPT)
    run = server.run(name, {"order": 7})

    page.keyboard.press("/")
    page.keyboard.type(f" {run.correlation_id} ")
    page.keyboard.press("Enter")
    expect(page.locator(".cause")).to_contain_text("KeyError: 'total'")
    expect(page.locator(".failing-line code")).to_have_text('return payload.event["total"] + 1')
    expect(page.get_by_text("adding up")).to_be_visible()
    page.get_by_role("link", name="handler.py, line 3").click()
    expect(page.locator("li:target")).to_have_text('return payload.event["total"] + 1')
    page.go_back()

    server.deploy(name, FIXED, ONE_ATTEMPT)
    server.client.pause(name, name)
    press(page, "Replay")
    expect(page.locator(".run-row > summary .badge")).to_have_text(["Failed", "Queued"])
    expect(page.get_by_text(f"is paused for {name}")).to_be_visible()
    with without_a_reload(page):
        page.locator(".event-row > summary").first.click()
        server.client.resume(name, name)
        expect(page.locator(".run-row > summary .badge")).to_have_text(["Failed", "Completed"])
        expect(page.locator(".event-row pre")).to_contain_text('"order": 7')
        expect(page.locator(".event-row pre")).to_be_visible()
        expect(page.locator(".cause")).to_contain_text("Replayed as run_")


def test_the_waterfall_has_retries_calls_steps_and_emitted_events(page, server, name, stand_in):
    code = """
        import requests
        from runner.sdk import Retry, emit, step

        def handler(payload):
            step("fetch", lambda: requests.get(payload.iparams["url"]).json())
            if payload.meta.attempt == 1:
                raise Retry(after=0.1)
            emit("fetched", {})
    """
    manifest = '[iparams.url]\ntype = "url"\n[[network]]\niparam = "url"'
    server.setup(name, code, manifest, {"url": f"{stand_in.url}/a"})
    page.goto(f"{server.url}/trace?id={server.run(name).run_id}")

    expect(page.locator(".waterfall .label")).to_have_text([
        "test", name, "Wait in the queue",
        "Attempt 1", "'fetch' done", f"GET {stand_in.url}/a", "Wait before the retry",
        "Attempt 2", "'fetch' was done before", "emitted fetched", "fetched",
    ])  # fmt: skip
    expect(page.locator(".http-row .tag")).to_have_text(["http", "200"])


def test_the_list_of_runs_is_live_and_terminates_a_run(page, server, name):
    server.setup(name, "from runner.sdk import Retry\ndef handler(p):\n    raise Retry(after=999)")
    page.goto(f"{server.url}/runs")
    page.get_by_label("Tenant").fill(name)
    press(page, "Filter")
    expect(page.get_by_text("No run fits")).to_be_visible()
    with without_a_reload(page):
        run = server.run(name, statuses=["retrying"])
        expect(page.locator("#runs .badge")).to_have_text("Retrying")
    press(page, "Terminate")
    expect(page.locator(".run-row > summary .badge")).to_have_text("Terminated")
    assert server.client.run(run.run_id).status == "terminated"


def test_the_overview_replays_the_failures_of_one_cause(blank_page, tmp_path):
    with Server(tmp_path) as server:
        page = sign_in(blank_page, server)
        expect(page.get_by_text("Nothing ran in the last 1h")).to_be_visible()
        server.setup("adder", NEEDS_A_TOTAL, ONE_ATTEMPT)
        alike = {server.run("adder").run_id for _ in range(2)}
        server.run("adder", {"total": "of another type"})
        server.deploy("adder", FIXED)
        page.reload()

        expect(page.get_by_role("img", name="Failures: at most")).to_be_visible()
        press(page.get_by_role("row").filter(has_text="KeyError"), "Replay these")
        expect(page.get_by_text("Replayed 2 runs.")).to_be_visible()
        page.get_by_role("link", name="See the runs").click()
        expect(page.locator("#runs .badge.good")).to_have_count(2)
        assert {run.replay_of for run in server.client.runs(status="completed").items} == alike


def test_an_app_is_installed_and_changed_by_its_form(page, server, name):
    manifest = """
        [iparams]
        key = { type = "secret", label = "API key", required = true }
        account = { type = "integer", label = "Account" }
        plan = { type = "choice", label = "Plan", options = ["free", "paid"] }
        regions = { type = "choices", options = ["eu, west", "us", 3] }
        loud = { type = "boolean", label = "Loud", default = true }
        note = { label = "Note" }
    """
    code = "def handler(p):\n    return p.iparams | {'key': p.iparams['key'] == 'open sesame'}"
    server.deploy(name, code, manifest)
    page.goto(f"{server.url}/apps/{name}")
    page.get_by_role("link", name="Install", exact=True).click()
    page.get_by_label("Tenant").fill(name)
    page.get_by_label("API key").fill("open sesame")
    page.get_by_label("Account").fill("many")
    page.get_by_label("Plan").select_option("paid")
    page.get_by_label("eu, west").check()
    page.get_by_label("3", exact=True).check()
    page.get_by_label("Note").fill("soon gone")
    press(page, "Install")
    expect(page.get_by_role("alert")).to_contain_text("account must be an integer")

    page.get_by_label("API key").fill("open sesame")
    page.get_by_label("Account").fill(str(BIG))
    press(page, "Install")
    expect(page.get_by_text(f"Installed {name} for {name}.")).to_be_visible()
    assert "open sesame" not in page.content()
    same = {"key": True, "account": BIG, "plan": "paid", "regions": ["eu, west", 3]}
    assert server.run(name).result == same | {"loud": True, "note": "soon gone"}

    page.get_by_label("Loud").select_option("false")
    page.get_by_label("Note").fill("")
    press(page, "Save")
    expect(page.get_by_text("Saved.")).to_be_visible()
    assert server.run(name).result == same | {"loud": False}

    press(page, "Pause")
    expect(page.locator(".heading .badge")).to_have_text("Paused")
    assert server.client.installation(name, name).paused


def test_a_run_awaits_approval_across_a_restart_and_completes_once_approved(blank_page, tmp_path):
    code = """
        from runner.sdk import policy

        def handler(payload):
            policy.check_and_enforce("billing", operation="refund", amount=500)
            return "refunded"
    """
    rule = '[[rule]]\nname = "refunds"\naction = "billing"\neffect = "require_approval"'
    with Server(tmp_path) as server:
        server.client.put_rules(rule)
        server.setup("refunds", code)
        run = server.run("refunds", statuses=["awaiting_approval"])
    with Server(tmp_path) as server:
        page = sign_in(blank_page, server)
        page.get_by_role("link", name="Approvals").click()
        expect(page.locator("#approvals pre")).to_contain_text('"amount": 500')
        page.get_by_label("Note").fill("The customer called.")
        page.keyboard.press("Enter")
        assert server.client.approval(run.approval_id).status == "pending"
        press(page, "Approve")
        expect(page.get_by_text("Approved.", exact=True)).to_be_visible()
        page.get_by_role("link", name="See its trace").click()

        expect(page.locator(".run-row > summary .badge")).to_have_text("Completed")
        assert server.client.run(run.run_id).result == "refunded"
        page.get_by_role("link", name="Audit log").click()
        expect(page.get_by_text("The customer called.")).to_be_visible()


def test_a_sandboxs_state_and_logs_change_live(page, server):
    with server.client.sandbox() as sandbox:
        page.goto(f"{server.url}/sandboxes/{sandbox.get().id}")
        expect(page.locator("#state")).to_have_text("Ready")
        with without_a_reload(page):
            list(sandbox.execute("print('first line')"))
            expect(page.locator("#state")).to_have_text("Running")
            expect(page.locator("#logs")).to_contain_text("first line")
            sandbox.add_log("second line")
            sandbox.complete({"rows": BIG})
            expect(page.locator("#state")).to_have_text("Completed")
            expect(page.locator("#logs li")).to_contain_text(["first line", "second line"])
            expect(page.locator("#about")).to_contain_text(str(BIG))


def test_the_playground_runs_a_handler_on_a_sample_and_on_a_past_event(page, server, name):
    page.get_by_role("link", name="Playground").click()
    with without_a_reload(page):
        press(page, "Run")
        expect(page.locator("#output pre")).to_contain_text(["Received inv_1042", '"due": 3400'])
        page.get_by_label("Handler").fill("def handler(payload):\n    return 1 / 0")
        page.keyboard.press("Control+Enter")
        expect(page.locator("#output")).to_contain_text("ZeroDivisionError")
        page.get_by_role("textbox", name="Iparams").fill("{")
        press(page, "Run")
        expect(page.get_by_role("alert")).to_contain_text("not valid JSON")

    server.setup(name, NEEDS_A_TOTAL)
    page.goto(f"{server.url}/trace?id={server.run(name, {'total': BIG}).run_id}")
    page.get_by_role("link", name="Open in the playground").click()
    press(page, "Run")
    expect(page.locator("#output pre")).to_have_text(["adding up", str(BIG + 1)])


def test_markup_stays_text_and_every_page_fits_a_phone(page, server, name):
    code = f"""
        import logging

        def handler(payload):
            markup = {MARKUP!r}
            logging.info(markup, extra={{markup: markup}})
            print(payload.event["odd"])
            if payload.event["fail"]:
                raise ValueError(markup + payload.event["odd"])
            return payload.event
    """
    quoted = json.dumps(MARKUP)
    manifest = f"description = {quoted}\n{ONE_ATTEMPT}[iparams.note]\nlabel = {quoted}"
    client = server.client
    server.setup(name, code, manifest, {"note": MARKUP})
    event = {MARKUP: MARKUP, "odd": "nul \0 half \ud83d", "big": BIG}
    failed, passed = (server.run(name, event | {"fail": x}, "<img id=injected>") for x in (1, 0))
    number = client.events(tenant=name).items[0].number
    client.create_budget(f"{name}<img id=injected>", 5)
    backtest = client.start_backtest(app_files(name, code.replace('["fail"]', ""), manifest), 2)
    eventually(lambda: client.backtest(backtest.id).status == "finished", 180)
    sandbox = client.sandbox(client.create_sandbox(task_id=MARKUP, metadata=event).id)
    sandbox.add_log(MARKUP)
    sandbox.fail(MARKUP)
    odd = r"nul \x00 half \ud83d"
    pages = {
        f"/trace?id={failed.run_id}": [MARKUP, odd],
        f"/trace?id={passed.run_id}": [MARKUP, odd, str(BIG)],
        f"/trace?id={MARKUP}": ["<img src=x"],
        f"/events/{number}": ["<img src=x", str(BIG)],
        f"/runs?tenant={name}": ["<img id=injected>", "<img src=x"],
        f"/events?tenant={name}": ["<img id=injected>"],
        f"/apps/{name}": [MARKUP],
        f"/installations/{name}/{name}": [MARKUP],
        f"/backtests/{backtest.id}": ["<img"],
        f"/sandboxes/{sandbox.get().id}": [MARKUP, str(BIG)],
        f"/playground?app={name}": ["<img id=injected>"],
    }
    menu = [link.get_attribute("href") for link in page.locator("nav a").all()]
    page.set_viewport_size({"width": 375, "height": 700})
    for path, texts in (dict.fromkeys(menu, ()) | pages).items():
        assert page.goto(server.url + path).status in (200, 404), path
        shown = page.locator("main").text_content()
        assert [text for text in texts if text not in shown] == [], path
        assert page.evaluate("window.injected") is None, path  # an element's ID would be there too
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path


def test_a_payload_of_25_mb_is_a_preview_and_a_download(page, server, name):
    body = b'{"first": 1, "rows": [' + b'"0123456789", ' * 1_800_000 + b'"the end"]}'
    accepted = server.client.send(name, "huge", body)
    page.goto(f"{server.url}/trace?id={accepted.correlation_id}")
    expect(page.get_by_text("No installation subscribes")).to_be_visible()
    if not page.locator(".event-row[open]").count():
        page.locator(".event-row > summary").click()

    expect(page.locator(".event-row pre")).to_contain_text('"first": 1')
    expect(page.get_by_text("This is only the start of 25.2 MB.")).to_be_visible()
    assert len(page.content()) < 500_000
    with page.expect_download() as download:
        page.get_by_role("link", name="Download 25.2 MB").click()
    assert download.value.path().read_bytes() == body


def test_an_open_page_is_signed_out_when_its_token_is_revoked(blank_page, server, name):
    token = server.client.create_token("tenant", tenant=name)
    page = sign_in(blank_page, server, token.token)
    page.get_by_role("link", name="Runs").click()
    expect(page.get_by_text("No runs yet")).to_be_visible()
    assert page.evaluate("document.cookie") == ""
    server.client.revoke_token(token.id)
    expect(page.get_by_role("alert")).to_contain_text("This token has been revoked")


def test_what_is_pending_is_listed_and_can_be_cancelled_or_run(page, server, name):
    code = """
        from runner.sdk import emit, wait_for

        def handler(payload):
            if payload.meta.type == "test":
                emit("review_due", delay="7d")
                wait_for(payload.event, "paid", {"id": payload.event}, timeout="3d")
    """
    manifest = 'waits_for = "paid"\n[[on]]\nevents = "test"\n'
    manifest += '[[schedule]]\nname = "digest"\ncron = "0 8 * * *"\ntimezone = "Asia/Tokyo"'
    server.setup(name, code, manifest)
    server.run(name, json.dumps(MARKUP).encode(), statuses=["waiting"])

    page.goto(f"{server.url}/pending?tenant={name}")
    expect(page.locator("main")).to_contain_text("paid")
    expect(page.locator("#injected")).to_have_count(0)
    page.get_by_role("link", name=name).first.click()
    expect(page.locator(".cause")).to_contain_text("waits for")
    page.go_back()

    page.get_by_role("link", name="Delayed events").click()
    expect(page.get_by_text("review_due")).to_be_visible()
    press(page, "Cancel")
    expect(page.get_by_text("review_due")).to_have_count(0)
    page.goto(f"{server.url}/pending/schedules?tenant={name}")
    expect(page.locator("main")).to_contain_text("08:00 Asia/Tokyo")
    press(page, "Run now")
    expect(page.locator(".run-row > summary .badge")).to_have_text(["Completed"])
