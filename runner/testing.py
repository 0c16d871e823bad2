"""A pytest plugin that runs an app in the real sandbox, with fake HTTP, state and tools.

def test_posts_the_invoice(app):
    app.http.respond("POST", "https://chat.example.com/*", json={"ok": True})
    run = app.run("invoice_paid")
    assert run.success and app.http.calls[0].json["text"].startswith("Paid")
"""

# pytest loads this in every project, so the rest of Hookrunner loads only when a test asks.
from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from runner.devtools.local.harness import App, Harness

__all__ = ["app"]


@pytest.fixture(scope="session")
def _hookrunner() -> Iterator[Harness]:
    from runner.devtools.local.harness import Harness

    with Harness() as harness:
        yield harness


@pytest.fixture
def app(request: pytest.FixtureRequest, _hookrunner: Harness) -> App:
    """The app whose app.toml is beside or above the test. `app.load(path)` picks another."""
    return _hookrunner.app_near(request.path)
