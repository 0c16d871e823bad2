"""Imports an app's own modules from compiled code, and the packages that it is granted."""

from __future__ import annotations

import sys
from _frozen_importlib import ModuleSpec

from runner.guest import current

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, ModuleType
    from typing import Any

Module = type(sys)


class _StandIn(staticmethod):  # type: ignore[type-arg]
    # Like a builtin, and unlike a function, it does not become a method when kept on a class.
    def __get__(self, instance: object, owner: type | None = None, /) -> Any:
        return self


def stand_in(name: str, function: Any) -> Any:
    """Wrap a function so that it can replace the builtin called `name`."""
    function.__name__ = function.__qualname__ = name
    return _StandIn(function)


class AppModules:
    """Finds and loads an app's modules.

    `modules` has each one's file name, its code, and whether it is a package. An app with data
    files has them in `folder`, with a copy of its source.
    """

    def __init__(
        self,
        modules: dict[str, tuple[str, CodeType, bool]],
        builtins: dict[str, Any],
        folder: str = "",
    ) -> None:
        self._modules = modules
        self._builtins = builtins
        self._prefix = folder and f"{folder}/"

    def file_of(self, name: str) -> str:
        return self._modules[name][0]

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name not in self._modules:
            return None
        file, _, is_package = self._modules[name]
        spec = ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]
        if self._prefix:
            spec.origin = self._prefix + file
            if is_package:
                spec.submodule_search_locations = [spec.origin.removesuffix("/__init__.py")]
        return spec

    def get_data(self, path: str) -> bytes:
        """For `pkgutil.get_data`."""
        with open(path, "rb") as file:
            return file.read()

    def get_resource_reader(self, name: str) -> Any:
        """For `importlib.resources`."""
        from importlib.machinery import SourceFileLoader

        file, _, is_package = self._modules[name]
        if is_package:  # a folder with no __init__.py has its own path for a file
            file = file.removesuffix("/__init__.py") + "/__init__.py"
        return SourceFileLoader(name, self._prefix + file).get_resource_reader(name)

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        file, code, _ = self._modules[module.__name__]
        module.__dict__.update(__builtins__=self._builtins, __file__=self._prefix + file)
        exec(code, module.__dict__)

    def get_source(self, name: str) -> str | None:
        if name not in self._modules:
            return None
        file = self._modules[name][0]
        return current.sources.get(file)

    def load(self, name: str, *, as_main: bool = False) -> ModuleType:
        if "." in name:
            __import__(name)
            return sys.modules[name]
        module: ModuleType = Module(name)  # as importlib would make it, with fewer pages touched
        spec = module.__spec__ = self.find_spec(name)
        module.__loader__ = spec.loader
        module.__package__ = ""
        is_package = self._modules[name][2]
        if is_package:
            module.__path__ = spec.submodule_search_locations
            module.__package__ = name
        if as_main:
            module.__name__ = "__main__"
            self._modules["__main__"] = self._modules[name]
        sys.modules[module.__name__] = module
        self.exec_module(module)
        return module


class Granted:
    """Finds only the named packages of a folder.

    The others can be seen but not read, so a library's optional import of one would fail with a
    PermissionError, where it expects an ImportError.
    """

    def __init__(self, folder: str, names: frozenset[str]) -> None:
        self._finder: Any = sys.path_hooks[-1](folder)
        self._names = names

    def find_spec(self, name: str, target: Any = None) -> Any:
        return self._finder.find_spec(name, target) if name in self._names else None
