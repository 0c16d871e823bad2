"""Code for sandboxes, and ways to read what it gave."""

import textwrap

FINE = {"exit_code": 0, "timed_out": False}
WAITS_FOR_GO = """
import pathlib, time
print("waiting")
while not pathlib.Path("go").exists():
    time.sleep(0.01)
print("done")
"""


def run(sandbox, code, **options):
    return list(sandbox.execute(textwrap.dedent(code), **options))


def printed(sandbox, code):
    *lines, last = run(sandbox, code)
    assert last == FINE, lines
    return "".join(line["text"] for line in lines).removesuffix("\n")


def error_of(sandbox, code, **options):
    *_, error, last = run(sandbox, code, **options)
    assert last["exit_code"] != 0
    return error["error"]


def waiting(sandbox):
    """The rest of the lines of an execution that goes on until the file `go` is uploaded."""
    lines = sandbox.execute(WAITS_FOR_GO, timeout=120)
    assert next(lines) == {"text": "waiting\n"}
    return lines
