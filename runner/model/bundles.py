"""An app as it is uploaded: its files, and the manifest that they give."""

import re
from dataclasses import dataclass

from runner.errors import InvalidInput
from runner.model.documents import line_of, read_toml
from runner.model.iparams import Iparam
from runner.model.manifest import Manifest
from runner.model.names import check_name

MANIFEST = "app.toml"
MAX_FILES = 500
_LONGEST_PATH = 255
_MODULE_FILE = re.compile(r"([^\W\d]\w*/){0,16}[^\W\d]\w*\.py")


def is_module_file(name: str) -> bool:
    return len(name) <= _LONGEST_PATH and _MODULE_FILE.fullmatch(name) is not None


@dataclass(frozen=True)
class Bundle:
    """An app's files, by relative path, with their manifest."""

    files: dict[str, str]
    manifest: Manifest

    @classmethod
    def of(cls, files: dict[str, str]) -> "Bundle":
        """Checks the files and reads the manifest. Raises InvalidInput."""
        if len(files) > MAX_FILES:
            raise InvalidInput(f"The app has {len(files)} files, over the limit of {MAX_FILES}.")
        files = {name: _clean(name, text) for name, text in files.items()}
        if MANIFEST not in files:
            return cls(files, _lone_manifest(files))
        for name in files.keys() - {MANIFEST}:
            if not is_module_file(name):
                raise InvalidInput(f"{name[:200]!r} is not the path of a Python module. Rename it.")
        bundle = cls(files, read_toml(Manifest, files[MANIFEST], MANIFEST))
        for position, subscription in enumerate(bundle.manifest.subscriptions):
            module = subscription.call.partition(":")[0]
            if module not in bundle.modules:
                file = module.replace(".", "/") + ".py"
                raise InvalidInput(
                    f"{bundle.place('on', position, 'call')}: the app has no {file} to call. "
                    "Add that file, or change `call` under [[on]]."
                )
        return bundle

    @property
    def lone_file(self) -> bool:
        return MANIFEST not in self.files

    @property
    def declared(self) -> dict[str, Iparam] | None:
        """The iparams that the app declares. None for a lone file, which takes any iparams."""
        return None if self.lone_file else self.manifest.iparams

    @property
    def calls(self) -> list[str]:
        return sorted({each.call for each in self.manifest.subscriptions})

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


def _clean(name: str, text: str) -> str:
    try:
        (name + text).encode()
    except UnicodeError:
        raise InvalidInput(f"{name[:200]!a} is not valid Unicode. Save it as UTF-8.") from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _lone_manifest(files: dict[str, str]) -> Manifest:
    name = next(iter(files), "")
    if len(files) != 1 or not name.lower().endswith(".py"):
        raise InvalidInput(f"An app is one .py file, or a folder with {MANIFEST} in it.")
    app_name = name[: -len(".py")].lower()
    return Manifest(name=check_name(app_name, "app"))
