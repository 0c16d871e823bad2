"""Imports an app's own modules from compiled code, and adapts libraries as they load."""

from __future__ import annotations

import sys
from _frozen_importlib import ModuleSpec, module_from_spec

from runner.guest import tracebacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, ModuleType
    from typing import Any


class AppModules:
    """Finder and loader. A module is its file name, its code, and whether it is a package."""

    def __init__(
        self, modules: dict[str, tuple[str, CodeType, bool]], builtins: dict[str, Any]
    ) -> None:
        self._modules = modules
        self._builtins = builtins

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name not in self._modules:
            return None
        return ModuleSpec(name, self, is_package=self._modules[name][2])  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: ModuleType, name: str = "") -> None:
        file, code, _ = self._modules[name or module.__name__]
        module.__dict__.update(__builtins__=self._builtins, __file__=file)
        exec(code, module.__dict__)

    def get_source(self, name: str) -> str | None:
        return tracebacks.sources.get(self._modules[name][0]) if name in self._modules else None

    def load(self, name: str, *, as_main: bool = False) -> ModuleType:
        if "." in name:
            __import__(name)
            return sys.modules[name]
        module = module_from_spec(self.find_spec(name))
        if as_main:
            module.__name__ = "__main__"
        sys.modules[module.__name__] = module
        self.exec_module(module, name)
        return module


class Adapters:
    """Calls a function on a library once it has loaded, whoever imports it and whenever."""

    def __init__(self, adapters: dict[str, Callable[[Any], None]]) -> None:
        self._adapters = dict(adapters)

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        for name in [name for name in self._adapters if name in sys.modules]:
            self._adapters.pop(name)(sys.modules[name])

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        adapt = self._adapters.pop(name, None)
        if adapt is None:
            return None
        found = (finder.find_spec(name, path, target) for finder in sys.meta_path)
        spec: Any = next((spec for spec in found if spec is not None), None)
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_adapt(module: Any) -> None:
                execute(module)
                adapt(module)

            spec.loader.exec_module = execute_and_adapt
        return spec
