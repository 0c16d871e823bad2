"""Calls one of the platform's functions for a handler."""

import asyncio
import contextvars
import inspect
import logging
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import pydantic_core
from pydantic import ValidationError

from runner.guest.exceptions import ToolError
from runner.model.base import Input
from runner.model.documents import explain
from runner.model.text import dumps, loads
from runner.runtime.context import Context
from runner.runtime.toolbox import FROM_HOST, Tool
from runner.sandbox.job import Refusal
from runner.telemetry.spans import span

log = logging.getLogger(__name__)


# The loop's own pool has a handful of threads, and slow tools would hold up all else that uses it.
_THREADS = ThreadPoolExecutor(64, "tool")


class Call(Input):
    name: str
    arguments: dict[str, Any]


def _check_declared(context: Context, name: str) -> None:
    if name in context.tools:
        return
    advice = (
        "is not declared. Add it to `tools` in app.toml."
        if context.has_manifest
        else "is not offered to this sandbox. Check its name, and what the sandbox is given."
    )
    raise Refusal("security", f"The tool {name[:80]!r} {advice}")


async def call(context: Context, asked: Call, _: bytes) -> Any:
    _check_declared(context, asked.name)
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
