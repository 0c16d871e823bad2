import secrets
import subprocess

import pytest

from tests.harness import Server, StandIn, app_files
from tests.rewinding import WAYS


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only the files that are marked quick")


def pytest_ignore_collect(collection_path, config):
    """By their text, since merely importing the other files takes many seconds."""
    if config.getoption("--quick") and collection_path.match("test_*.py"):
        return "pytestmark = pytest.mark.quick" not in collection_path.read_text() or None
    return None


@pytest.fixture(autouse=True)
def _quick_tests_start_no_process(request, monkeypatch):
    if request.node.get_closest_marker("quick"):
        monkeypatch.setattr(subprocess.Popen, "__init__", lambda *_, **__: pytest.fail("not quick"))


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One service with default settings for the tests that can share it, each in its own tenant."""
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture(scope="module", params=WAYS)
def way(request):
    """Whether a job gets a fork, or a process that has made other attempts."""
    return request.param


@pytest.fixture
def name():
    """Unused, and valid for a tenant, an app or a source."""
    return f"t{secrets.token_hex(5)}"


@pytest.fixture
def stand_in():
    with StandIn() as running:
        yield running


@pytest.fixture
def write_app(tmp_path):
    def write_app(name, code, manifest=""):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        for file, text in app_files(name, code, manifest).items():
            (folder / file).write_text(text)
        return folder

    return write_app
