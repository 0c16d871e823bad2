"""An app's import is tried before its deploy, and data files go with it."""

import json

import pytest

from tests.harness import app_files, hookrunner

HANDLER = "\ndef handler(payload): return 1"
FAULTS = {
    "raises": ("import json\nSETTINGS = json.loads('{')" + HANDLER, '"handler.py", line 2'),
    "no argument": ("def handler(): pass", "Write handler(payload)."),
    "two arguments": ("def handler(event, context): pass", "Write handler(payload)."),
    "not a function": ("handler = 3", "Define handler(payload)."),
    "only a method": ("class A:\n def handler(self, payload): pass", "Define handler(payload)."),
    "exits": ("exit(0)" + HANDLER, "SystemExit"),
}
UNFINISHED = {
    "state": ("from runner.sdk import state\nstate.set('a', 1)" + HANDLER, "uses state.set"),
    "emit": ("from runner.sdk import emit\nemit('a')" + HANDLER, "uses emit"),
    "network": (
        "import httpx\ntry: httpx.get('{url}')\nexcept BaseException: pass" + HANDLER,
        "uses the network",
    ),
    "endless": ("while True: pass" + HANDLER, "took over 2s"),
}
MANIFEST = '[limits]\ntimeout = "2s"\n[[network]]\nhost = "127.0.0.1"'


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@pytest.mark.parametrize("case", [*FAULTS, *UNFINISHED])
def test_a_deploy_goes_on_with_a_warning(server, name, stand_in, case):
    code, told = (FAULTS | UNFINISHED)[case]

    deployment = server.deploy(name, code.replace("{url}", stand_in.url), MANIFEST)

    [warning] = deployment.warnings
    assert (deployment.status, told in warning, stand_in.requests) == ("live", True, [])


def test_a_handler_that_a_decorator_completes_is_sound_and_is_not_called(server, name):
    code = """
    import functools
    def with_client(function):
        return functools.wraps(function)(lambda payload: function(payload, "client"))
    @with_client
    def handler(payload, client): 1 / 0
    """
    assert server.deploy(name, code).warnings == []


def test_check_fails_on_a_fault_and_only_warns_where_it_could_not_finish(tmp_path):
    failed = hookrunner("check", write(tmp_path, app_files("a", FAULTS["raises"][0])))
    warned = hookrunner("check", "--json", write(tmp_path, app_files("a", UNFINISHED["state"][0])))

    assert (failed.returncode, "JSONDecodeError" in failed.stdout) == (1, True)
    assert (warned.returncode, len(json.loads(warned.stdout)["warnings"])) == (0, 1)


def test_each_way_to_deploy_warns_of_a_file_that_is_left_out(server, name, tmp_path):
    files = app_files(name, "def handler(payload): return open('map.json').read()")
    write(tmp_path, files | {"map.json": "{}"})
    told = 'files = ["map.json"]'

    assert told in hookrunner("check", tmp_path).stderr
    assert told in server.cli("deploy", tmp_path).stderr
    assert told in server.client.deploy(tmp_path).warnings[0]


def test_data_files_follow_their_version(server, name, tmp_path):
    code = "def handler(payload): return open('logo.png', 'rb').read().hex()"
    write(tmp_path, app_files(name, code, 'files = ["*.png"]'))
    results = []
    for content in (b"\xff\r\n", b"\x00"):
        assert server.client.deploy(write(tmp_path, {"logo.png": content})).warnings == []
        server.client.install(name, name, {})
        results.append(server.run(name).result)
    server.client.rollback(name)

    assert [*results, server.run(name).result] == ["ff0d0a", "00", "ff0d0a"]
    assert server.client.version(name, 1).data_files == {"logo.png": 3}
