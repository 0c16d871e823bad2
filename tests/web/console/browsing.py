"""What the console's tests do again and again, in a browser and without one."""

import re
from contextlib import contextmanager

import httpx

PATIENCE = 60_000
ONE_ATTEMPT = "[retry]\nattempts = 1\n"


def sign_in(page, server, token=None):
    page.goto(server.url)
    page.get_by_label("Token").fill(token or server.token)
    page.keyboard.press("Enter")
    page.get_by_role("navigation").wait_for()
    return page


def press(page, label):
    page.get_by_role("button", name=label, exact=True).first.click()


@contextmanager
def without_a_reload(page):
    page.wait_for_load_state()
    page.evaluate("window.stayed = true")
    yield
    assert page.evaluate("window.stayed")


def after_refreshes(page, count=2):
    """Returns once the page has fetched itself `count` times, and so has applied one at least."""
    for _ in range(count):
        with page.expect_response(lambda reply: reply.url == page.url):
            pass


def proof_in(reply):
    return re.search(r'name="proof" value="(\w+)"', reply.text)[1]


@contextmanager
def signed_in(server, token=None):
    """An HTTP client with the console's cookie, and the proof for its forms."""
    with httpx.Client(base_url=server.url, timeout=60) as http:
        form = {"token": token or server.token, "proof": proof_in(http.get("/"))}
        yield http, proof_in(http.post("/sign-in", data=form, follow_redirects=True))
