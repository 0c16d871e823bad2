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
        self.from_host = [each for each in parameters if each in FROM_HOST]
        fields: dict[str, Any] = {}
        for parameter in parameters.values():
            is_variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            if parameter.name in FROM_HOST or is_variadic:
                continue
            hint = hints.get(parameter.name, Any)
            default = ... if parameter.default is parameter.empty else parameter.default
            # The real name is an alias, since a field cannot be called `schema`, `json` or `_from`.
            fields[f"argument {parameter.name}"] = (
                Annotated[hint, Field(alias=parameter.name)],
                default,
            )
        open_ended = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        config = ConfigDict(extra="allow" if open_ended else "forbid")
        self.arguments = create_model(name, __config__=config, **fields)

    def checked(self, given: dict[str, Any]) -> dict[str, Any]:
        """The validated arguments, by parameter name. Raises ValidationError."""
        model = self.arguments.model_validate(given)
        values = vars(model)
        named = {
            str(field.alias): values[key] for key, field in self.arguments.model_fields.items()
        }
        extra = model.model_extra or {}
        return extra | named


def collect(offered: Offered) -> dict[str, Tool]:
    if isinstance(offered, ModuleType):
        members = vars(offered).items()
        marked = {name: value for name, value in members if getattr(value, _MARK, None) is True}
        return collect(marked)
    if isinstance(offered, Mapping):
        return {name: Tool(name, function) for name, function in offered.items()}
    functions = typing.cast(Iterable[Callable[..., Any]], offered)
    return collect({function.__name__: function for function in functions})


def _import_file(file: Path) -> ModuleType:
    """Imports a file under a private name, so that a `platform.py` is not the standard module."""
    spec = importlib.util.spec_from_file_location("_hookrunner_tools", file)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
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
