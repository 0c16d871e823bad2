"""Looks into folders that a run can write to. A link is never followed."""

import os
from collections.abc import Iterator

MAX_FILES = 10_000
_LONGEST_PATH = 3800  # a name of 255 bytes more still fits in PATH_MAX


def walk(folder: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Every entry beneath `folder`, with its relative path."""
    folders = [(folder, "")]
    while folders:
        path, prefix = folders.pop()
        try:
            entries = list(os.scandir(path))
        except OSError:
            continue
        for entry in entries:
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
                if not entry.is_dir():
                    size += entry.stat(follow_symlinks=False).st_size
            except OSError:
                continue
    return size, count
