"""The backup's file: a zip archive, whose comment is the SHA-256 of all the bytes before it."""

import hashlib
import os
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from runner.errors import Conflict, InvalidInput
from runner.model.base import FORMAT, Record, Stored
from runner.model.text import dumps
from runner.model.times import Time
from runner.store.nats.streams import EVENTS

CONTENTS = "contents.json"
_DIGEST_LENGTH = 64
_READ_BYTES = 1 << 20


class StreamCopy(Record):
    """The archive has its snapshot as `<name>.snapshot`, and its later writes as `<name>.later`."""

    name: str
    config: dict[str, Any]
    state: dict[str, Any]


class Contents(Stored):
    began_at: Time
    nats_version: str
    streams: list[StreamCopy]
    files: dict[str, str] = {}
    """Files of the data folder, by their relative paths."""

    @property
    def events(self) -> int:
        return sum(each.state["messages"] for each in self.streams if each.name == EVENTS)


def _digest(file: IO[bytes]) -> bytes:
    """Leaves the file at the comment."""
    left = file.seek(0, os.SEEK_END) - _DIGEST_LENGTH
    file.seek(0)
    digest = hashlib.sha256()
    while left > 0 and (data := file.read(min(left, _READ_BYTES))):
        digest.update(data)
        left -= len(data)
    return digest.hexdigest().encode()


def _check_free(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise InvalidInput(f"{path} is a folder. Name a file.")
    if os.path.lexists(path) and not (overwrite and path.is_file()):
        raise Conflict(f"{path} exists. Name another file, or give --force to replace a plain one.")


@contextmanager
def writing(path: Path, overwrite: bool) -> Iterator[zipfile.ZipFile]:
    """The file is its owner's alone, and is at `path` only once it is whole and on the disk."""
    _check_free(path, overwrite)
    descriptor, draft = tempfile.mkstemp(".part", f".{path.name[:100]}.", path.parent)
    try:
        with open(descriptor, "w+b") as file:
            with zipfile.ZipFile(file, "w") as archive:  # NATS has compressed the snapshots
                archive.comment = bytes(_DIGEST_LENGTH)
                yield archive
            file.write(_digest(file))
            file.flush()
            os.fsync(descriptor)
        _check_free(path, overwrite)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def write_contents(archive: zipfile.ZipFile, contents: Contents) -> None:
    archive.writestr(CONTENTS, dumps(contents, indent=2))


@contextmanager
def reading(path: Path) -> Iterator[tuple[zipfile.ZipFile, Contents]]:
    """Raises InvalidInput unless every byte is as it was written."""
    with path.open("rb") as file:
        if _digest(file) != file.read():
            raise InvalidInput(
                f"{path} is damaged, cut short, or was not made by `hookrunner backup`: its "
                "checksum does not match. Nothing was restored."
            )
        with zipfile.ZipFile(file) as archive:
            contents = Contents.model_validate_json(archive.read(CONTENTS))
            if contents.format > FORMAT:
                raise InvalidInput(f"{path} was made by a later release. Upgrade Hookrunner.")
            yield archive, contents
