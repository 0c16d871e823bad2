"""Calls one of the platform's functions for a handler."""

import asyncio
import contextvars
import inspect
import logging
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import pydantic_core
from pydantic import ValidationError

from runner.guest.exceptions import ToolError
from runner.model.base import Input
from runner.model.credentials import credentials_in
from runner.model.documents import explain
from runner.model.masking import Masker
from runner.model.recordings import RecordedCall
from runner.model.text import dumps, loads
from runner.runtime.capabilities.capability import Capability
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


class CallTool(Capability[Call, Any]):
    name = "tool"
    request_type = Call
    effect = "outside"

    def check_declared(self, context: Context, request: Call) -> None:
        if request.name in context.tools:
            return
        if context.has_manifest:
            advice = "is not declared. Add it to `tools` in app.toml."
        else:
            advice = (
                "is not offered to this sandbox. Check its name, and what the sandbox is given."
            )
        raise Refusal("security", f"The tool {request.name[:80]!r} {advice}")

    async def perform(self, context: Context, request: Call, _: bytes) -> Any:
        offered = _offered(context, request.name)
        arguments = _checked(offered, request.arguments)
        arguments |= {name: getattr(context.asker, name) for name in offered.from_host}
        started = time.monotonic()
        with span(f"tool {request.name}"):
            try:
                return await _invoke(offered, arguments, context.author_is_host)
            finally:
                context.note("tool", f"tool {request.name}", time.monotonic() - started)

    def credentials(self, call: RecordedCall) -> Iterator[str]:
        yield from super().credentials(call)
        # The tool's name says what its answer is, as in tools.get_token().
        yield from credentials_in(call.get("answer"), str(call["arguments"].get("name")))

    def masked(self, name: str, part: Any, masker: Masker) -> Any:
        if name == "answer":  # even its outermost keys are the tool's, and not ours
            return masker.value(part)
        return super().masked(name, part, masker)


def _offered(context: Context, name: str) -> Tool:
    if name in context.services.tools:
        return context.services.tools[name]
    advice = "See the `tools` setting"
    if context.author_is_host:
        advice += ", or in a test `app.tools`"
    raise Refusal("tool", f"The tool {name!r} is not offered here. {advice}.")


def _checked(offered: Tool, given: dict[str, Any]) -> dict[str, Any]:
    for name in FROM_HOST:
        if name in given:
            problem = f"`{name}` comes from the host. Leave it out."
            raise Refusal("tool", f"tools.{offered.name}(): {problem}")
    try:
        return offered.checked(given)
    except ValidationError as error:
        faults = " ".join(explain(each, offered.arguments) for each in error.errors())
        raise Refusal("tool", f"tools.{offered.name}(): {faults}") from None


async def _invoke(offered: Tool, arguments: dict[str, Any], shows_errors: bool) -> Any:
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
        if shows_errors:
            raise Refusal("tool", f"The tool {offered.name!r} raised {kind}: {error}") from None
        log.error("The tool %s raised %s.", offered.name, kind, extra={"traceback": where})
        raise Refusal("tool", f"The tool {offered.name!r} failed with {kind}.") from None
