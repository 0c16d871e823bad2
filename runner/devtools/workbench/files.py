"""A sandbox's own files. Paths are walked one name at a time, and no link is followed."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from runner.errors import InvalidInput, LimitReached, NotFound, TooLarge
from runner.model.units import show_size
from runner.sandbox import folders

MAX_FILE = 25 << 20
_MAX_PATH = 1024
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def names_in(path: str) -> list[str]:
    """The names along a path. Raises InvalidInput unless it stays inside the sandbox."""
    names = [name for name in path.split("/") if name not in ("", ".")]
    escapes = path.startswith("/") or ".." in names
    if not names or escapes or "\0" in path or len(path) > _MAX_PATH:
        raise InvalidInput(f"path: {path[:200]!r} is not a relative path inside the sandbox.")
    return names


@contextmanager
def _parent(folder: str, path: str, make: bool = False) -> Iterator[tuple[int, str]]:
    """Gives a descriptor of the folder that holds `path`, and the path's last name."""
    *parents, name = names_in(path)
    fd = os.open(folder, _FOLDER)
    try:
        for parent in parents:
            try:
                if make:
                    os.mkdir(parent, dir_fd=fd)
            except FileExistsError:
                pass
            outer = fd
            fd = os.open(parent, _FOLDER, dir_fd=outer)
            os.close(outer)
        yield fd, name
    except FileNotFoundError:
        raise NotFound(f"The sandbox has no file {path[:200]!r}.") from None
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "not valid text"
        raise InvalidInput(
            f"path: {path[:200]!r} is not a plain file of the sandbox ({cause})."
        ) from None
    finally:
        os.close(fd)


def _opener(parent: int) -> Callable[[str, int], int]:
    return lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, 0o600, dir_fd=parent)


def read(folder: str, path: str) -> bytes:
    with _parent(folder, path) as (fd, name), open(name, "rb", opener=_opener(fd)) as file:
        data = file.read(MAX_FILE + 1)
    if len(data) > MAX_FILE:
        raise TooLarge(f"The file is over the limit of {show_size(MAX_FILE)} for a download.")
    return data


def check_quota(folder: str, quota: int, more_bytes: int = 0, more_files: int = 0) -> None:
    size, count = folders.usage([folder])
    if size + more_bytes > quota or count + more_files > folders.MAX_FILES:
        raise LimitReached(
            f"The sandbox's files may take at most {show_size(quota)}, in {folders.MAX_FILES:,} "
            "files (`sandbox_quota`). Delete some."
        )


def write(folder: str, path: str, data: bytes, quota: int) -> None:
    names = names_in(path)
    replaced = folders.regular_files(folder).get("/".join(names))
    if replaced is None:
        check_quota(folder, quota, more_bytes=len(data), more_files=len(names))
    elif len(data) > replaced.st_size:
        check_quota(folder, quota, more_bytes=len(data) - replaced.st_size)
    with (
        _parent(folder, path, make=True) as (fd, name),
        open(name, "wb", opener=_opener(fd)) as file,
    ):
        file.write(data)


def delete(folder: str, path: str) -> None:
    with _parent(folder, path) as (fd, name):
        try:
            os.unlink(name, dir_fd=fd)
        except IsADirectoryError:
            _remove_tree(name, fd)


def discard(folder: str) -> None:
    parent, name = os.path.split(folder)
    try:
        delete(parent, name)
    except (InvalidInput, NotFound, OSError):
        pass  # it is not there, or a dying run still writes in it, which the next start clears


def _remove_tree(top: str, parent: int) -> None:
    """Removes a folder and all that it holds.

    Each subfolder is first moved up into `parent`, since code can nest folders deeper than Python
    can recurse.
    """
    pending = [top]
    while pending:
        name = pending.pop()
        fd = os.open(name, _FOLDER, dir_fd=parent)
        try:
            for entry in os.listdir(fd):
                try:
                    os.unlink(entry, dir_fd=fd)
                except IsADirectoryError:
                    moved = f".deleted-{secrets.token_hex(8)}"
                    os.rename(entry, moved, src_dir_fd=fd, dst_dir_fd=parent)
                    pending.append(moved)
        finally:
            os.close(fd)
        os.rmdir(name, dir_fd=parent)
