"""The example app, from install to uninstall, in a browser and with others' OAuth server."""

import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from runner.devtools.local.files import read_app
from tests.harness import ROOT
from tests.web.console.browsing import press, sign_in

CONTACT = {"contact": {"id": "c_1", "name": "Blue Harbour Cafe", "email": "cafe@example.com"}}


@pytest.fixture
def crm(server, tmp_path):
    program = Path(__file__).with_name("crm.py")
    command = [sys.executable, program, tmp_path, f"{server.url}/oauth/callback"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        process.kill()


def test_a_tenant_installs_connects_and_uninstalls(page, server, name, crm):
    files = {
        file: text.replace("https://login.crm.example", crm)
        .replace("login.crm.example", "127.0.0.1")
        .replace("https://api.crm.example", crm.replace("127.0.0.1", "localhost"))
        .replace("api.crm.example", "localhost")
        .replace('name = "crm-sync"', f'name = "{name}"')
        for file, text in read_app(ROOT / "handlers/crm-sync").items()
    }
    assert "token" not in files["handler.py"].lower()
    server.client.deploy(files)
    page.goto(f"{server.url}/apps/{name}")
    page.get_by_label("New value").fill("the client's secret")
    press(page, "Set the secret")
    expect(page.get_by_text("client_secret is set.")).to_be_visible()
    press(page, "Sign out")
    sign_in(page, server, server.client.create_token("tenant", tenant=name).token)

    page.goto(f"{server.url}/apps/{name}/install")
    for typed, fault in (("Acme!", "must match the pattern"), ("acne", "no workspace named acne")):
        page.get_by_label("Workspace").fill(typed)
        press(page, "Install")
        expect(page.locator("label", has_text="Workspace").locator(".fault")).to_contain_text(fault)
    page.get_by_label("Workspace").fill("acme")
    press(page, "Install")
    expect(page.locator(".heading .badge")).to_have_text("Needs connection")
    waiting = server.run(name, CONTACT, "contact_updated", statuses=["waiting"])

    press(page, "Connect")
    expect(page.get_by_text("Change your contacts")).to_be_visible()
    press(page, "Authorize")
    expect(page.get_by_role("heading")).to_have_text("Connected")
    page.get_by_role("link", name="Back to the installation").click()
    expect(page.locator(".heading .badge")).to_have_text("Active")
    assert server.wait(waiting.correlation_id).runs[0].result == {"contacts": 1}

    for _ in range(3):
        httpx.get(f"{crm}/test/expire")
        run = server.run(name, CONTACT, "contact_updated")
        assert (run.status, run.attempt) == ("completed", 1)
    assert httpx.get(f"{crm}/test/look").json() == {"contacts": 1, "issued": 4, "live": 1}

    press(page, "Uninstall")
    expect(page.get_by_text("Uninstalled")).to_be_visible()
    assert httpx.get(f"{crm}/test/look").json() == {"contacts": 0, "issued": 4, "live": 0}
