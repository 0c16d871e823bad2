"""Lists the public surface, one fact a line. `python -m tests.promises.surface` pins it anew."""

import asyncio
import dataclasses
import inspect
import re
from pathlib import Path

from pydantic import BaseModel

import runner
import runner.client
import runner.sdk
from runner.api.app import build_app
from runner.cli.main import build
from runner.local import harness
from runner.model.documents import _model_in
from runner.model.manifest import Manifest
from runner.model.policy import RuleSet
from runner.model.runs import Logs, Result
from runner.settings import Settings

FOLDER = Path(__file__).parent / "surface"


def _signature(function):
    parameters = [
        each.replace(
            annotation=each.empty, default=each.empty if each.default is each.empty else ...
        )
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(parameters)).replace("=Ellipsis", "=…")


def _members(name, value):
    kind = value if inspect.isclass(value) else type(value)
    if inspect.isfunction(value):
        yield name + _signature(value)
    elif issubclass(kind, BaseModel):
        yield from (f"{name}.{field}" for field in kind.model_fields)
    elif issubclass(kind, BaseException):
        yield f"{name} is {kind.__mro__[1].__name__}"
    else:
        built = kind is value and inspect.isfunction(kind.__init__) and name in _CONSTRUCTED
        yield name + (_signature(kind.__init__) if built else "")
        names = {each for each in dir(kind) if each not in dir(dict)} | set(
            getattr(kind, "__annotations__", ())
        )
        names |= {x for x in ("get",) if hasattr(kind, x) and not issubclass(kind, dict)}
        if dataclasses.is_dataclass(kind):
            names |= {field.name for field in dataclasses.fields(kind)}
        for member in sorted(
            each for each in names if each[0] != "_" and (name, each) not in _INTERNAL
        ):
            found = getattr(kind, member, None)
            yield f"{name}.{member}" + (_signature(found) if inspect.isfunction(found) else "")


_INTERNAL = {("runner.Outcome", "failure"), ("runner.testing.app.http", "send")}
_CONSTRUCTED = {
    "runner.Sandbox",
    "runner.client.Client",
    "runner.client.AsyncClient",
    "runner.client.Publisher",
}


def python():
    for module in (runner, runner.sdk, runner.client):
        for name in module.__all__:
            yield from _members(f"{module.__name__}.{name}", getattr(module, name))
    for name, kind in (("app", harness.App), ("app.http", harness.FakeHttp)):
        yield from _members(f"runner.testing.{name}", kind)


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


PARTS = {part.__name__: part for part in (python, command_line, http, files)}


def listed(part):
    return sorted({re.sub(r"\s+", " ", line) for line in PARTS[part]()})


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for part in PARTS:
        (FOLDER / f"{part}.txt").write_text("\n".join(listed(part)) + "\n", "utf-8")
