"""Fits libraries to a sandbox, each as it is imported."""

from __future__ import annotations

import os
import sys

from runner.guest import current

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ADAPTERS = {
    "logging": "output.capture_logging",
    "random": "chance.seed_random",
    "uuid": "chance.seed_uuid",
    "threading": "threads.adapt_threading",
    "mimetypes": "adapters.forget_system_types",
    "pydantic": "adapters.warm_pydantic",
    "socket": "sockets.adapt_socket",
    "ssl": "tls.adapt_ssl",
    "asyncio": "adapters.adapt_asyncio",
    "http.client": "clients.adapt_http_client",
    "urllib.request": "clients.adapt_urllib",
    "urllib3": "clients.adapt_urllib3",
    "httpx": "clients.adapt_httpx",
    "httpx2": "clients.adapt_httpx",
    "aiohttp": "clients.adapt_aiohttp",
}
"""The function of this package for each library. Its module loads only when the library does."""

_OFFICE = "application/vnd.openxmlformats-officedocument"
_ATTACHMENT_TYPES = {
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".ics": "text/calendar",
    ".webp": "image/webp",
}
"""Common ones that an older Python learns only from the system's files."""


def give_a_home() -> None:
    """Make `~` expand to a folder that does not exist, in a run with no scratch folder.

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


def adapt_asyncio(asyncio: Any) -> None:
    from runner.guest import sockets, threads

    sockets.adapt_asyncio(asyncio)
    if not current.is_app:
        threads.run_inline(asyncio)


def forget_system_types(mimetypes: Any) -> None:
    """A sandbox can see the system's type files but not read them, which `mimetypes` trips on."""
    mimetypes.knownfiles.clear()
    for extension, kind in _ATTACHMENT_TYPES.items():
        mimetypes.types_map.setdefault(extension, kind)


def warm_pydantic(pydantic: Any) -> None:
    """pydantic loads most of itself, and searches for plugins, when the first model is made."""
    if pydantic.VERSION.startswith("1."):  # an app may bring that, and it does neither
        return
    plugin_loader = __import__("pydantic.plugin._loader", fromlist=["_plugins"])
    vars(plugin_loader)["_plugins"] = {}
    model = pydantic.create_model("Warm", name=(str, pydantic.Field("")))
    model().model_dump(mode="json")


def _adapt(name: str, library: Any) -> None:
    module, _, function = _ADAPTERS[name].partition(".")
    adapter = getattr(__import__(f"runner.guest.{module}", fromlist=[function]), function)
    adapter(library)


class Adapters:
    """Calls each adapter on its library once that has loaded, whoever imports it and whenever."""

    def __init__(self) -> None:
        self._unadapted = set(_ADAPTERS)

    def install(self) -> None:
        already_loaded = [name for name in _ADAPTERS if name in sys.modules]
        self._unadapted.difference_update(already_loaded)
        sys.meta_path.insert(0, self)
        for name in already_loaded:
            _adapt(name, sys.modules[name])

    def _find_elsewhere(self, name: str, path: Any, target: Any) -> Any:
        for finder in sys.meta_path:
            if finder is self or not hasattr(finder, "find_spec"):
                continue
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                return spec
        return None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._unadapted:
            return None
        spec = self._find_elsewhere(name, path, target)
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_adapt(module: Any) -> None:
                execute(module)
                _adapt(name, module)

            spec.loader.exec_module = execute_and_adapt
        return spec
