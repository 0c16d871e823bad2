"""Runs the manual's examples of handlers and of the library, and follows its links."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.harness import Server, clean_environment
from tests.manual import PAGES, anchors, blocks, text_of

MODULES = {"hookrunner": "runner", "pytest": "pytest"}
LIBRARY = blocks(text_of("reference.md", "### The sandbox as a library", "## The workbench"))


def python(*arguments, cwd, env=None):
    process = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=clean_environment() | (env or {}),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process


def test_the_guide_works_from_top_to_bottom(tmp_path):
    commands = []
    guide = text_of("handlers.md") + text_of("testing.md", end="## Reproducing")
    for language, file, text in blocks(guide):
        assert file or language == "sh", f"nothing runs this example:\n{text}"
        if file:
            (tmp_path / file).parent.mkdir(exist_ok=True)
            (tmp_path / file).write_text(text)
        else:
            commands += map(shlex.split, text.splitlines())

    with Server(tmp_path, tools="platform_tools.py") as server:
        for program, *arguments in commands:
            env = {"HOOKRUNNER_DATA": str(server.data)}
            python("-m", MODULES[program], *arguments, cwd=tmp_path, env=env)
        [run] = server.client.runs(app="my-app").items
        assert run.status == "completed"

        server.client.deploy(tmp_path / "orders")
        server.client.install("other", "orders", {"api_key": "test-key"})
        order = {"order": {"status": "paid", "customer_id": "cus_7"}}
        refused = server.run("other", order, "order_updated", statuses=["retrying"])
        assert refused.error.message == "ToolError: There is no customer cus_7."


@pytest.mark.parametrize("number", range(len(LIBRARY)))
def test_an_example_of_the_library_runs_with_no_warning(tmp_path, number):
    _, _, code = LIBRARY[number]

    assert python("-W", "error", "-c", code, cwd=tmp_path).stderr == ""


def test_every_link_leads_to_a_file_and_its_heading():
    link = re.compile(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)")
    links = [
        (page.parent / path if path else page, anchor)
        for page in PAGES
        for path, anchor in link.findall(page.read_text("utf-8"))
    ]

    assert links
    for target, anchor in links:
        assert target.exists()
        assert not anchor or anchor in anchors(target.read_text("utf-8")), target
