import json
import zipfile

import pytest

from runner.client import Client
from tests.harness import Server

TOOLS = """
import runner

@runner.tool
def double(number: int) -> int:
    return number * 2
"""


def _write_wheel(folder):
    info = "greeter-1.0.dist-info"
    with zipfile.ZipFile(folder / "greeter-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeter.py", "WORD = 'hello'\n")
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    root = tmp_path_factory.mktemp("workbench") / "project"
    for path, text in {
        "../outside.txt": "outside",
        "docs/guide.txt": "guide",
        "out/old.txt": "old",
        "private/notes.txt": "notes",
        "docs/.env": "REGION=eu\nAPI_KEY=key-from-the-file\nCOPY=${HOME}\n",
        "hookrunner-policy.toml": 'read_only_paths = ["docs"]\nmemory = "128MiB"\n',
    }.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    (root / "docs/way-out").symlink_to(root.parent / "outside.txt")
    return root


@pytest.fixture(scope="session")
def bench(workspace):
    """A service whose operator has named workspaces, templates, a package and a ceiling."""
    folder = workspace.parent
    _write_wheel(folder)
    (folder / "offered.py").write_text(TOOLS)
    templates = {
        "small": {"policy": {"memory": "64MiB", "allowed_methods": ["GET"]}},
        "greeting": {"packages": ["greeter"]},
        "forbidden": {"packages": ["other"]},
    }
    ceiling = {
        "allowed_hosts": ["127.0.0.1", "*.example.com"],
        "allowed_methods": ["GET", "POST"],
        "read_write_paths": ["out"],
        "capabilities": ["tools", "install_packages", "delete_files"],
        "memory": "512MiB",
    }
    with Server(
        folder / "service",
        env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder)},
        workspaces=json.dumps({"project": str(workspace), "everything": str(folder)}),
        templates=json.dumps(templates),
        sandbox_ceiling=json.dumps(ceiling),
        sandbox_quota="4MiB",
        sandboxes_per_token=6,
        allow_packages="greeter",
        tools=folder / "offered.py",
    ) as running:
        yield running


@pytest.fixture
def client(bench, name):
    """A new developer, who has no sandboxes yet."""
    with Client(bench.url, bench.client.create_token("developer", name=name).token) as client:
        yield client


@pytest.fixture
def sandbox(client):
    with client.sandbox() as sandbox:
        yield sandbox
