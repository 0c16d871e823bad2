import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from runner.client import Conflict, Forbidden, InvalidInput, LimitReached, NotFound
from tests.devtools.workbench.scripts import error_of, printed
from tests.harness import eventually

MIB = 1 << 20


def listed(sandbox):
    return {each.path: each.size for each in sandbox.files()}


def test_files_are_uploaded_listed_downloaded_and_deleted(sandbox):
    data = bytes(range(256)) * 8192  # more than one message of the store holds
    sandbox.upload("data/in #1 é.bin", data)
    sandbox.upload("empty", b"")
    assert listed(sandbox) == {"data/in #1 é.bin": 2 * MIB, "empty": 0}
    assert sandbox.download("data/in #1 é.bin") == data and sandbox.download("empty") == b""
    sandbox.delete_file("data")
    assert listed(sandbox) == {"empty": 0}
    for action in (sandbox.download, sandbox.delete_file):
        with pytest.raises(NotFound):
            action("data/in #1 é.bin")


def test_files_can_be_fetched_after_the_end_until_the_sandbox_is_deleted(sandbox):
    printed(sandbox, "open('result.txt', 'w').write('42')")
    sandbox.fail("its files are gone, says the caller")
    assert sandbox.download("result.txt") == b"42"
    with pytest.raises(Conflict):
        sandbox.upload("late.txt", "")
    sandbox.delete()
    with pytest.raises(Conflict, match="files are gone"):
        sandbox.download("result.txt")


def test_racing_uploads_cannot_pass_the_quota(sandbox):
    with ThreadPoolExecutor(4) as pool:
        uploads = [pool.submit(sandbox.upload, name, bytes(3 * MIB)) for name in "abcd"]
    assert sum(isinstance(each.exception(), LimitReached) for each in uploads) == 3
    [kept] = listed(sandbox)
    assert sandbox.upload(kept, bytes(4 * MIB)).size == 4 * MIB


def test_code_that_passes_the_quota_fails_and_no_more_runs_until_there_is_room(sandbox):
    code = f"for name in 'ab': open(name, 'wb').write(bytes({3 * MIB}))"
    assert "4MiB" in error_of(sandbox, code)
    with pytest.raises(LimitReached, match="sandbox_quota"):
        printed(sandbox, "pass")
    sandbox.delete_file("b")
    assert printed(sandbox, "print('room')") == "room"


@pytest.mark.parametrize("path", ["..", "../x", "a/../../x", "/x", "a\0b", ".", "x" * 300])
def test_a_path_that_is_not_inside_is_refused(sandbox, path):
    for action in (sandbox.download, sandbox.delete_file, lambda path: sandbox.upload(path, "x")):
        with pytest.raises(InvalidInput, match="path"):
            action(path)


def test_no_link_is_followed(bench, sandbox, tmp_path):
    (tmp_path / "target.txt").write_text("outside")
    [folder] = bench.data.glob(f"sandboxes/*/{sandbox.id}")
    (folder / "file").symlink_to(tmp_path / "target.txt")
    (folder / "folder").symlink_to(tmp_path)
    assert listed(sandbox) == {}
    for path in ("file", "folder/target.txt"):
        with pytest.raises(InvalidInput):
            sandbox.download(path)
        with pytest.raises(InvalidInput):
            sandbox.upload(path, "changed")
        assert error_of(sandbox, f"open({path!r})").startswith("PermissionError")
    with pytest.raises(InvalidInput):
        sandbox.delete_file("folder/target.txt")
    sandbox.delete_file("file")
    sandbox.delete()
    eventually(lambda: not folder.exists())
    assert (tmp_path / "target.txt").read_text() == "outside"


def test_code_cannot_make_a_link(sandbox):
    assert "Error" in error_of(sandbox, "import pathlib\npathlib.Path('up').symlink_to('..')")


def test_sandboxes_cannot_see_each_others_files_or_logs(client, sandbox):
    printed(sandbox, "open('mine.txt', 'w').write('mine')\nprint('mine')")
    with client.sandbox() as other:
        assert listed(other) == {} and other.logs() == []
        for code in (
            f"open('../{sandbox.id}/mine.txt')",
            f"open('../{sandbox.id}/planted.txt', 'w')",
            "import pathlib\nlist(pathlib.Path('..').iterdir())",
        ):
            assert error_of(other, code).startswith("PermissionError")
        other.add_log("theirs")
    assert [each.message for each in sandbox.logs()] == ["mine"]
    assert listed(sandbox) == {"mine.txt": 4}


def test_folders_of_any_depth_are_deleted(bench, sandbox):
    [folder] = bench.data.glob(f"sandboxes/*/{sandbox.id}")
    for depth in range(1, 1200):
        os.mkdir(f"{folder}{'/d' * depth}")
    sandbox.delete_file("d")
    assert list(folder.iterdir()) == []


def test_without_the_capability_nothing_deletes(client):
    with client.sandbox(policy={"capabilities": []}) as sandbox:
        printed(sandbox, "open('a', 'w').close()")
        with pytest.raises(Forbidden, match="delete_files"):
            sandbox.delete_file("a")
        assert "PermissionError" in error_of(sandbox, "import pathlib\npathlib.Path('a').unlink()")
