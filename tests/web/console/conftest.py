import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.web.console.browsing import PATIENCE, sign_in, signed_in


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright runs, its event loop is in the way of async tests."""
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, timeout=PATIENCE)


@pytest.fixture
def blank_page(browser):
    """Says yes to every confirmation. A script's error or a breach of the CSP fails the test."""
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE)
        page, faults = context.new_page(), []
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("pageerror", faults.append)
        page.on("console", lambda x: "Content Security Policy" in x.text and faults.append(x.text))
        yield page
    assert faults == []


@pytest.fixture
def page(blank_page, server):
    """Signed in as the operator."""
    return sign_in(blank_page, server)


@pytest.fixture
def submit(server):
    """Sends a form as the operator, as a browser with no script would."""
    with signed_in(server) as (http, proof):

        def post(path, /, **form):
            return http.post(path, data=form | {"proof": proof}, follow_redirects=True)

        yield post
