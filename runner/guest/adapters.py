"""Fits libraries to a process that has one thread, no files and no sockets."""

from __future__ import annotations

import os
import sys

from runner.guest import chance, guards, http, output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def give_a_home() -> None:
    """Make `~` expand to a folder that does not exist.

    API clients look for their settings there. They cope with an empty home, but not with none.
    """
    path: Any = os.path
    expand = path.expanduser

    def expanduser(name: Any) -> Any:
        name = expand(name)
        if isinstance(name, str) and name.partition("/")[0] == "~":
            return "/nonexistent" + name[1:]
        return name

    path.expanduser = expanduser


def _run_inline(asyncio: Any) -> None:
    """A run has one thread, so `to_thread` calls its function on the spot."""

    def run_in_executor(loop: Any, executor: object, function: Any, *arguments: Any) -> Any:
        future = loop.create_future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    asyncio.BaseEventLoop.run_in_executor = run_in_executor


def _no_system_types(mimetypes: Any) -> None:
    """A sandbox can see the system's type files but not read them, which `mimetypes` trips on."""
    mimetypes.knownfiles.clear()


def _warm_pydantic(pydantic: Any) -> None:
    """pydantic loads most of itself, and searches for plugins, when the first model is made."""
    plugin_loader = __import__("pydantic.plugin._loader", fromlist=["_plugins"])
    vars(plugin_loader)["_plugins"] = {}
    model = pydantic.create_model("Warm", name=(str, pydantic.Field("")))
    model().model_dump(mode="json")


_ADAPTERS: dict[str, Callable[[Any], None]] = {
    "logging": output.capture_logging,
    "random": chance.seed_random,
    "uuid": chance.seed_uuid,
    "operator": guards.guard_operator,
    "asyncio": _run_inline,
    "mimetypes": _no_system_types,
    "pydantic": _warm_pydantic,
    "http.client": http.adapt_http_client,
    "urllib.request": http.adapt_urllib,
    "urllib3": http.adapt_urllib3,
    "httpx": http.adapt_httpx,
}


class Adapters:
    """Calls each adapter on its library once that has loaded, whoever imports it and whenever."""

    def __init__(self) -> None:
        self._adapters = dict(_ADAPTERS)

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        already_loaded = [name for name in self._adapters if name in sys.modules]
        for name in already_loaded:
            adapt = self._adapters.pop(name)
            adapt(sys.modules[name])

    def _find_elsewhere(self, name: str, path: Any, target: Any) -> Any:
        for finder in sys.meta_path:
            if finder is self:
                continue
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                return spec
        return None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        adapt = self._adapters.get(name)
        if adapt is None:
            return None
        spec = self._find_elsewhere(name, path, target)
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_adapt(module: Any) -> None:
                execute(module)
                adapt(module)

            spec.loader.exec_module = execute_and_adapt
        return spec
