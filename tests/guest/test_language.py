"""Ordinary Python means in the sandbox what it means in CPython."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SHARED = HERE.parents[2] / "shared" / "handlers"
SCRIPTS = dict(
    section.split("\n", 1)
    for file in sorted(HERE.glob("everyday_*.txt"))
    for section in file.read_text("utf-8").split("### ")[1:]
)


@pytest.mark.skipif(not SHARED.is_dir(), reason="there is no ../shared/handlers beside this repo")
def test_the_shared_handlers_return_their_expected_values(box):
    expected = json.loads((SHARED / "expected.json").read_bytes())
    inputs = {
        "body": (SHARED / "event.json").read_bytes(),
        "iparams": json.loads((SHARED / "iparams.json").read_bytes()),
    }
    files = SHARED.glob("*.py")
    outcomes = {file.name: box.run(file.read_text("utf-8"), **inputs) for file in files}
    assert len(outcomes) >= 40
    assert {name: x.error or x.result for name, x in outcomes.items()} == expected


@pytest.mark.parametrize("name", SCRIPTS)
def test_an_everyday_script_prints_what_cpython_prints(box, tmp_path, name):
    if name.endswith("(3.12)") and sys.version_info < (3, 12):
        pytest.skip("this syntax needs Python 3.12")
    script = tmp_path / "handler.py"
    script.write_text(SCRIPTS[name], "utf-8")
    command = [sys.executable, "-I", "-X", "utf8", script]
    expected = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
    outcome = box.run(SCRIPTS[name], call="handler")
    assert outcome.error is None, outcome.error.traceback
    assert outcome.stdout == expected != ""


APP = {
    "handler.py": (
        "import billing.tax.rates as rates\nfrom billing import *\nfrom loose.names import NAME\n"
        "def handler(payload): return [total(100), rates.__name__, rates.__package__, NAME]"
    ),
    "billing/__init__.py": "from .totals import total\n__all__ = ['total']",
    "billing/totals.py": (
        "from . import tax\nfrom .tax import rates\n"
        "def total(n): return n + tax.rates.RATE\ndef entry(payload): return total(1)"
    ),
    "billing/tax/__init__.py": "",
    "billing/tax/rates.py": "from .. import totals\nRATE = 20",
    "loose/names.py": "NAME = __file__",
}


def test_an_app_imports_its_packages_relatively_and_in_cycles(box):
    assert box.run(APP).result == [120, "billing.tax.rates", "billing.tax", "loose/names.py"]


def test_a_handler_may_be_inside_a_package(box):
    assert box.run(APP, call="billing.totals:entry").result == 21


def test_a_file_may_have_a_byte_order_mark_and_windows_line_ends(box):
    assert box.run("\ufeffdef handler(payload):\r\n    return 1\r\n").result == 1


def test_hundreds_of_branches_compile(box):
    branches = "".join(f"elif n == {n}: return {n}\n" for n in range(1, 300))
    assert box.result(f"n = 299\nif n == 0: return 0\n{branches}") == 299


def test_an_async_handler_is_awaited(box):
    code = "import asyncio\nasync def handler(payload): return await asyncio.sleep(0, 7)"
    assert box.run(code).result == 7


def test_a_script_sees_its_env_and_sets_its_exit_code(box):
    outcome = box.run("print(env['A'])\nexit(3)", call="handler", env={"A": "b"})
    assert (outcome.stdout, outcome.exit_code) == ("b\n", 3)
    assert box.run("import sys\nsys.exit()", call="handler").success
