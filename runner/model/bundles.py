"""An app as it is uploaded: its files, and the manifest that they give."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from runner.errors import InvalidInput
from runner.model.data_files import (
    LONGEST_PATH,
    MAX_DATA_BYTES,
    MAX_DATA_FILES,
    is_named,
    is_named_by,
    is_plain_path,
)
from runner.model.documents import line_of, read_text, read_toml
from runner.model.iparams import Iparam
from runner.model.manifest import Manifest
from runner.model.names import check_name
from runner.model.schedules import Schedule
from runner.model.secrecy import secrecy_faults
from runner.model.units import show_size

MANIFEST = "app.toml"
LOCAL_SECRETS = ".secrets.toml"
"""The developer's file for local runs. It is never deployed."""
MAX_FILES = 500
_MODULE_FILE = re.compile(r"([^\W\d]\w*/){0,16}[^\W\d]\w*\.py")

Upload = Mapping[str, str | bytes]
"""An app's files by their relative paths. Data files may be bytes."""


def is_module_file(name: str) -> bool:
    return len(name) <= LONGEST_PATH and _MODULE_FILE.fullmatch(name) is not None


@dataclass(frozen=True)
class Bundle:
    """An app's source and its data files, by relative path, with their manifest."""

    files: dict[str, str]
    manifest: Manifest
    data: dict[str, bytes] = field(default_factory=dict)

    @classmethod
    def of(cls, upload: Upload) -> "Bundle":
        """Checks the files and reads the manifest. Raises InvalidInput."""
        has_manifest = MANIFEST in upload
        files = {
            name: _clean(name, content)
            for name, content in upload.items()
            if not has_manifest or name == MANIFEST or is_module_file(name)
        }
        if len(files) > MAX_FILES:
            raise InvalidInput(f"The app has {len(files)} files, over the limit of {MAX_FILES}.")
        if not has_manifest:
            return cls(files, _lone_manifest(files))
        manifest = read_toml(Manifest, files[MANIFEST], MANIFEST)
        others = {name: content for name, content in upload.items() if name not in files}
        bundle = cls(files, manifest, _data_files(others, files, manifest))
        for pattern in manifest.files:
            if not any(is_named_by(name, pattern) for name in upload):
                raise InvalidInput(
                    f"{bundle.place('files')}: the app has no file that fits {pattern!r}. "
                    "Add it, or take it out of `files`."
                )
        for position, subscription in enumerate(manifest.subscriptions):
            bundle._check_call(subscription.call, "on", position)
        for position, schedule in enumerate(manifest.schedule):
            bundle._check_call(schedule.call, "schedule", position)
            bundle._check_schedule(schedule, position)
        for hook, call in manifest.hooks.calls.items():
            bundle._check_call(call, "hooks", hook)
        if faults := [f"{bundle.place(*key)}: {fault}" for key, fault in secrecy_faults(manifest)]:
            raise InvalidInput.listing(f"{MANIFEST} cannot be used:", faults)
        return bundle

    def _check_call(self, call: str, table: str, position: int | str) -> None:
        module = call.partition(":")[0]
        if module not in self.modules:
            file = module.replace(".", "/") + ".py"
            key = f"`{position}` under [hooks]" if table == "hooks" else f"`call` under [[{table}]]"
            raise InvalidInput(
                f"{self.place(table, position, 'call')}: the app has no {file} to call. "
                f"Add that file, or change {key}."
            )

    def _check_schedule(self, schedule: Schedule, position: int) -> None:
        if self.manifest.schedule_named(schedule.name) is not schedule:
            place = self.place("schedule", position, "name")
            raise InvalidInput(f"{place}: two schedules are named {schedule.name!r}. Rename one.")
        name = schedule.timezone_iparam
        if name is None:
            return
        spec = self.manifest.declared.get(name)
        if spec is None or spec.type not in ("text", "choice"):
            raise InvalidInput(
                f"{self.place('schedule', position, 'timezone_iparam')}: declare {name[:80]!r} as "
                f'text or a choice, such as [iparams.{name[:80]}] with type = "text".'
            )
        for key, values in (("default", [spec.default]), ("options", spec.options)):
            if problem := next(filter(None, map(spec.problem, filter(None, values))), None):
                raise InvalidInput(f"{self.place('iparams', name, key)}: {key} {problem}.")

    @property
    def lone_file(self) -> bool:
        return MANIFEST not in self.files

    @property
    def declared(self) -> dict[str, Iparam] | None:
        """The iparams that the app declares. None for a lone file, which takes any iparams."""
        return None if self.lone_file else self.manifest.declared

    @property
    def calls(self) -> list[str]:
        subscribed = {each.call for each in self.manifest.subscriptions}
        scheduled = {each.call for each in self.manifest.schedule}
        return sorted({*subscribed, *scheduled, *self.manifest.hooks.calls.values()})

    @property
    def modules(self) -> dict[str, tuple[str, str]]:
        """Each file's name and text, by the name that it is imported as."""
        if self.lone_file:
            return {"handler": next(iter(self.files.items()))}
        return {
            _module_name(name): (name, text)
            for name, text in self.files.items()
            if name != MANIFEST
        }

    def place(self, *key: str | int) -> str:
        """Where a key of the manifest is written, for an error message."""
        return f"{MANIFEST}, line {line_of(self.files.get(MANIFEST, ''), key)}"


def _module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _data_files(others: Upload, source: dict[str, str], manifest: Manifest) -> dict[str, bytes]:
    if len(others) > MAX_DATA_FILES:
        raise InvalidInput(too_much_data())
    names = {*others, *source}
    data = {}
    for name, content in others.items():
        if name.lower() == LOCAL_SECRETS:
            raise InvalidInput(f"{name} must not be deployed. Take it out of `files`.")
        if not is_plain_path(name) or not is_named(name, manifest.files):
            raise InvalidInput(
                f"{name[:200]!r} is not the path of a Python module, or of a data file that "
                "`files` names. Rename it, or add it to `files`."
            )
        data[name] = content if isinstance(content, bytes) else _checked(name, content).encode()
    for name in names:
        if folder := next((each for each in _folders_of(name) if each in names), None):
            raise InvalidInput(f"{folder!r} is both a file and a folder. Rename one.")
    if sum(map(len, data.values())) > MAX_DATA_BYTES:
        raise InvalidInput(too_much_data())
    return data


def too_much_data() -> str:
    return (
        f"The data files are over the limit of {MAX_DATA_FILES:,} files or "
        f"{show_size(MAX_DATA_BYTES)} in all. Name fewer in `files`."
    )


def _folders_of(name: str) -> list[str]:
    return [name[:at] for at, character in enumerate(name) if character == "/"]


def _checked(name: str, text: str) -> str:
    try:
        (name + text).encode()
    except UnicodeError:
        raise InvalidInput(f"{name[:200]!a} is not valid Unicode. Save it as UTF-8.") from None
    return text


def _clean(name: str, content: str | bytes) -> str:
    text = read_text(content, name[:200]) if isinstance(content, bytes) else _checked(name, content)
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _lone_manifest(files: dict[str, str]) -> Manifest:
    name = next(iter(files), "")
    if len(files) != 1 or not name.lower().endswith(".py"):
        raise InvalidInput(f"An app is one .py file, or a folder with {MANIFEST} in it.")
    app_name = name[: -len(".py")].lower()
    return Manifest(name=check_name(app_name, "app"))
