"""Lists the public surface, one fact a line. `python -m tests.promises.surface` pins it anew."""

import asyncio
import inspect
import re
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

from pydantic import BaseModel

import runner
import runner.client
import runner.sdk
from runner.cli.main import build
from runner.devtools.local import fakes, harness
from runner.devtools.local.app import LocalResult
from runner.errors import HookrunnerError
from runner.ingress.schemes import SCHEMES
from runner.model.documents import _model_in
from runner.model.iparams import IparamType
from runner.model.manifest import Manifest
from runner.model.outcome import Fault, LogEntry
from runner.model.rules import RuleSet
from runner.model.runs import Logs, Result, Status
from runner.settings import Settings
from runner.telemetry import metrics
from runner.web.api.app import build_app

FOLDER = Path(__file__).parent / "surface"


def _calling(name, function):
    """A line for each parameter, so that a new optional one only adds a line."""
    yield name + "()"
    parameters = [x for x in inspect.signature(function).parameters.values() if x.name != "self"]
    for place, each in enumerate(parameters, 1):
        ways = {
            each.POSITIONAL_ONLY: f"argument {place}",
            each.POSITIONAL_OR_KEYWORD: f"argument {place}, {each.name}=",
            each.KEYWORD_ONLY: f"{each.name}=",
            each.VAR_POSITIONAL: "*",
            each.VAR_KEYWORD: "**",
        }
        required = each.default is each.empty and "*" not in ways[each.kind]
        yield f"{name}() {ways[each.kind]}" + " (required)" * required


def _members(name, value, module=runner):
    kind = value if inspect.isclass(value) else type(value)
    if inspect.isfunction(value):
        yield from _calling(name, value)
    elif issubclass(kind, BaseModel):
        yield from (f"{name}.{field}" for field in kind.model_fields)
    elif issubclass(kind, BaseException):
        bases = [x.__name__ for x in kind.__mro__[1:] if x.__name__ in module.__all__]
        yield from (f"{name} is {base}" for base in [*bases, "Exception"])
    else:
        yield from _calling(name, kind.__init__) if name in _CONSTRUCTED else [name]
        names = {x for x in dir(kind) if not (issubclass(kind, dict) and x in dir(dict))}
        names |= set(getattr(kind, "__annotations__", ()))
        if kind is not value:
            names |= set(vars(value))
        for member in (x for x in names if x[0] != "_" and f"{name}.{x}" not in _INTERNAL):
            found, path = getattr(kind, member, None), f"{name}.{member}"
            yield from _calling(path, found) if inspect.isfunction(found) else [path]


_INTERNAL = {"runner.Outcome.failure", "runner.Outcome.wait"}
_INTERNAL |= {"runner.testing.app.http.open", "runner.testing.app.http.open_raw"}
_CONSTRUCTED = {
    "runner.Sandbox",
    "runner.client.Client",
    "runner.client.AsyncClient",
    "runner.client.Publisher",
}
# What programs are handed, and cannot import.
_HANDED = {
    "runner.Outcome.error": Fault,
    "runner.Outcome.logs[]": LogEntry,
    "runner.testing.app": harness.App(SimpleNamespace(wait=None), None, None),
    "runner.testing.app.emitted[]": harness.Emitted,
    "runner.testing.app.http": fakes.FakeHttp(),
    "runner.testing.app.http.calls[]": fakes.HttpCall,
    "runner.testing.app.run()": LocalResult,
}


def python():
    for module in (runner, runner.sdk, runner.client):
        for name in module.__all__:
            yield from _members(f"{module.__name__}.{name}", getattr(module, name), module)
    for name, value in _HANDED.items():
        yield from _members(name, value)
    yield from (f"runner.client.HookrunnerError.{x}" for x in vars(HookrunnerError("")))


def command_line(app=None, words="hookrunner"):
    app = app or build()
    if app.default_command is not None:
        yield words
        for argument in app.assemble_argument_collection():
            yield f"{words} {argument.name}" + " (required)" * bool(argument.required)
    for name in app:
        if not name.startswith("-"):
            yield from command_line(app[name], f"{words} {name}")


def _shape(schema):
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if "anyOf" in schema:
        return " | ".join(map(_shape, schema["anyOf"]))
    if "enum" in schema:
        return " | ".join(map(str, schema["enum"]))
    return f"[{_shape(schema['items'])}]" if "items" in schema else schema.get("type", "any")


def http():
    schema = build_app(object(), None, None, None, asyncio.Event()).openapi()
    for path, methods in schema["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            for each in operation.get("parameters", ()):
                if each["in"] != "path":
                    yield f"{route} {each['in']} {each['name']}: {_shape(each['schema'])}"
            for content in operation.get("requestBody", {}).get("content", {}).values():
                yield f"{route} takes {_shape(content['schema'])}"
            for status, response in operation["responses"].items():
                if status.startswith("2"):
                    shapes = [_shape(x["schema"]) for x in response.get("content", {}).values()]
                    yield " ".join([route, "gives", status, *shapes])
    for name, model in schema["components"]["schemas"].items():
        for field, shape in model.get("properties", {}).items():
            required = " (required)" * (field in model.get("required", ()))
            yield f"{name}.{field}: {_shape(shape)}{required}"


def _keys(model, prefix):
    for name, field in model.model_fields.items():
        inner = _model_in(field.annotation)
        yield from _keys(inner, f"{prefix}{name}.") if inner else [prefix + name]


def files():
    yield from _keys(Manifest, "app.toml ")
    yield from _keys(Settings, "hookrunner.toml ")
    yield from _keys(RuleSet, "rules ")
    yield from _keys(Result, "hooks.results ")
    yield from _keys(Logs, "hooks.logs ")


def _descendants(kind):
    return [kind, *(x for child in kind.__subclasses__() for x in _descendants(child))]


def names():
    """Words that programs and dashboards branch on."""
    for error in (kind("") for kind in _descendants(HookrunnerError)):
        yield f"problem {error.problem()['type']}: {error.status}, exit code {error.exit_code}"
    for name, (kind, labels, _) in metrics._METRICS.items():
        yield " ".join(["metric", f"hookrunner_{name}", kind, *labels])
    yield from (f"status {status}" for status in get_args(Status))
    yield from (f"scheme {scheme}" for scheme in SCHEMES)
    yield from (f"iparam type {type}" for type in get_args(IparamType))


PARTS = {part.__name__: part for part in (python, command_line, http, files, names)}


def listed(part):
    return sorted({re.sub(r"\s+", " ", line) for line in PARTS[part]()})


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for part in PARTS:
        (FOLDER / f"{part}.txt").write_text("\n".join(listed(part)) + "\n", "utf-8")
