"""A deployed app runs in the playground as it is."""

import json

import pytest
from playwright.sync_api import expect

from runner.client import Client
from runner.devtools.local.files import read_app
from tests.harness import ROOT, Server, app_files
from tests.web.console.browsing import press, sign_in

EXAMPLES = ROOT / "handlers"
USES_EVERYTHING = """
from runner.sdk import tools
from wording import greet

def handler(payload):
    customer = tools.get_customer(id="cus_7")
    return greet(customer["name"]) * payload.iparams["times"]

def other(payload):
    return [payload.meta.type, len(payload.secrets["signing"]) > 0]
"""
MANIFEST = """
tools = ["get_customer"]
secrets = ["signing"]
[[on]]
events = ["first"]
[[on]]
events = ["second"]
call = "handler:other"
[iparams.times]
type = "integer"
default = 2
"""
WORDING = {"wording.py": "def greet(name):\n    return f'Hello, {name}!'"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    tools = EXAMPLES / "platform_tools.py"
    with Server(tmp_path_factory.mktemp("server"), tools=tools) as running:
        yield running


def output_of_a_run(page):
    with page.expect_response(lambda reply: reply.request.method == "POST"):
        press(page, "Run")
    expect(page.locator("#output")).not_to_have_attribute("aria-busy", "true")
    return page.locator("#output").inner_text()


def test_an_app_has_its_tools_its_modules_and_its_defaults(page, server, name):
    server.client.deploy(app_files(name, USES_EVERYTHING, MANIFEST) | WORDING)
    server.client.set_secret(name, "signing", "the real one")
    page.goto(f"{server.url}/apps/{name}")
    page.get_by_role("link", name="Open in the playground").click()
    assert "Hello, Blue Harbour Cafe!" * 2 in output_of_a_run(page)

    page.get_by_label("Function").select_option("handler:other")
    assert '"second"' in output_of_a_run(page)
    page.locator("#code").fill(
        "def other(p):\n    return list(p.secrets['signing'])\nhandler = other"
    )
    output_of_a_run(page)
    assert "".join(json.loads(page.locator("#output pre").inner_text())) == "stand-in-for-signing"

    page.goto(f"{server.url}/apps/{name}?file=wording.py")
    page.get_by_role("link", name="Open in the playground").click()
    page.locator("#code").fill("def greet(name):\n    return 'edited '")
    assert "edited edited" in output_of_a_run(page)


def test_a_tool_that_no_review_has_granted_stays_out_of_reach(blank_page, server, name):
    token = server.client.create_token("developer", name=name).token
    with Client(server.url, token) as developer:
        held = developer.deploy(app_files(name, USES_EVERYTHING, MANIFEST) | WORDING)
    page = sign_in(blank_page, server, token)
    page.goto(f"{server.url}/playground?app={name}")
    assert "Blue Harbour" not in output_of_a_run(page)
    expect(page.locator("#output .badge")).to_have_text("Failed")
    server.client.approve(held.approval_id)
    assert "Blue Harbour" in output_of_a_run(page)


@pytest.mark.parametrize(
    ("example", "event", "ending"),
    [
        ("invoice-notifier", "invoice_paid", "Completed"),
        ("dunning", "payment_failed", "Completed"),
        ("pr-triage", "pull_request", "Completed"),
        ("collections", "invoice_sent", "Waiting"),
    ],
)
def test_our_examples_run(page, server, stand_in, example, event, ending):
    stand_in.answer = lambda _: (200, {"id": "pay_1"})
    server.client.deploy(read_app(EXAMPLES / example))
    page.goto(f"{server.url}/playground?app={example}")
    iparams = json.loads(page.get_by_label("Iparams").input_value())
    urls = {name: stand_in.url for name, value in iparams.items() if "https://" in str(value)}
    page.get_by_label("Iparams").fill(json.dumps(iparams | urls))
    page.locator("[name=event]").fill(
        next((EXAMPLES / example / "events").glob(f"{event}*")).read_text()
    )
    output = output_of_a_run(page)
    assert page.locator("#output .badge").inner_text() == ending, output
