"""What each command says where the C library is not glibc."""

import json

import pytest

from runner.devtools.local.scaffold import scaffold
from runner.sandbox.layers import libc_problem, missing_layers
from tests.harness import ROOT, Server, hookrunner

pytestmark = pytest.mark.skipif(bool(missing_layers()), reason=f"missing: {missing_layers()}")

# As under musl, `confstr` does not know glibc's name, and a sandbox is denied its `fork`.
LIKE_MUSL = """
import errno, os
from runner.sandbox import seccomp

def confstr(name):
    raise OSError(errno.EINVAL, "Invalid argument")

def add_all_but_clone(rules, action, name, *conditions, add=seccomp._add):
    if name != "clone":
        add(rules, action, name, *conditions)

os.confstr = confstr
seccomp._add = add_all_but_clone
"""


@pytest.fixture
def like_musl(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(LIKE_MUSL)
    return {"PYTHONPATH": f"{tmp_path}:{ROOT}"}


def test_glibc_is_no_problem():
    assert libc_problem() is None


def test_doctor_names_the_c_library_just_before_the_sandbox_that_it_breaks(tmp_path, like_musl):
    done = hookrunner("doctor", "--json", cwd=tmp_path, env=like_musl)
    libc, sandbox, *_ = json.loads(done.stdout)["checks"]
    assert (libc["name"], libc["status"]) == ("libc", "failed")
    assert (sandbox["name"], sandbox["status"]) == ("sandbox", "failed")
    assert "need glibc" in libc["detail"]
    assert done.returncode == 1


def test_serve_refuses_to_start_and_names_cause_and_fix(tmp_path, like_musl):
    server = Server(tmp_path, env=like_musl)
    with pytest.raises(AssertionError, match=r"(?s)glibc.*musl.*Debian"), server:
        pass
    assert "Traceback" not in server.log
    assert not server.data.exists()


def test_run_says_why_the_sandbox_did_not_start(tmp_path, like_musl):
    scaffold(tmp_path / "my-app")
    done = hookrunner("run", "my-app", cwd=tmp_path, env=like_musl)
    assert done.returncode != 0
    assert "need glibc" in done.stderr


def test_a_service_that_runs_without_seccomp_needs_no_glibc(tmp_path, like_musl):
    (tmp_path / "pyseccomp.py").write_text("raise ImportError('no libseccomp')")
    with Server(tmp_path, env=like_musl, allow_missing_layers="seccomp") as server:
        server.setup("acme", "def handler(payload):\n    return 'ran'")
        assert server.run("acme").result == "ran"
