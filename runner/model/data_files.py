"""Which of an app's files its `files` names, and what may be a data file's path."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator, Field

MAX_DATA_FILES = 2000
MAX_DATA_BYTES = 16 << 20
LONGEST_PATH = 255


def is_plain_path(name: str) -> bool:
    """Whether it is relative, stays inside its folder, and can be written on any disk."""
    has_odd_part = any(part in ("", ".", "..") for part in name.split("/"))
    is_readable = name.isprintable() and "\\" not in name
    return is_readable and not has_odd_part and len(name.encode()) <= LONGEST_PATH


def _tidy(pattern: str) -> str:
    pattern = pattern.strip().replace("\\", "/").removeprefix("./").removesuffix("/")
    if not is_plain_path(pattern):
        raise ValueError('write a path inside the app\'s folder, such as "templates/*"')
    return pattern


FilePattern = Annotated[str, Field(max_length=LONGEST_PATH), AfterValidator(_tidy)]


def _fits(part: str, pattern: str) -> bool:
    """As in a shell, a wildcard passes over hidden files."""
    if part.startswith(".") and not pattern.startswith("."):
        return False
    return part == pattern or fnmatchcase(part, pattern)


def is_named_by(name: str, pattern: str) -> bool:
    """Whether a pattern fits the path, or a folder that holds it, in any letter case.

    `*` stays within one folder, and `**` stands for any number of them.
    """
    parts = name.lower().split("/")
    matched = {0}  # how many of the parts the pattern so far can stand for
    for step in (*pattern.lower().split("/"), "**"):
        if step != "**":
            matched = {at + 1 for at in matched if at < len(parts) and _fits(parts[at], step)}
            continue
        for at, part in enumerate(parts):
            if at in matched and _fits(part, "*"):
                matched.add(at + 1)
    return len(parts) in matched


def is_named(name: str, patterns: Sequence[str]) -> bool:
    return any(is_named_by(name, pattern) for pattern in patterns)
