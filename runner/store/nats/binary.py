"""Finds a nats-server that is new enough, or fetches one into the user's cache."""

import hashlib
import io
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError

from runner.errors import SetupError
from runner.settings import Settings, cache_folder

OLDEST = (2, 12)
OLDEST_WITHOUT_FAULTS = (2, 12, 9)
RELEASE = "v2.15.1"
RELEASES = "https://github.com/nats-io/nats-server/releases/download"
_DEBIAN_KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"
_ADVICE = "Install nats-server 2.12.9 or later, or give its path in HOOKRUNNER_NATS_SERVER."


def version_of(binary: Path) -> tuple[int, ...]:
    """Empty if it does not run."""
    try:
        output = subprocess.run([binary, "-v"], capture_output=True, text=True, timeout=10).stdout
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return ()
    found = re.search(r"v(\d+)\.(\d+)\.(\d+)", output)
    return tuple(map(int, found.groups())) if found else ()


def faults_of(version: tuple[int, ...]) -> str | None:
    """The warning for a version that Hookrunner runs on, but whose faults affect it."""
    if not OLDEST <= version < OLDEST_WITHOUT_FAULTS:
        return None
    return (
        f"NATS {show_version(version)} has faults that affect Hookrunner, in batched reads (which "
        "can deadlock), searches by time, transformed subjects, schedules or deduplication: "
        f"upgrade it to {show_version(OLDEST_WITHOUT_FAULTS)} or later."
    )


def show_version(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def find(settings: Settings) -> Path | None:
    """The one that is named, or else the first without faults, or else the first that will do."""
    if settings.nats_server is not None:
        if version_of(settings.nats_server) < OLDEST:
            raise SetupError(f"{settings.nats_server} does not run, or is too old. {_ADVICE}")
        return settings.nats_server
    fallback = None
    for folder in [*filter(None, os.get_exec_path()), str(cache_folder())]:
        candidate = Path(folder, "nats-server")
        version = version_of(candidate)
        if version >= OLDEST_WITHOUT_FAULTS:
            return candidate
        if version >= OLDEST and fallback is None:
            fallback = candidate
    return fallback


def may_fetch(settings: Settings) -> bool:
    return settings.fetch_nats and settings.nats_server is None


def find_or_fetch(settings: Settings) -> Path:
    """A version with faults is used only if it is named, or if no better one can be had."""
    found = find(settings)
    if not may_fetch(settings):
        if found is None:
            raise SetupError(f"No nats-server was found, and `fetch_nats` is off. {_ADVICE}")
        return found
    if found is not None and faults_of(version_of(found)) is None:
        return found
    try:
        return _fetch()
    except SetupError as error:
        fallback = find(settings)  # again, since the fetch may have left a version with faults
        if fallback is None:
            raise
        advice = f"Using {fallback} for now. Turn `fetch_nats` off to skip the fetch at each start."
        print(error.message, advice, file=sys.stderr, flush=True)
        return fallback


def _fetch() -> Path:
    """Fetch a version without faults into the cache, which keeps the newest that was seen."""
    target = cache_folder() / "nats-server"
    problems = []
    print(f"Fetching nats-server into {target.parent}, once.", file=sys.stderr, flush=True)
    ways = (from_debian, from_release) if os.path.exists(_DEBIAN_KEYS) else (from_release,)
    for fetch in ways:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=target.parent) as folder:
                binary = fetch(Path(folder))
                version = version_of(binary)
                if version < OLDEST:
                    raise OSError("what was fetched does not run here")
                if version > version_of(target):
                    shutil.move(binary, target)
            if faults_of(version) is None:
                return target
            problems.append(f"what was fetched is only {show_version(version)}")
        except (OSError, HTTPException, subprocess.SubprocessError, tarfile.TarError) as error:
            problems.append(str(error))
    raise SetupError(f"nats-server could not be fetched ({'; '.join(problems)}). {_ADVICE}")


def _debian_mirror() -> str:
    """The one that this machine is set to use."""
    command = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    listed = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    for mirror in listed:
        if re.search(r"[/.]debian(\.list)?/?$", mirror):
            return mirror
    raise OSError("apt has no Debian mirror")


def from_debian(folder: Path) -> Path:
    """Debian's own build, by an apt with private lists, so the system stays as it was."""
    for name in ("lists/partial", "cache/archives/partial"):
        (folder / name).mkdir(parents=True)
    sources = folder / "sources.list"
    sources.write_text(f"deb [signed-by={_DEBIAN_KEYS}] {_debian_mirror()} unstable main\n")
    options = {
        "Dir::Etc::sourcelist": sources,
        "Dir::Etc::sourceparts": "-",
        "Dir::State::lists": folder / "lists",
        "Dir::State::status": os.devnull,
        "Dir::Cache": folder / "cache",
        "Acquire::Languages": "none",
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in options.items())]

    def run(*command: str | Path) -> None:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
        if done.returncode:
            raise OSError(f"{command[0]}: {done.stderr.strip()[-300:]}")

    run(*apt, "update")
    run(*apt, "download", "nats-server")
    run("dpkg-deb", "-x", next(folder.glob("*.deb")), "unpacked")
    return next(folder.glob("unpacked/usr/*bin/nats-server"), folder / "missing")


def from_release(folder: Path, releases: str = RELEASES) -> Path:
    """The makers' release, checked against the checksums that they publish."""
    machine = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    name = f"nats-server-{RELEASE}-{sys.platform}-{machine}"

    def download(file: str) -> bytes:
        try:
            with urllib.request.urlopen(f"{releases}/{RELEASE}/{file}", timeout=60) as response:
                return bytes(response.read())
        except HTTPError as error:
            error.close()  # it holds the connection
            raise

    sums = [line.split() for line in download("SHA256SUMS").decode("latin-1").splitlines()]
    archive = download(f"{name}.tar.gz")
    if [hashlib.sha256(archive).hexdigest(), f"{name}.tar.gz"] not in sums:
        raise OSError(f"{name}.tar.gz does not match its published checksum")
    binary = folder / "nats-server"
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        member = next((each for each in tar if each.name.endswith("/nats-server")), None)
        content = tar.extractfile(member) if member else None
        binary.write_bytes(content.read() if content else b"")
    binary.chmod(0o755)
    return binary
