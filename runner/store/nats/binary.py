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
RELEASE = "v2.15.1"
RELEASES = "https://github.com/nats-io/nats-server/releases/download"
_DEBIAN_KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"
_ADVICE = "Install nats-server 2.12 or later, or give its path in HOOKRUNNER_NATS_SERVER."


def version_of(binary: Path) -> tuple[int, ...]:
    """Empty if it does not run."""
    try:
        output = subprocess.run([binary, "-v"], capture_output=True, text=True, timeout=10).stdout
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return ()
    found = re.search(r"v(\d+)\.(\d+)\.(\d+)", output)
    return tuple(map(int, found.groups())) if found else ()


def find(settings: Settings) -> Path | None:
    if settings.nats_server is not None:
        if version_of(settings.nats_server) < OLDEST:
            raise SetupError(f"{settings.nats_server} does not run, or is too old. {_ADVICE}")
        return settings.nats_server
    folders = [*filter(None, os.get_exec_path()), str(cache_folder())]
    candidates = (Path(folder, "nats-server") for folder in folders)
    return next((each for each in candidates if version_of(each) >= OLDEST), None)


def find_or_fetch(settings: Settings) -> Path:
    if found := find(settings):
        return found
    if not settings.fetch_nats:
        raise SetupError(f"No nats-server was found, and `fetch_nats` is off. {_ADVICE}")
    target = cache_folder() / "nats-server"
    problems = []
    print(f"Fetching nats-server into {target.parent}, once.", file=sys.stderr, flush=True)
    ways = (from_debian, from_release) if os.path.exists(_DEBIAN_KEYS) else (from_release,)
    for fetch in ways:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=target.parent) as folder:
                binary = fetch(Path(folder))
                if version_of(binary) < OLDEST:
                    raise OSError("what was fetched does not run here")
                return Path(shutil.move(binary, target))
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
