"""The data folder: its lock, and the files that tell clients and workers who they are."""

import fcntl
import json
import os
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runner.errors import SetupError
from runner.model.names import digest
from runner.settings import CONNECTION
from runner.store.keyring import write_private

_LOCK_SECONDS = 1.5  # the children of a killed service need a moment to go


@contextmanager
def locked(folder: Path) -> Iterator[int]:
    try:
        # Others may pass through but not list: sandboxes read `packages` as another user.
        folder.mkdir(mode=0o711, parents=True, exist_ok=True)
        lock = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise SetupError(
            f"The data folder {folder} cannot be used: {error.strerror}. Choose another with "
            "--data."
        ) from None
    try:
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise SetupError(
                        f"The data folder {folder} is in use: another `hookrunner serve` is "
                        "already running on it. Stop that one, or choose another with --data."
                    ) from None
                time.sleep(0.05)
        yield lock
    finally:
        os.close(lock)


def is_locked(folder: Path) -> bool:
    """Whether a service is running on it."""
    try:
        with (folder / "lock").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def nats_url_in(folder: Path) -> str | None:
    """The NATS that the folder's service uses, or last used."""
    try:
        return str(json.loads((folder / CONNECTION).read_bytes())["nats_url"])
    except (FileNotFoundError, ValueError, KeyError):
        return None


def worker_id_of(folder: Path) -> str:
    """The same after a restart, and different for a copy of the folder."""
    file = folder / "seat"
    if not file.exists():
        write_private(file, secrets.token_hex(8))
    return digest(file.read_text(), socket.gethostname(), str(folder.resolve()))[:16]


def take_previous_token(folder: Path) -> str | None:
    """connection.json says that the service is ready, so it is put aside until that is true."""
    aside = folder / f".{CONNECTION}.last"
    try:
        (folder / CONNECTION).replace(aside)
    except FileNotFoundError:
        pass
    try:
        token: str | None = json.loads(aside.read_text()).get("token")
    except (OSError, ValueError):
        return None
    return token


def write_connection(folder: Path, connection: dict[str, str | None]) -> None:
    write_private(folder / CONNECTION, json.dumps(connection, indent=2) + "\n")
    (folder / f".{CONNECTION}.last").unlink(missing_ok=True)
