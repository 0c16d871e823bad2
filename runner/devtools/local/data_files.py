"""Finds an app's data files on disk, and those that its code names but `files` leaves out."""

import ast
import os
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from runner.errors import InvalidInput
from runner.model.bundles import LOCAL_SECRETS, MANIFEST, Upload, is_module_file, too_much_data
from runner.model.data_files import MAX_DATA_BYTES, MAX_DATA_FILES, is_named

_IPARAMS = "iparams.json"
_OF_TOOLS = {"__pycache__", "node_modules", "site-packages", ".git"}
_FOR_DEVELOPMENT = {"tests", "test", "events", "fixtures"}
_MAX_SEARCHED = 20_000
_MAX_WARNINGS = 10


def _other_files(root: Path) -> Iterator[str]:
    """The paths of all but the manifest, the secrets, the modules, and tools' own files."""
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(
            name
            for name in subfolders
            if name not in _OF_TOOLS and not Path(folder, name, "pyvenv.cfg").exists()
        )
        for file_name in sorted(names):
            name = Path(folder, file_name).relative_to(root).as_posix()
            is_ours = name.lower() == MANIFEST or file_name.lower() == LOCAL_SECRETS
            if not is_ours and not is_module_file(name.lower()):
                yield name


def _is_deployed(name: str, patterns: Sequence[str]) -> bool:
    if name.lower() == _IPARAMS:  # it may hold real secrets, so no wildcard takes it
        return _IPARAMS in map(str.lower, patterns)
    return is_named(name, patterns)


def read_data_files(root: Path, patterns: Sequence[str]) -> dict[str, bytes]:
    if not patterns:
        return {}
    data = {}
    room = MAX_DATA_BYTES
    for name in _other_files(root):
        if not _is_deployed(name, patterns):
            continue
        data[name] = _read(root, name, room + 1)
        room -= len(data[name])
        if room < 0 or len(data) > MAX_DATA_FILES:
            raise InvalidInput(too_much_data())
    return data


def _read(root: Path, name: str, limit: int) -> bytes:
    file = root / name
    if not file.is_file() or not file.resolve().is_relative_to(root.resolve()):
        raise InvalidInput(
            f"{name} is not a plain file in the app's folder. Put a copy in its place."
        )
    try:
        with file.open("rb") as opened:
            return opened.read(limit)
    except OSError as error:
        raise InvalidInput(f"{name} cannot be read: {error.strerror}.") from None


def _texts_in(source: str) -> Iterator[tuple[int, str]]:
    """Each string that could be a path, with its line. A dict's keys are seldom paths."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return  # the compiler reports it
    keys: set[ast.AST | None] = {node.slice for node in nodes if isinstance(node, ast.Subscript)}
    keys |= {key for node in nodes if isinstance(node, ast.Dict) for key in node.keys}
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in keys:
            yield node.lineno, node.value.removeprefix("./").strip("/")


def _spellings(name: str) -> list[str]:
    """The texts by which code could name a file: its path, its end, or a folder that holds it."""
    parts = name.split("/")
    ends = ["/".join(parts[at:]) for at in range(len(parts))]
    if parts[0].lower() in _FOR_DEVELOPMENT or parts[0].startswith("."):
        return ends[:1]
    return ends + ["/".join(parts[:at]) for at in range(1, len(parts))]


def left_out_warnings(root: Path, upload: Upload) -> list[str]:
    """A warning for each file in the app's folder that its code names, and that is not uploaded."""
    if not root.is_dir():
        return []
    places: dict[str, str] = {}
    for file, source in upload.items():
        if isinstance(source, str) and file != MANIFEST:
            for line, text in _texts_in(source):
                places.setdefault(text, f"{file}, line {line}")
    deployed_names = {name.rpartition("/")[2] for name in upload}
    found: dict[str, str] = {}
    for name in islice(_other_files(root), _MAX_SEARCHED):
        is_hidden = name.rpartition("/")[2].startswith(".")
        if name in upload or (is_hidden and name not in places):
            continue
        named = (text for text in _spellings(name) if text in places and text not in deployed_names)
        if spelling := next(named, None):
            found.setdefault(
                spelling,
                f"{places[spelling]}: {name} is not deployed, so the code will not find it. "
                f'Add it to app.toml: files = ["{name}"].',
            )
    return list(found.values())[:_MAX_WARNINGS]
