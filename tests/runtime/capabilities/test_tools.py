import asyncio
import threading

import pytest

from runner import Policy, Sandbox
from runner.errors import InvalidInput, SetupError
from runner.runtime.toolbox import load_tools
from tests.harness import Server

TOOLS = """
from __future__ import annotations
import datetime
from dataclasses import dataclass
from runner import tool
from runner.sdk import ToolError

@dataclass
class Customer:
    id: int
    since: datetime.date
    asked_by: str

@tool
def get_customer(id: int, tenant: str, app: str, since: datetime.date | None = None) -> Customer:
    if id == 0:
        raise ToolError("There is no such customer.")
    return Customer(id, since or datetime.date(2020, 1, 2), f"{tenant}/{app}")

@tool
async def broken() -> None:
    raise RuntimeError("the database password is " + "sword" + "fish")

@tool
def refund() -> None: ...

def private() -> None: ...
"""
CALL = """
from runner.sdk import tools
def handler(payload):
    name, arguments = payload.event
    return getattr(tools, name)(**arguments)
"""


@pytest.fixture(scope="module")
def platform(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    (folder / "offered.py").write_text(TOOLS)
    with Server(folder, tools="offered") as server:
        server.deploy("shop", CALL, 'tools = ["get_customer", "broken"]\n[retry]\nattempts = 1')
        server.client.install("acme", "shop")
        yield server


def test_a_tool_gets_typed_arguments_and_its_caller_from_the_host(platform):
    run = platform.run("acme", ["get_customer", {"id": 7, "since": "2026-01-31"}])

    assert run.result == {"id": 7, "since": "2026-01-31", "asked_by": "acme/shop"}
    [entry] = platform.client.trace(run.correlation_id).logs[0].entries
    assert entry.message == "tool get_customer"


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ({"id": 7, "tenant": "other"}, "`tenant` comes from the host"),
        ({"id": "seven"}, "id: Input should be a valid integer"),
        ({}, "id is required"),
        ({"id": 7, "sinse": "2026-01-31"}, "Did you mean 'since'?"),
        ({"id": 0}, "There is no such customer."),
    ],
)
def test_a_refused_call_is_a_tool_error_that_says_why(platform, arguments, told):
    message = platform.run("acme", ["get_customer", arguments]).error.message

    assert message.startswith("ToolError")
    assert told in message


@pytest.mark.parametrize("tool", ["refund", "private"])
def test_an_undeclared_tool_names_the_manifest_key(platform, tool):
    error = platform.run("acme", [tool, {}]).error

    assert (error.kind, "`tools` in app.toml" in error.message) == ("security", True)


def test_the_text_of_a_tools_crash_stays_private(platform):
    run = platform.run("acme", ["broken", {}])

    assert "failed with RuntimeError" in run.error.message
    assert "swordfish" not in platform.client.trace(run.correlation_id).model_dump_json()
    assert "The tool broken raised RuntimeError" in platform.log


def test_an_app_that_lists_a_tool_that_is_not_offered_is_refused_at_deploy(platform):
    with pytest.raises(InvalidInput, match="private"):
        platform.deploy("other", CALL, 'tools = ["private"]')


@pytest.mark.parametrize("file", ["platform.py", "my-tools.py"])
def test_a_tools_file_may_have_any_name(tmp_path, monkeypatch, file):
    monkeypatch.syspath_prepend(tmp_path / "unused")  # so that sys.path is put back
    (tmp_path / file).write_text(TOOLS)

    assert list(load_tools(str(tmp_path / file))) == ["get_customer", "broken", "refund"]


def test_a_tools_file_that_does_not_load_is_named(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "unused")

    with pytest.raises(SetupError, match=r"absent\.py"):
        load_tools(str(tmp_path / "absent.py"))


async def test_a_parameter_may_have_any_name():
    def query(schema: str, json: int, _from: int = 1, model_config: bool = False) -> list:
        return [schema, json, _from, model_config]

    async with Sandbox(tools=[query]) as sandbox:
        outcome = await sandbox.execute(CALL, event=["query", {"schema": "s", "json": "2"}])

    assert outcome.result == ["s", 2, 1, False]


async def test_slow_tools_do_not_wait_for_each_other():
    everyone = threading.Barrier(40, timeout=90)

    async with Sandbox(Policy(timeout=120), {"meet": lambda: everyone.wait()}) as sandbox:
        calls = [sandbox.execute(CALL, event=["meet", {}]) for _ in range(40)]
        outcomes = await asyncio.gather(*calls)

    assert {outcome.result for outcome in outcomes} == set(range(40))
