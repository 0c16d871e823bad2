"""What the language layer refuses, it refuses with the line and with what to use instead."""

import pytest

from runner.errors import CodeRefused
from runner.sandbox.allowlist import allowed_modules
from tests.sandbox.bench import bench, handler


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("import os", "payload.iparams"),
        ("from os.path import join", "pathlib"),
        ("import subprocess as s", "ask the operator for a tool"),
        ("import socket", "httpx"),
        ("import numpy", "`dependencies`"),
        ("from http import server", "`allow_modules`"),
        ("from runner import settings", "`allow_modules`"),
        ("eval('1')", "json.loads"),
        ("run = exec", "json.loads"),
        ("__import__('os')", "import statement"),
        ("handler.__globals__", "as arguments"),
        ("object.__subclasses__()", "__init_subclass__"),
        ("(x for x in ()).gi_frame", "traceback.format_exc()"),
        ("x: handler.__code__ = 1", "as arguments"),
        ("__builtins__", "by their names"),
    ],
)
def test_what_can_be_known_early_is_refused_at_compile_time(box, line, advice):
    with pytest.raises(CodeRefused) as refused:
        box.job(handler(f"pass\n{line}"))
    assert refused.value.details["kind"] == "security"
    assert refused.value.message.startswith("handler.py, line 3: ")
    assert advice in refused.value.message


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("import logging; logging.os", "payload.iparams"),
        ("from logging import os", "payload.iparams"),
        ("import typing; getattr(typing, 'sys')", "`import sys`"),
        ("import sys; sys.modules", "Of sys, use"),
        ("import json; vars(json)", "by name"),
        ("getattr(handler, '__glo' + 'bals__')", "as arguments"),
        ("'{0.__globals__}'.format(handler)", "as arguments"),
        ("str.format('{0:{0.__globals__}}', handler)", "as arguments"),
        ("handler.__getattribute__('__globals__')", "as arguments"),
        ("import operator; operator.attrgetter('a.__globals__')", "as arguments"),
        ("import operator; operator.methodcaller('__subclasses__')", "__init_subclass__"),
        ("open('notes.txt')", "runner.sdk.state"),
    ],
)
def test_the_rest_is_refused_at_run_time(box, line, advice):
    error = box.call(f"pass\n{line}").error
    assert error.kind == "security"
    assert error.message.startswith("handler.py, line 3: ")
    assert advice in error.message


def test_a_caught_violation_is_still_logged(box):
    outcome = box.call("try:\n    import os\nexcept ImportError:\n    return 'fallback'")
    [entry] = outcome.logs
    assert (outcome.result, entry.fields) == ("fallback", {"violation": "security"})
    assert entry.message.startswith("handler.py, line 3: The module 'os'")


def test_code_that_never_runs_in_a_handler_is_not_refused(box):
    code = (
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import numpy\n"
        "def handler(payload): return 1\n"
        "if __name__ == '__main__':\n    import os\n    handler(input())"
    )
    assert box.run(code).result == 1


def test_every_fault_in_every_file_is_named_at_once(box):
    with pytest.raises(CodeRefused) as refused:
        box.job({"handler.py": handler("import os\neval('')"), "lib/a.py": "import ctypes"})
    places = [fault.partition(":")[0] for fault in refused.value.details["faults"]]
    assert places == ["handler.py, line 2", "handler.py, line 3", "lib/a.py, line 1"]


@pytest.mark.parametrize(
    ("code", "says"),
    [
        ("x = 1\ndef handler(:", "line 2: SyntaxError"),
        ("x = 1\ny = '\0'", "line 2: "),
        ("x = '\ud800'", "cannot be compiled"),
        ("x = 1", "Define the function handler(payload)"),
        ("x = " + "1+" * 100_000 + "1", "Split up"),
        ("#" * (5 << 20), "limit of 4MiB"),
        ({"handler.py": handler("pass"), "json.py": ""}, "Rename it"),
    ],
    ids=["grammar", "NUL", "surrogate", "no handler", "deep", "large", "a library's name"],
)
def test_code_that_cannot_be_compiled_is_a_syntax_error(box, code, says):
    with pytest.raises(CodeRefused) as refused:
        box.job(code)
    assert refused.value.details["kind"] == "syntax"
    assert says in refused.value.message


def test_the_operator_can_add_and_remove_modules():
    with bench(allowed=allowed_modules(["getopt", "http.server"], ["csv", "xml.dom"])) as box:
        assert box.result("import getopt, http.server, xml.sax\nreturn getopt.__name__") == "getopt"
        for name in ("csv", "xml.dom.minidom"):
            with pytest.raises(CodeRefused, match=name):
                box.job(handler(f"import {name}"))
