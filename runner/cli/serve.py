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
    url = service.connection["api_url"]
    log.info(
        "Hookrunner is ready%s. Its credentials are in %s.",
        f" at {url}" if url else "",
        service.settings.data / CONNECTION,
    )


def serve(**flags: Any) -> None:
    """Run the service. Each flag is also a HOOKRUNNER_* variable, and a key of hookrunner.toml."""
    settings = load_settings(**flags)
    from runner.service.run import Service, run_until_signalled

    run_until_signalled(Service(settings), announce)


def shown_default(name: str) -> str:
    """A setting's default as a user would write it, or "" if it has none to show."""
    field = Settings.model_fields[name]
    # Durations and sizes are plain numbers, so only their validators tell them apart.
    validators = [getattr(annotation, "func", None) for annotation in field.metadata]
    validator_names = {getattr(validator, "__name__", "") for validator in validators}
    if "parse_duration" in validator_names:
        return show_duration(field.default)
    if "parse_size" in validator_names:
        return show_size(field.default)
    if field.default_factory is not None or field.default in (None, [], {}):
        return ""
    if isinstance(field.default, bool):
        return str(field.default).lower()
    return str(field.default)


def _flag_type(annotation: Any) -> Any:
    """The type that a flag is parsed as. Most stay text, which Settings then validates."""
    if annotation is bool:
        return bool
    if get_origin(annotation) is list:
        return list[str]
    return str


def _flag(name: str) -> inspect.Parameter:
    field = Settings.model_fields[name]
    default = shown_default(name)
    flag_type = _flag_type(field.annotation)
    help_text = f"{field.description} Default: {default}." if default else field.description
    negative = f"--no-{name.replace('_', '-')}" if flag_type is bool else ()
    parameter = Parameter(help=help_text, negative=negative)
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[flag_type | None, parameter],
    )


# Cyclopts takes a command's flags from its signature, so `serve` is given one made from Settings.
_FLAGS = [_flag(name) for name in Settings.model_fields if name not in _NOT_FLAGS]
serve.__signature__ = inspect.Signature(_FLAGS)  # type: ignore[attr-defined]
serve.__annotations__ = {flag.name: flag.annotation for flag in _FLAGS}
