"""A page never works against the person who is using it."""

import pytest
from playwright.sync_api import expect

from tests.harness import Server, eventually
from tests.web.console.browsing import ONE_ATTEMPT, after_refreshes, press, sign_in

FAILS = "def handler(payload):\n    raise KeyError('total')"
REFUNDS = """
from runner.sdk import policy
def handler(payload):
    policy.check_and_enforce("billing", amount=payload.event["amount"])
"""
ASKS = '[[rule]]\nname = "refunds"\naction = "billing"\neffect = "require_approval"'


def aim_at(page, control):
    control.scroll_into_view_if_needed()
    box = control.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def click_there(page):
    page.mouse.down()
    page.mouse.up()


@pytest.mark.parametrize("change", ["one arrives", "one before it is decided"])
def test_a_click_approves_the_refund_that_it_was_aimed_at(blank_page, tmp_path, change):
    with Server(tmp_path) as server:
        server.client.put_rules(ASKS)
        server.setup("shop", REFUNDS)

        def ask(amount):
            return server.run(
                "shop", {"amount": amount}, statuses=["awaiting_approval"]
            ).approval_id

        before, meant, _ = ask(1), ask(4242), ask(77777)
        page = sign_in(blank_page, server)
        page.goto(f"{server.url}/approvals")
        aim_at(page, page.locator(f"#{meant}").get_by_role("button", name="Approve"))
        if change == "one arrives":
            expect(page.locator(f"#{ask(88888)}")).to_be_attached()
        else:
            server.client.deny(before)
            expect(page.get_by_role("button", name="Show updates")).to_be_visible()
        click_there(page)
        expect(page.get_by_text("Approved.")).to_be_visible()
        assert [each.id for each in server.client.approvals(status="approved").items] == [meant]


def test_the_list_of_runs_holds_still_under_the_pointer_until_asked(page, server, name):
    server.setup(name, FAILS, ONE_ATTEMPT)
    server.run(name)
    page.goto(f"{server.url}/runs?app={name}")
    aim_at(page, page.get_by_role("button", name="Replay"))
    server.run(name)
    expect(page.get_by_role("button", name="Show updates")).to_be_visible()
    expect(page.locator("#runs tbody tr")).to_have_count(1)
    press(page, "Show updates")
    expect(page.locator("#runs tbody tr")).to_have_count(2)


def test_a_double_click_replays_once_and_a_repeat_is_asked_about(page, server, name):
    server.setup(name, FAILS, ONE_ATTEMPT)
    run = server.run(name)
    page.goto(f"{server.url}/trace?id={run.run_id}")
    stale = page.context.new_page()
    stale.route(
        "**/trace*", lambda x: x.abort() if "x-refresh" in x.request.headers else x.continue_()
    )
    stale.goto(page.url)

    page.get_by_role("button", name="Replay", exact=True).first.dblclick()
    cause = page.locator(f"#cause-{run.run_id}")
    expect(cause).to_contain_text("Replayed as run_")
    press(stale, "Replay")
    expect(stale.locator("main > .banner.warn")).to_contain_text("has been replayed already")
    [replay] = server.client.run(run.run_id).replayed_as
    expect(cause.get_by_role("link", name=replay)).to_be_visible()

    questions = []
    page.on("dialog", lambda dialog: questions.append(dialog.message))
    press(cause, "Replay again")
    eventually(lambda: len(server.client.run(run.run_id).replayed_as) == 2)
    assert replay in questions[0]


def test_a_refresh_leaves_a_limit_that_is_being_typed(blank_page, tmp_path):
    with Server(tmp_path) as server:
        server.client.create_budget("mine", 5)
        page = sign_in(blank_page, server)
        page.goto(f"{server.url}/budgets")
        page.get_by_text("Change", exact=True).click()
        page.get_by_label("New limit").press_sequentially("12")
        server.client.spend("mine", 1)
        server.client.create_budget("above it", 5)
        after_refreshes(page)
        page.keyboard.type("34\n")
        expect(page.get_by_text("The limit of mine is 1,234.")).to_be_visible()


def test_back_shows_the_filter_of_the_list_that_it_shows(page, server):
    page.goto(f"{server.url}/runs")
    page.get_by_role("textbox", name="App").fill("something")
    page.get_by_label("Status").select_option("failed")
    with page.expect_navigation():
        press(page, "Filter")
    page.go_back()
    expect(page.get_by_role("textbox", name="App")).to_have_value("")
    expect(page.get_by_label("Status")).to_have_value("")


def test_signing_in_again_keeps_the_playgrounds_code(page, server):
    page.goto(f"{server.url}/playground")
    page.get_by_label("Handler").fill("def handler(payload):\n    return 6 * 7")
    page.context.clear_cookies()
    page.keyboard.press("Control+Enter")
    page.get_by_role("dialog").get_by_label("Token").fill(server.token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_hidden()
    press(page, "Run")
    expect(page.locator("#output pre")).to_have_text("42")


def test_signing_out_works_from_a_tab_that_is_older_than_the_sign_in(page, server):
    other = page.context.new_page()
    page.goto(f"{server.url}/audit")
    other.goto(page.url)
    press(other, "Sign out")
    sign_in(other, server)
    press(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    other.reload()
    expect(other.get_by_label("Token")).to_be_visible()


@pytest.mark.parametrize("path", ["/rnus", "/runs/x/y/z", "/replays", "/static/none.css"])
def test_a_mistyped_address_gets_a_page(page, server, path):
    assert page.goto(server.url + path).status == 404
    expect(page.get_by_role("alert")).to_contain_text("There is no page at this address")
    expect(page.get_by_role("navigation")).to_be_visible()


def test_a_mistyped_route_of_the_api_still_gets_json(server):
    for path in ("/v1/rnus", "/hooks/only-a-tenant"):
        assert (
            "json" in server.http.get(path, headers={"accept": "text/html"}).headers["content-type"]
        )
