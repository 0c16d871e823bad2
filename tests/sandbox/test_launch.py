"""Packages see plain Python, and one that cannot load in a snapshot loads in each fork."""

import pytest

from tests.apps import EXTENDED, packages_in, running_apps

USE = "import vendor\ndef handler(payload): return vendor.use()"
BASE = "import os\nLOADED_BY = os.getpid()"


def test_a_package_gets_the_real_attrgetter_and_the_app_a_checked_one(apps, tmp_path):
    vendor = "import operator\ndef use(): return len(operator.attrgetter('__globals__')(use)) > 0"
    own = "import operator\ndef handler(payload): operator.attrgetter('__glo' + 'bals__')"

    assert apps.result(USE, packages=packages_in(tmp_path, {"vendor": vendor})) is True
    assert apps.run(own).error.kind == "security"


@pytest.mark.parametrize(
    "needs",
    [
        "import tempfile\ntempfile.mkdtemp()",
        "import threading\nthreading.Thread(target=int).start()",
        "if os.getcwd() == '/': os.abort()",
    ],
    ids=["a folder", "a thread", "or it crashes"],
)
def test_a_package_that_needs_a_run_to_load_still_works(apps, tmp_path, needs):
    vendor = f"import os\n{needs}\ndef use(): return 1"
    assert apps.result(USE, packages=packages_in(tmp_path, {"vendor": vendor})) == 1


def test_what_such_a_package_builds_on_is_still_loaded_in_advance(apps, tmp_path):
    vendor = "import base, os, tempfile\ntempfile.mkdtemp()\n"
    vendor += "def use(): return base.LOADED_BY == os.getppid()"
    packages = packages_in(tmp_path, {"vendor": vendor, "base": BASE})
    assert apps.result(USE, packages=packages) is True


def test_a_generator_that_a_package_made_differs_from_run_to_run(apps, tmp_path):
    vendor = "import random\nuse = random.Random().random"
    packages = packages_in(tmp_path, {"vendor": vendor})
    assert apps.result(USE, packages=packages) != apps.result(USE, packages=packages)


def test_a_traceback_has_the_packages_frames_with_short_paths(apps, tmp_path):
    vendor = "import json\ndef use():\n    json.loads('{')"

    traceback = apps.run(USE, packages=packages_in(tmp_path, {"vendor": vendor})).error.traceback

    assert "  File \"vendor.py\", line 3, in use\n    json.loads('{')\n" in traceback
    assert '"/' not in traceback


def test_the_extended_library_needs_its_line_and_the_operators_denial_wins():
    def handler_importing(module):
        return f"def handler(_):\n try: import {module}\n except ImportError as e: return str(e)"

    with running_apps(deny=["sqlite3", "logging"]) as own:
        told = {
            (module, bool(manifest)): own.result(handler_importing(module), manifest)
            for module in ("os.path", "sqlite3", "logging.config", "subprocess", "ctypes")
            for manifest in ("", EXTENDED)
        }

    assert [case for case, refusal in told.items() if refusal is None] == [("os.path", True)]
    assert 'stdlib = "extended"' in told["os.path", False]


def test_a_package_that_keeps_the_stream_it_found_at_import_is_heard(apps, tmp_path):
    vendor = "import sys\ndef use(stream=sys.stderr): stream.write('careful\\n')"

    [entry] = apps.run(USE, packages=packages_in(tmp_path, {"vendor": vendor})).logs

    assert entry.message == "careful"
