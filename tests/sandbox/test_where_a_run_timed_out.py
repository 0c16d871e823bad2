"""A run that is stopped for its time says which line it was on."""

import time

import pytest

from tests.harness import StandIn, hookrunner

STUCK = {
    "spinning": "def handler(payload):\n    while True: pass  # here",
    "sleeping": "import time\ndef handler(payload):\n    time.sleep(600)  # here",
    "importing": "while True: pass  # here\ndef handler(payload): pass",
    "matching": """
import re
def handler(payload):
    re.match("(a+)+$", "a" * 99 + "b")  # here
""",
    "awaiting": """
import asyncio
async def inner():
    await asyncio.sleep(600)  # here
async def handler(payload):
    await inner()
""",
    "catching everything": """
def spin():
    while True: pass  # here
def handler(payload):
    try:
        spin()
    except BaseException:
        return "went on"
""",
}


def limits(*lines):
    return "\n".join(["[retry]", "attempts = 1", "[limits]", *lines])


@pytest.mark.parametrize("way", STUCK)
def test_a_timeout_has_its_line(server, name, way):
    server.setup(name, STUCK[way], limits('timeout = "1500ms"'))
    error = server.run(name).error
    *_, place, line, last = error.traceback.splitlines()
    assert (error.kind, last) == ("timeout", error.message)
    assert 'File "handler.py"' in place and line.endswith("# here")


def test_so_has_the_limit_on_cpu_time(server, name):
    server.setup(name, STUCK["spinning"], limits('timeout = "30s"', 'cpu = "1s"'))
    error = server.run(name).error
    assert "CPU time limit" in error.message and "# here" in error.traceback


def test_so_has_a_call_that_hangs(server, name):
    code = """
        import requests
        def handler(payload):
            requests.get(payload.event["url"])  # here
    """
    server.setup(name, code, '[[network]]\nhost = "127.0.0.1"\n' + limits('timeout = "1500ms"'))
    with StandIn(lambda _: time.sleep(5) or (200, {})) as slow:
        error = server.run(name, {"url": slow.url}).error
    assert error.kind == "timeout" and "# here" in error.traceback


def test_a_run_that_cannot_answer_is_stopped_all_the_same(server, name):
    server.setup(name, "def handler(payload):\n    sum(range(10**15))", limits('timeout = "1s"'))
    assert server.run(name).error.kind == "timeout"


def test_a_local_run_prints_the_line(write_app, name):
    app = write_app(name, STUCK["sleeping"], limits('timeout = "1500ms"'))
    (app / "event.json").write_text("{}")
    done = hookrunner("run", app, "--event", app / "event.json")
    assert "time.sleep(600)  # here" in done.stdout + done.stderr
