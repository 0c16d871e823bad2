"""Looks into folders that a run can write to. A link is never followed."""

import os
import secrets
from collections.abc import Iterator
from contextlib import suppress

MAX_FILES = 10_000
_LONGEST_PATH = 3800  # a name of 255 bytes more still fits in PATH_MAX


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            os.chmod(folder, 0o700)  # a run can make a folder that its owner may not list
        return list(os.scandir(folder))
    except OSError:
        return []


def walk(folder: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Every entry beneath `folder`, with its relative path."""
    folders = [(folder, "")]
    while folders:
        path, prefix = folders.pop()
        for entry in _entries(path):
            yield prefix + entry.name, entry
            if entry.is_dir(follow_symlinks=False):
                folders.append((entry.path, f"{prefix}{entry.name}/"))


def regular_files(folder: str) -> dict[str, os.stat_result]:
    found = {}
    for name, entry in walk(folder):
        try:
            if entry.is_file(follow_symlinks=False):
                found[name] = entry.stat(follow_symlinks=False)
        except OSError:
            continue
    return dict(sorted(found.items()))


def usage(folders: list[str]) -> tuple[int, int]:
    """The bytes, and the number of entries, beneath these folders."""
    size = count = 0
    for folder in folders:
        for _, entry in walk(folder):
            count += 1
            if len(os.fsencode(entry.path)) > _LONGEST_PATH:
                # What lies beneath so long a path cannot be listed, so it counts as too much.
                count += MAX_FILES
            try:
                if not entry.is_dir(follow_symlinks=False):
                    size += entry.stat(follow_symlinks=False).st_size
            except OSError:
                continue
    return size, count


def empty(top: str) -> None:
    """Empty a folder, however deep. Each one inside it is first moved up, so paths stay short."""
    folders = [top]
    while folders:
        folder = folders.pop()
        for entry in _entries(folder):
            with suppress(OSError):
                if not entry.is_dir(follow_symlinks=False):
                    os.unlink(entry.path)
                    continue
                moved = f"{top}/{secrets.token_hex(8)}"
                os.chmod(entry.path, 0o700)
                os.rename(entry.path, moved)
                folders.append(moved)
        if folder != top:
            with suppress(OSError):
                os.rmdir(folder)


def remove(top: str) -> None:
    empty(top)
    with suppress(OSError):
        os.rmdir(top)
