"""`serve`. Every setting is also one of its flags."""

import inspect
import logging
from typing import Annotated, Any, get_origin

from cyclopts import Parameter

from runner.model.units import show_duration, show_size
from runner.settings import CONNECTION, Settings, load_settings

log = logging.getLogger(__name__)

_NOT_FLAGS = {"url", "token", "workspaces", "templates", "sandbox_ceiling"}


def announce(service: Any) -> None:
    where = service.connection["api_url"]
    log.info(
        "Hookrunner is ready%s. Its credentials are in %s.",
        f" at {where}" if where else "",
        service.settings.data / CONNECTION,
    )


def serve(**flags: Any) -> None:
    """Run the service. Each flag is also a HOOKRUNNER_* variable, and a key of hookrunner.toml."""
    settings = load_settings(**flags)
    from runner.service.run import Service, run_until_signalled

    run_until_signalled(Service(settings), announce)


def shown_default(name: str) -> str:
    field = Settings.model_fields[name]
    readers = {getattr(each, "func", None) for each in field.metadata}
    names = {getattr(reader, "__name__", "") for reader in readers}
    if "parse_duration" in names:
        return show_duration(field.default)
    if "parse_size" in names:
        return show_size(field.default)
    if field.default_factory is not None or field.default in (None, [], {}):
        return ""
    return str(field.default).lower() if isinstance(field.default, bool) else str(field.default)


def _flag(name: str) -> inspect.Parameter:
    field, default = Settings.model_fields[name], shown_default(name)
    kind: Any = (
        bool
        if field.annotation is bool
        else list[str]
        if get_origin(field.annotation) is list
        else str
    )
    text = f"{field.description} Default: {default}." if default else field.description
    about = Parameter(help=text, negative=f"--no-{name.replace('_', '-')}" if kind is bool else ())
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, about]
    )


_FLAGS = [_flag(name) for name in Settings.model_fields if name not in _NOT_FLAGS]
serve.__signature__ = inspect.Signature(_FLAGS)  # type: ignore[attr-defined]
serve.__annotations__ = {flag.name: flag.annotation for flag in _FLAGS}
