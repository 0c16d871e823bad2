"""`public_url` with a path, behind a real nginx."""

import re
import shutil
import socket
import subprocess
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect
from twilio.request_validator import RequestValidator

from runner.client import Client
from tests.harness import Server, eventually
from tests.web.console.browsing import press

CONFIG = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t;
  scgi_temp_path t;
  server {{
    listen 127.0.0.1:{port};
    location / {{ return 404; }}
    location {prefix}/ {{ proxy_pass {target}; proxy_set_header X-Forwarded-For $remote_addr; }}
  }}
}}
"""
PAGE = """
    from runner.sdk import Reply

    def handler(payload):
        script = "<script>document.title = 'ran'</script><p>A reply</p>"
        return Reply(script, headers={"Content-Type": "text/html", "Set-Cookie": "a=b"})
"""


@contextmanager
def proxied(folder, prefix, strips):
    if (nginx := shutil.which("nginx")) is None:
        pytest.skip("nginx is not on PATH")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    public = f"http://127.0.0.1:{port}{prefix}"
    with Server(folder, public_url=public) as server:
        target = server.url + ("/" if strips else "")
        (folder / "nginx.conf").write_text(CONFIG.format(port=port, prefix=prefix, target=target))
        with subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
            try:
                eventually(lambda: _is_open(port) or proxy.poll() is not None)
                yield server, public
            finally:
                proxy.terminate()


def _is_open(port):
    with socket.socket() as trial:
        return trial.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize(("prefix", "strips"), [("/hr", True), ("/a/b", False), ("/hooks", True)])
def test_the_console_and_the_api_stay_under_the_prefix(tmp_path, blank_page, prefix, strips):
    page, strays = blank_page, []
    with proxied(tmp_path, prefix, strips) as (server, public):
        page.on("response", lambda x: x.status == 404 and strays.append(x.url))
        with Client(public, server.token) as client:
            client.deploy({"app.toml": 'name = "app"', "handler.py": "def handler(p): return 7"})
            client.install("acme", "app")
            url = client.put_source("acme", "sms", "twilio", ["s"]).url
        signature = RequestValidator("s").compute_signature(f"{public}/hooks/acme/sms?a=1", {})
        assert httpx.post(url + "?a=1", headers={"x-twilio-signature": signature}).is_success

        page.goto(f"{public}/installations?tenant=acme")
        page.get_by_label("Token").fill(server.token)
        page.keyboard.press("Enter")
        page.get_by_role("link", name="app", exact=True).click()
        page.get_by_label("Event type").fill("test")
        press(page, "Invoke")
        expect(page).to_have_url(re.compile(re.escape(f"{public}/trace?id=run_")))
        expect(page.get_by_role("heading", name="Result")).to_be_visible()
        page.goto(f"{public}/installations/acme/app")
        press(page, "Pause")
        expect(page.get_by_text("Paused. Its events wait")).to_be_visible()

        links = "all => all.map(each => each.href || each.src || each.getAttribute('action'))"
        for section in page.locator("nav a").evaluate_all(links):
            page.goto(section)
            targets = page.locator("a[href], link, script, img, form[action]").evaluate_all(links)
            assert all(each.startswith((f"{public}/", f"{prefix}/")) for each in targets), section
        assert {cookie["path"] for cookie in page.context.cookies()} == {prefix}
        press(page, "Sign out")
        expect(page).to_have_url(f"{public}/")
        expect(page.get_by_label("Token")).to_be_visible()
        assert strays == []

        page.goto(server.url)  # past the proxy
        page.get_by_label("Token").fill(server.token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("navigation")).to_be_visible()


def test_a_reply_runs_no_script_and_sets_no_cookie_in_a_browser(server, name, browser):
    server.setup(name, PAGE)
    options = {"reply_from": name, "reply_timeout": 60}
    url = server.client.put_source(name, "in", "token", ["t"], **options).url
    with browser.new_context() as context:
        page = context.new_page()
        page.set_content(f'<form method="post" action="{url}?token=t"><button>Go</button></form>')
        press(page, "Go")
        expect(page.get_by_text("A reply")).to_be_visible()
        assert (page.title(), page.evaluate("window.origin"), context.cookies()) == ("", "null", [])
