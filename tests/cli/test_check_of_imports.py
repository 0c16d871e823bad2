"""`check` says whether a busy installation's attempts would share the import, and why."""

import json

import pytest

from tests.harness import hookrunner
from tests.rewinding import needs_rewinding

pytestmark = needs_rewinding
HANDLER = "\ndef handler(payload): pass"
TIMED = "from datetime import datetime\nNOW = datetime.now()"


@pytest.mark.parametrize(
    ("code", "manifest", "once", "reason"),
    [
        (TIMED, "import_once = true", True, "app.toml says import_once"),
        ("from runner.sdk import state\nstate.get('k')", "", False, "it makes a call"),
    ],
)
def test_as_json(write_app, code, manifest, once, reason):
    checked = hookrunner("check", write_app("app", code + HANDLER, manifest), "--json")
    assert json.loads(checked.stdout)["import"] == {"once": once, "reason": reason}


def test_an_import_that_is_not_pure_gets_its_line_and_the_ways_out(write_app):
    checked = hookrunner("check", write_app("app", TIMED + HANDLER))

    assert checked.returncode == 0
    assert "Every attempt imports it again: handler.py, line 2 reads the clock." in checked.stdout
    assert "import_once = true" in checked.stdout


@pytest.mark.parametrize(
    "code",
    [
        "import os\nos.makedirs('cache')",
        "import asyncio\nloop = asyncio.new_event_loop()",
        f"{TIMED}\nkept = open('/dev/null')",
    ],
)
def test_import_once_is_not_advised_where_it_would_not_help(write_app, code):
    checked = hookrunner("check", write_app("app", code + HANDLER, 'stdlib = "extended"'))

    assert "Every attempt imports it again" in checked.stdout
    assert "into the handler" in checked.stdout
    assert "import_once = true" not in checked.stdout


def test_an_import_that_calls_the_host_is_told_what_import_once_does(write_app):
    code = "from runner.sdk import state\nstate.get('k')" + HANDLER
    without = hookrunner("check", write_app("app", code))
    with_it = hookrunner("check", write_app("app", code, "import_once = true"))

    assert "add import_once = true" in without.stdout
    assert "With import_once they do, unless" in with_it.stdout


def test_a_client_at_module_level_is_pure(write_app):
    checked = hookrunner(
        "check", write_app("app", "import httpx\nclient = httpx.Client()" + HANDLER)
    )
    assert "imports it once for many attempts: its import is pure." in checked.stdout
