"""Finds the platform's own functions, and reads what arguments they take."""

import importlib
import importlib.util
import inspect
import os
import sys
import typing
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, TypeVar

from pydantic import ConfigDict, Field, create_model

from runner.errors import SetupError

F = TypeVar("F", bound=Callable[..., Any])
Offered = ModuleType | Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any]]

FROM_HOST = ("tenant", "app", "run_id", "correlation_id")
_MARK = "__hookrunner_tool__"


def tool(function: F) -> F:
    """Offer a function, sync or async, to the apps that list it under `tools`.

    Arguments are validated against its annotations. Parameters named `tenant`, `app`, `run_id`
    and `correlation_id` are filled in by the host, and a handler cannot pass them. To tell the
    handler what went wrong, raise `runner.sdk.ToolError`: any other error's text stays private.
    """
    setattr(function, _MARK, True)
    return function


class Tool:
    """One of the platform's functions, with a model of the arguments that a handler may pass."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name = name
        self.function = function
        parameters = inspect.signature(function).parameters
        hints = typing.get_type_hints(function, include_extras=True)
        self.from_host = [name for name in parameters if name in FROM_HOST]
        # Under aliases, since a model's field cannot be called `schema`, `json` or `_from`.
        fields: dict[str, Any] = {
            f"argument {name}": (
                Annotated[hints.get(name, Any), Field(alias=name)],
                ... if each.default is each.empty else each.default,
            )
            for name, each in parameters.items()
            if name not in FROM_HOST and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        }
        open_ended = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        config = ConfigDict(extra="allow" if open_ended else "forbid")
        self.arguments = create_model(name, __config__=config, **fields)

    def checked(self, given: dict[str, Any]) -> dict[str, Any]:
        """Raises ValidationError."""
        model = self.arguments.model_validate(given)
        fields = self.arguments.model_fields.items()
        return (model.model_extra or {}) | {str(x.alias): vars(model)[key] for key, x in fields}


def collect(offered: Offered) -> dict[str, Tool]:
    if isinstance(offered, ModuleType):
        return collect({k: v for k, v in vars(offered).items() if getattr(v, _MARK, None) is True})
    if isinstance(offered, Mapping):
        return {name: Tool(name, function) for name, function in offered.items()}
    functions = typing.cast(Iterable[Callable[..., Any]], offered)
    return collect({function.__name__: function for function in functions})


def _import_file(file: Path) -> ModuleType:
    """Under a name of its own, since `platform.py` would otherwise give the standard library's."""
    spec = importlib.util.spec_from_file_location("_hookrunner_tools", file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load_tools(module: str | None) -> dict[str, Tool]:
    if module is None:
        return {}
    file = Path(module).absolute() if module.endswith(".py") else None
    folder = str(file.parent) if file else os.getcwd()
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        return collect(_import_file(file) if file else importlib.import_module(module))
    except Exception as error:
        raise SetupError(
            f"The `tools` module {module!r} did not load: {type(error).__name__}: {error}"
        ) from None
