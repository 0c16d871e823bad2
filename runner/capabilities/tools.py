"""The platform's own functions, offered to handlers."""

import asyncio
import contextvars
import importlib
import importlib.util
import inspect
import logging
import os
import sys
import time
import traceback
import typing
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, TypeVar

import pydantic_core
from pydantic import ConfigDict, Field, ValidationError, create_model

from runner.capabilities.context import Context
from runner.errors import SetupError
from runner.guest.exceptions import ToolError
from runner.model.base import Input
from runner.model.documents import explain
from runner.model.text import dumps, loads
from runner.sandbox.job import Refusal
from runner.telemetry.spans import span

log = logging.getLogger(__name__)

F = TypeVar("F", bound=Callable[..., Any])
Offered = ModuleType | Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any]]

FROM_HOST = ("tenant", "app", "run_id", "correlation_id")
_MARK = "__hookrunner_tool__"
# The loop's own pool has a handful of threads, and slow tools would hold up all else that uses it.
_THREADS = ThreadPoolExecutor(64, "tool")


def tool(function: F) -> F:
    """Offer a function, sync or async, to the apps that list it under `tools`.

    Arguments are validated against its annotations. Parameters named `tenant`, `app`, `run_id`
    and `correlation_id` are filled in by the host, and a handler cannot pass them. To tell the
    handler what went wrong, raise `runner.sdk.ToolError`: any other error's text stays private.
    """
    setattr(function, _MARK, True)
    return function


class Tool:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self.function = name, function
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


class Call(Input):
    name: str
    arguments: dict[str, Any]


def check_declared(context: Context, name: str) -> None:
    if name not in context.tools:
        raise Refusal(
            "security", f"The tool {name[:80]!r} is not declared. Add it to `tools` in app.toml."
        )


async def call(context: Context, asked: Call, _: bytes) -> Any:
    check_declared(context, asked.name)
    if (offered := context.services.tools.get(asked.name)) is None:
        advice = "See the `tools` setting" + (", or in a test `app.tools`" if context.local else "")
        raise Refusal("tool", f"The tool {asked.name!r} is not offered here. {advice}.")
    if given := [name for name in FROM_HOST if name in asked.arguments]:
        raise Refusal(
            "tool", f"tools.{asked.name}(): `{given[0]}` comes from the host. Leave it out."
        )
    try:
        arguments = offered.checked(asked.arguments)
    except ValidationError as error:
        faults = " ".join(explain(each, offered.arguments) for each in error.errors())
        raise Refusal("tool", f"tools.{asked.name}(): {faults}") from None
    arguments |= {name: getattr(context.asker, name) for name in offered.from_host}
    started = time.monotonic()
    with span(f"tool {asked.name}"):
        try:
            return await _invoke(offered, arguments, context.local)
        finally:
            context.note("tool", f"tool {asked.name}", time.monotonic() - started)


async def _invoke(offered: Tool, arguments: dict[str, Any], local: bool) -> Any:
    try:
        if inspect.iscoroutinefunction(offered.function):
            value = await offered.function(**arguments)
        else:
            work = partial(contextvars.copy_context().run, partial(offered.function, **arguments))
            value = await asyncio.get_running_loop().run_in_executor(_THREADS, work)
            if inspect.isawaitable(value):  # as from an async function under a plain decorator
                value = await value
        return loads(dumps(pydantic_core.to_jsonable_python(value)))
    except ToolError as error:
        raise Refusal("tool", str(error)) from None
    except (Exception, SystemExit) as error:
        where = "".join(traceback.format_tb(error.__traceback__))
        kind = type(error).__name__
        if local:
            raise Refusal("tool", f"The tool {offered.name!r} raised {kind}: {error}") from None
        log.error("The tool %s raised %s.", offered.name, kind, extra={"traceback": where})
        raise Refusal("tool", f"The tool {offered.name!r} failed with {kind}.") from None
