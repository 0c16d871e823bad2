"""Reads an app, its events and its iparams from disk, however an editor saved them."""

import os
import sys
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from runner.devtools.local.data_files import read_data_files
from runner.errors import InvalidInput
from runner.guest.body import FORM, parse
from runner.guest.exceptions import EventError
from runner.model.bundles import MANIFEST, MAX_FILES, is_module_file
from runner.model.documents import parse_toml, read_json, read_text, validated
from runner.model.events import MAX_BODY
from runner.model.fixtures import Fixture
from runner.model.manifest import Manifest
from runner.model.text import dumps
from runner.model.units import show_size

_NOT_THE_APP = {
    "tests",
    "test",
    "events",
    "fixtures",
    "node_modules",
    "__pycache__",
    "site-packages",
}
_CONTENT_TYPES = {
    ".xml": "application/xml",
    ".txt": "text/plain",
    ".csv": "text/csv",
    ".form": FORM,
}
SAMPLE_ENDINGS = (".json", *_CONTENT_TYPES)


def read_bytes(path: Path) -> bytes:
    """Reads a file, or standard input if the path is "-"."""
    is_stdin = str(path) == "-"
    try:
        source = sys.stdin.fileno() if is_stdin else path
        with open(source, "rb", closefd=not is_stdin) as file:
            data = file.read(MAX_BODY + 1)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None
    if len(data) > MAX_BODY:
        raise InvalidInput(f"{path} is over the limit of {show_size(MAX_BODY)}.")
    return data


def named(folder: Path, name: str) -> Path | None:
    """The entry with this name, in any letter case."""
    if (folder / name).exists():
        return folder / name
    if not folder.is_dir():
        return None
    for entry in sorted(folder.iterdir()):
        if entry.name.lower() == name.lower():
            return entry
    return None


def app_root(path: Path) -> Path:
    return path.parent if path.name.lower() == MANIFEST else path


def read_app(path: Path) -> dict[str, str | bytes]:
    """A lone file, or a folder's manifest and modules, with its data files as bytes."""
    source = read_source(path)
    return {**read_data_files(app_root(path), _file_patterns(source)), **source}


def _file_patterns(source: dict[str, str]) -> list[str]:
    """None where the manifest has a fault, which is reported when the whole of it is read."""
    try:
        written = parse_toml(source.get(MANIFEST, ""), MANIFEST).get("files", [])
        return Manifest.model_validate({"name": "app", "files": written}).files
    except (InvalidInput, ValidationError):
        return []


def read_source(path: Path) -> dict[str, str]:
    """Tests and hidden folders are left out."""
    path = app_root(path)
    if not path.is_dir():
        return {path.name: read_text(read_bytes(path), path.name)}
    manifest = named(path, MANIFEST)
    if manifest is None:
        raise InvalidInput(
            f"{path} has no {MANIFEST}. Give a .py file, or make an app with `hookrunner init`."
        )
    files = {MANIFEST: read_text(read_bytes(manifest), MANIFEST)}
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = sorted(
            name for name in subfolders if _may_hold_modules(Path(folder, name), path)
        )
        for file_name in sorted(names):
            file = Path(folder, file_name)
            name = _name_in_bundle(file, path)
            if is_module_file(name) and not _is_test(file_name):
                files[name] = read_text(read_bytes(file), name)
        if len(files) > MAX_FILES:
            raise InvalidInput(
                f"{path} has more than {MAX_FILES} modules. Is it the app's own folder?"
            )
    return files


def _name_in_bundle(file: Path, root: Path) -> str:
    """The file's relative path, with "handler.py" and the ending ".py" put in lower case."""
    name = file.relative_to(root).as_posix()
    if name.lower() == "handler.py":
        return "handler.py"
    if name.lower().endswith(".py"):
        return name[: -len(".py")] + ".py"
    return name


def _is_test(file_name: str) -> bool:
    return (
        file_name.startswith("test_")
        or file_name.endswith("_test.py")
        or file_name == "conftest.py"
    )


def _may_hold_modules(folder: Path, root: Path) -> bool:
    if not folder.name.isidentifier() or (folder / "pyvenv.cfg").exists():
        return False
    # `events` holds samples but may be a package too, and so may any folder below the top level.
    if folder.name.lower() == "events" or folder.parent != root:
        return folder.name != "__pycache__"
    return folder.name.lower() not in _NOT_THE_APP


def samples(path: Path) -> dict[str, Path]:
    """An app's sample events, by type."""
    folder = named(app_root(path), "events")
    if folder is None or not folder.is_dir():
        return {}
    files = sorted(folder.iterdir())
    return {file.stem: file for file in files if file.suffix.lower() in SAMPLE_ENDINGS}


def read_event(path: Path, content_type: str | None = None) -> tuple[bytes, str]:
    """The body and its content type. JSON is checked here, where its line can be named."""
    data = read_bytes(path)
    content_type = content_type or _CONTENT_TYPES.get(path.suffix.lower())
    if content_type is None and data.strip():
        _check_json(data, path)
    if content_type == FORM:  # space that an editor leaves at the end would join the last value
        data = data.rstrip()
    return data, content_type or "application/json"


def _check_json(data: bytes, path: Path) -> None:
    try:
        read_json(data, str(path))
    except InvalidInput as as_one_value:
        if "Extra data" not in as_one_value.message:
            raise
        try:
            parse(data, "application/json")  # it may be lines of JSON
        except EventError as as_lines:
            raise InvalidInput(f"{path}: {as_lines}") from None


def read_iparams(path: Path) -> dict[str, Any]:
    data = read_bytes(path)
    if path.suffix.lower() == ".toml":
        data = dumps(parse_toml(read_text(data, str(path)), str(path)))
    values = read_json(data, str(path))
    if not isinstance(values, dict):
        raise InvalidInput(f'{path} must hold a JSON object, such as {{"channel": "#billing"}}.')
    return values


def read_fixture(path: Path) -> Fixture:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None
    return validated(
        Fixture,
        read_json(data, str(path)),
        f"{path} is not a whole fixture from `hookrunner pull`. It",
    )
