"""Handlers with vendors' SDKs complete on a server. The cases and their stand-ins are outside data.

With HOOKRUNNER_EXAMPLES=all every case runs. Their packages come from pip's index.
"""

import importlib
import os
import re
import shutil
import tomllib

import pytest

from runner.sandbox.layers import rewinding_problem
from runner.sandbox.reuse import BUSY_ATTEMPTS
from tests.harness import ROOT, Server, eventually

SHARED = ROOT.parent / "shared" / "packages"
SAMPLE = ["boto3_upload", "jinja2_file", "openai", "openpyxl", "psycopg", "sentry"]
EVERY = sorted(case.stem for case in SHARED.glob("cases/*.py"))
CASES = EVERY if os.environ.get("HOOKRUNNER_EXAMPLES") == "all" else SAMPLE
MAY_LEAVE_A_THREAD = {"sentry"}

pytestmark = pytest.mark.skipif(not EVERY, reason="the outside cases of packages are absent")


def dependencies_of(case):
    lines = (SHARED / "cases" / f"{case}.py").read_text().splitlines()
    manifest = tomllib.loads("\n".join(line[2:] for line in lines if line.startswith("# ")))
    return [re.match(r"[\w.-]+", each)[0] for each in manifest.get("dependencies", [])]


@pytest.fixture(scope="module")
def outside():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(SHARED)
        patch.setattr("sys.dont_write_bytecode", True)
        module = importlib.import_module("try_cases")
        yield module
    shutil.rmtree(module.vendors.PKI)


@pytest.fixture(scope="module")
def event(outside):
    return outside.vendors.start()


@pytest.fixture(scope="module")
def server(tmp_path_factory, outside, event):
    allowed = ",".join({name for case in CASES for name in dependencies_of(case)})
    trust = {"SSL_CERT_FILE": str(outside.vendors.PKI / "bundle.pem")}
    with Server(tmp_path_factory.mktemp("server"), env=trust, allow_packages=allowed) as running:
        yield running


@pytest.mark.parametrize("case", CASES)
def test_a_case_completes_in_forks_and_then_in_one_process(
    server, outside, event, tmp_path, name, case
):
    outside.app_for(SHARED / "cases" / f"{case}.py", event, tmp_path)
    manifest = tmp_path / "app.toml"
    text = manifest.read_text().replace('"case"', f'"{name}"')
    manifest.write_text(f"{text}[retry]\nattempts = 1\n")

    assert server.client.deploy(tmp_path).warnings == []
    server.client.install(name, name, {})
    before = server.metric("rewound_attempts_total")

    def attempt():
        run = server.run(name, event)
        assert run.success, run.error.traceback or run.error
        return server.metric("rewound_attempts_total") - before

    if case in MAY_LEAVE_A_THREAD or rewinding_problem():
        for _ in range(BUSY_ATTEMPTS + 3):
            attempt()
    else:
        eventually(lambda: attempt() >= 2, 300, "a third attempt in one process")
