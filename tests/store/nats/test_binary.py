"""Finding nats-server, and fetching it from a release server on loopback."""

import hashlib
import io
import json
import platform
import sys
import tarfile
from functools import partial

import pytest

from runner.errors import SetupError
from runner.settings import Settings
from runner.store.nats import binary
from tests.harness import hookrunner

MACHINE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
NAME = f"nats-server-{binary.RELEASE}-{sys.platform}-{MACHINE}"


def program(version):
    return f"#!/bin/sh\necho 'nats-server: v{version}'\n".encode()


def place(folder, version):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "nats-server").write_bytes(program(version))
    (folder / "nats-server").chmod(0o755)
    return folder / "nats-server"


def release(content):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        member = tarfile.TarInfo(f"{NAME}/nats-server")
        member.size = len(content)
        tar.addfile(member, io.BytesIO(content))
    digest = hashlib.sha256(packed.getvalue()).hexdigest()
    sums = f"{'0' * 64}  other.zip\n{digest}  {NAME}.tar.gz\n"
    return {f"{NAME}.tar.gz": packed.getvalue(), "SHA256SUMS": sums.encode()}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, stand_in):
    """A machine with no nats-server and no apt, and the files of the only server it can reach."""
    files = release(program("2.15.1"))

    def answer(request):
        name = request.path.removeprefix(f"/{binary.RELEASE}/")
        return (200, files[name]) if name in files else (404, b"")

    stand_in.answer = answer
    monkeypatch.delenv("HOOKRUNNER_NATS_SERVER", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(binary, "_DEBIAN_KEYS", str(tmp_path / "absent"))
    monkeypatch.setattr(binary, "from_release", partial(binary.from_release, releases=stand_in.url))
    return files


def test_a_release_is_fetched_once_into_the_cache_and_that_is_said(tmp_path, stand_in, capsys):
    place(tmp_path / "bin", "2.9.10")
    found = binary.find_or_fetch(Settings())
    assert found == tmp_path / "cache" / "hookrunner" / "nats-server"
    assert binary.version_of(found) == (2, 15, 1)
    assert binary.find_or_fetch(Settings()) == found
    assert len(stand_in.requests) == 2
    assert capsys.readouterr().err.count("Fetching nats-server") == 1


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda files: files.update({f"{NAME}.tar.gz": b"altered"}), "published checksum"),
        (lambda files: files.update({"SHA256SUMS": b"\xff\xfe<html>"}), "published checksum"),
        (lambda files: files.clear(), "404"),
        (lambda files: files.update(release(b"for another machine")), "does not run here"),
    ],
)
def test_a_bad_download_is_refused_and_leaves_nothing(tmp_path, files, change, reason):
    change(files)
    with pytest.raises(SetupError, match=reason):
        binary.find_or_fetch(Settings())
    assert list((tmp_path / "cache" / "hookrunner").iterdir()) == []


def test_fetching_can_be_forbidden(stand_in):
    with pytest.raises(SetupError, match="fetch_nats"):
        binary.find_or_fetch(Settings(fetch_nats=False))
    assert stand_in.requests == []


def test_the_setting_comes_before_the_path_and_the_path_before_the_cache(tmp_path):
    place(tmp_path / "cache" / "hookrunner", "2.15.1")
    on_path, named = place(tmp_path / "bin", "2.12.9"), place(tmp_path / "own", "2.12.0")
    assert binary.find_or_fetch(Settings()) == on_path
    assert binary.find_or_fetch(Settings(nats_server=named)) == named
    with pytest.raises(SetupError, match="too old"):
        binary.find_or_fetch(Settings(nats_server=place(tmp_path / "old", "2.11.9")))


@pytest.mark.parametrize("version", [(2, 12, 0), (2, 12, 8)])
def test_the_warning_of_faults_names_the_version_and_the_fix(version):
    warning = binary.faults_of(version)
    assert "NATS {}.{}.{} ".format(*version) in warning
    assert "2.12.9 or later" in warning


@pytest.mark.parametrize("version", [(), (2, 11, 9), (2, 12, 9), (2, 12, 10), (2, 15, 1)])
def test_other_versions_get_no_warning_of_faults(version):
    assert binary.faults_of(version) is None


@pytest.mark.parametrize("folder", ["bin", "cache/hookrunner"])
def test_a_version_with_faults_is_passed_over_for_a_fetched_one(tmp_path, stand_in, folder):
    place(tmp_path / folder, "2.12.8")
    for _ in range(2):
        assert binary.version_of(binary.find_or_fetch(Settings())) == (2, 15, 1)
    assert len(stand_in.requests) == 2


def test_a_version_with_faults_is_passed_over_for_one_that_is_here(tmp_path, stand_in):
    place(tmp_path / "bin", "2.12.8")
    cached = place(tmp_path / "cache" / "hookrunner", "2.12.9")
    assert binary.find_or_fetch(Settings()) == cached
    assert stand_in.requests == []


def test_a_version_with_faults_is_used_if_it_is_named_or_fetching_is_off(tmp_path, stand_in):
    old = place(tmp_path / "bin", "2.12.8")
    assert binary.find_or_fetch(Settings(nats_server=old)) == old
    assert binary.find_or_fetch(Settings(fetch_nats=False)) == old
    assert stand_in.requests == []


@pytest.mark.parametrize("folder", ["bin", "cache/hookrunner"])
def test_a_version_with_faults_is_used_if_the_fetch_fails(tmp_path, files, capsys, folder):
    files.clear()
    old = place(tmp_path / folder, "2.12.8")
    assert binary.find_or_fetch(Settings()) == old
    assert binary.version_of(old) == (2, 12, 8)
    assert "404" in capsys.readouterr().err


@pytest.fixture
def debian_has_faults(monkeypatch):
    monkeypatch.setattr(binary, "_DEBIAN_KEYS", __file__)
    monkeypatch.setattr(binary, "from_debian", lambda folder: place(folder, "2.12.4"))


def test_a_fetched_version_with_faults_gives_way_to_the_release(debian_has_faults):
    assert binary.version_of(binary.find_or_fetch(Settings())) == (2, 15, 1)


def test_a_fetched_version_with_faults_is_better_than_none(debian_has_faults, files):
    files.clear()
    assert binary.version_of(binary.find_or_fetch(Settings())) == (2, 12, 4)


def test_a_fetch_never_replaces_a_newer_version(tmp_path, debian_has_faults, files):
    files.clear()
    place(tmp_path / "cache" / "hookrunner", "2.12.8")
    assert binary.version_of(binary.find_or_fetch(Settings())) == (2, 12, 8)


@pytest.mark.parametrize("fetch", [True, False])
def test_doctor_warns_of_faults_and_says_whether_serve_will_fetch(tmp_path, stand_in, fetch):
    old = place(tmp_path / "bin", "2.12.8")
    done = hookrunner("doctor", "--json", cwd=tmp_path, env={"HOOKRUNNER_FETCH_NATS": str(fetch)})
    [check] = [each for each in json.loads(done.stdout)["checks"] if each["name"] == "nats-server"]
    assert check["status"] == "warning"
    assert str(old) in check["detail"]
    assert binary.faults_of((2, 12, 8)) in check["detail"]
    assert ("`serve` will try to fetch" in check["detail"]) == fetch
