"""With no language layer, the kernel alone holds a run."""

import ctypes
import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from runner.sandbox.job import Files
from runner.sandbox.layers import NOBODY, missing_layers
from runner.sandbox.libraries import open_to_all
from tests.sandbox.probes import ACTS

pytestmark = pytest.mark.skipif(bool(missing_layers()), reason=f"missing: {missing_layers()}")

ROOT = str(Path(__file__).parents[2])
PACKAGES = sysconfig.get_path("purelib")
ORDINARY = 54321


app_or_snippet = pytest.mark.parametrize("kind", ["app", "snippet"])


def confined_user(kind, way, python, **user):
    """Runs the probes, checks that all were denied, and says who the sandbox ran as."""
    printed = subprocess.run(
        [python, "-B", "-m", "tests.sandbox.probes", kind, way],
        env={"PYTHONPATH": os.pathsep.join([ROOT, PACKAGES]), "PATH": os.defpath, "TOKEN": "t"},
        cwd="/",
        stdout=subprocess.PIPE,
        check=True,
        timeout=120,
        **user,
    ).stdout
    report = json.loads(printed)
    assert report["outside"] == dict.fromkeys(ACTS, "done")
    assert report["inside"] == dict.fromkeys(ACTS, "denied")
    assert report["sibling"] == "unharmed"
    assert report["env"] == (["HOME", "TMPDIR", "TZ", "USER"] if kind == "app" else [])
    assert report["filled"] == ("output" if kind == "app" else None)
    assert (report["rewound"], report.get("own", [])) == (way == "rewound", [])
    return report["user"]


@pytest.fixture
def public_python():
    """An interpreter of this version that every user can run."""
    if os.geteuid() != 0:
        pytest.skip("only root can change user")
    for python in (sys.executable, "/usr/bin/python{}.{}".format(*sys.version_info)):
        if all(map(open_to_all, (python, ROOT, PACKAGES))):
            return python
    pytest.skip("other users cannot read an interpreter of this version, or this checkout")


@app_or_snippet
def test_every_forbidden_act_is_denied_as_the_current_user(kind, way):
    assert confined_user(kind, way, sys.executable) in (os.getuid(), NOBODY)


@app_or_snippet
def test_every_forbidden_act_is_denied_as_an_ordinary_user(kind, way, public_python):
    user = {"user": ORDINARY, "group": ORDINARY, "extra_groups": []}
    assert confined_user(kind, way, public_python, **user) == ORDINARY


@app_or_snippet
def test_root_hands_the_sandbox_to_nobody_where_nobody_can_read_python(kind, way, public_python):
    assert confined_user(kind, way, public_python) == NOBODY


def test_root_as_in_a_container_still_counts_the_files_that_a_run_has_deleted(way, public_python):
    def give_up_tracing():
        drop_from_bounding_set, cap_sys_ptrace = 24, 19
        assert ctypes.CDLL(None).prctl(drop_from_bounding_set, cap_sys_ptrace, 0, 0, 0) == 0

    assert confined_user("app", way, public_python, preexec_fn=give_up_tracing) == NOBODY


def test_a_package_that_is_installed_but_not_granted_is_simply_absent(unguarded):
    error = unguarded.call("import httpx\n__import__('pytest')").error
    assert error.message == "ModuleNotFoundError: No module named 'pytest'"


def test_a_run_cannot_raise_its_own_limits(unguarded):
    error = unguarded.call("import resource as r\nr.setrlimit(r.RLIMIT_AS, (-1, -1))").error
    assert error.message == "ValueError: not allowed to raise maximum limit"


@pytest.fixture
def files(tmp_path):
    for name in ("in", "out", "other"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a").write_text(name)
    grants = ((str(tmp_path / "in"), "read"), (str(tmp_path / "out"), "write"))
    return Files(str(tmp_path / "out"), grants, ((str(tmp_path), "write"),), limit=1 << 20)


def test_a_run_uses_the_folders_that_it_was_granted(box, files):
    box.result("global f\nf = open('b', 'w')\nf.write(open('../in/a').read())", files=files)
    assert Path(files.folder, "b").read_text() == "in"


@pytest.mark.parametrize(
    "act",
    [
        "open('../other/a')",
        "open('../in/a', 'w')",
        "os.rename('../in/a', 'b')",
        "os.symlink('../other/a', 'b')",
        "os.chmod('a', 0o777)",
    ],
)
def test_a_run_with_folders_gets_no_more_than_its_own_grants(unguarded, files, act):
    error = unguarded.call(f"import os\n{act}", files=files).error
    assert error.message.startswith("PermissionError")


def test_files_over_the_limit_fail_the_run(box, files):
    error = box.call("for n in 'xyz': open(n, 'w').write('.' * 500_000)", files=files).error
    assert (error.kind, error.message) == ("output", "The run's files are over the limit of 1MiB.")
