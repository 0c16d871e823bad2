"""An installation's parameters: their declared types, and the check against them."""

import json
import math
from collections.abc import Callable, Mapping
from datetime import date
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from runner.errors import InvalidInput
from runner.guest.body import parse_json
from runner.model.base import Input, Lowered
from runner.model.documents import line_and_column, suggestion
from runner.model.patterns import MAX_MATCHED, MAX_PATTERN, check_pattern, fits_pattern

MAX_IPARAMS_BYTES = 256 << 10
_EXACT_FLOATS = 2**53
"""Below this, a float holds every integer exactly."""

IparamType = Literal[
    "text", "secret", "url", "integer", "number", "boolean", "date", "choice", "choices", "json"
]
_TEXTS = ("text", "secret", "url")
_UNITS = dict.fromkeys(_TEXTS, "character") | {"choices": "choice"}
"""For the types whose `min` and `max` are of a length: what they count."""


class Iparam(Input):
    """The declaration of one parameter that an installation supplies."""

    type: Annotated[IparamType, Lowered] = "text"
    label: str = ""
    description: str = ""
    required: bool = False
    default: Any = None
    options: list[str | int] = []
    min: Any = None
    max: Any = None
    """With `min`, the bounds of a number or a date, or of the length of a text or of choices."""
    pattern: Annotated[str, Field(max_length=MAX_PATTERN), AfterValidator(check_pattern)] | None = (
        None
    )
    multiline: bool = False
    section: str = Field("", max_length=100)
    readable: bool = True
    """If not, its value never enters the sandbox, and only the host uses it."""

    @field_validator("default", "min", "max")
    @classmethod
    def _date_as_text(cls, value: Any) -> Any:
        return value.isoformat() if isinstance(value, date) else value

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        needs_options = self.type in ("choice", "choices")
        if needs_options != bool(self.options):
            raise ValueError("`options` goes with the types choice and choices, which need it")
        if self.default is not None and self.type == "secret":
            raise ValueError("a secret cannot have a default, since the manifest is not secret")
        if not self.readable and self.type != "secret":
            raise ValueError('`readable = false` goes with type = "secret"')
        if self.multiline and self.type not in ("text", "secret"):
            raise ValueError("`multiline` goes with the types text and secret")
        if self.pattern is not None and self.type not in _TEXTS:
            raise ValueError("`pattern` goes with the types text, secret and url")
        self._check_bounds()
        if self.default is not None and (problem := self.problem(self.default)):
            raise ValueError(f"the default {problem}")
        return self

    def _check_bounds(self) -> None:
        bounds = [bound for bound in (self.min, self.max) if bound is not None]
        if not bounds:
            return
        if self.type in ("boolean", "choice", "json"):
            raise ValueError(f"`min` and `max` do not go with the type {self.type}")
        fits, wanted = _TYPES["integer" if self.type in _UNITS else self.type]
        if not all(fits(bound, self) for bound in bounds):
            raise ValueError(f"`min` and `max` must each be {wanted}")
        if bounds != sorted(bounds):
            raise ValueError("make `min` no more than `max`")

    def problem(self, value: Any) -> str | None:
        """Why the value does not fit this iparam, or None if it does."""
        fits, wanted = _TYPES[self.type]
        if not fits(value, self):
            return f"must be {wanted} {self.options}" if self.options else f"must be {wanted}"
        measure = len(value) if self.type in _UNITS else value
        if self.min is not None and measure < self.min:
            return self._bound("at least", self.min, "or later")
        if self.max is not None and measure > self.max:
            return self._bound("at most", self.max, "or earlier")
        if self.pattern is not None and len(value) > MAX_MATCHED:
            return f"must have at most {MAX_MATCHED:,} characters"
        if self.pattern is not None and not fits_pattern(value, self.pattern):
            return f"must match the pattern {self.pattern}"
        return None

    def _bound(self, side: str, bound: Any, side_of_a_date: str) -> str:
        if self.type == "date":
            return f"must be {bound} {side_of_a_date}"
        if self.type in _UNITS:
            return f"must have {side} {bound} {_UNITS[self.type]}{'' if bound == 1 else 's'}"
        return f"must be {side} {bound}"

    def from_text(self, text: str) -> Any:
        """A value as typed on a command line or in a form. What does not fit stays text."""
        if self.type in ("text", "secret"):
            return text
        text = text.strip()
        if self.type == "boolean":
            return _BOOLEANS.get(text.lower(), text)
        if self.type == "choice":
            return self._options_named([text])[0]
        if self.type == "choices" and not text.startswith("["):
            parts = [part.strip() for part in text.split(",")]
            return self._options_named([part for part in parts if part])
        return text if self.type in ("url", "date") else json_or_text(text)

    def _options_named(self, texts: list[str]) -> list[str | int]:
        """Each text's option: by exact spelling, else in any letter case, else the text itself."""
        options = {str(option).lower(): option for option in self.options}
        options |= {str(option): option for option in self.options}
        return [options.get(text, options.get(text.lower(), text)) for text in texts]


def json_or_text(text: str) -> Any:
    try:
        return parse_json(text)
    except (ValueError, RecursionError):
        return text


def is_url(value: Any) -> bool:
    try:
        url = urlsplit(value)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False


def _is_date(value: Any) -> bool:
    try:
        return date.fromisoformat(value).isoformat() == str(value)
    except (TypeError, ValueError):
        return False


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_option(value: Any, spec: Iparam) -> bool:
    return type(value) in (str, int) and value in spec.options


def _are_options(value: Any, spec: Iparam) -> bool:
    return isinstance(value, list) and all(_is_option(item, spec) for item in value)


_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "no", "off", "0"), False)
# For each type: the test of a value, and the words for what the type wants.
_TYPES: dict[str, tuple[Callable[[Any, Iparam], bool], str]] = {
    "text": (lambda value, _: isinstance(value, str), "text"),
    "secret": (lambda value, _: isinstance(value, str) and value != "", "text that is not empty"),
    "url": (lambda value, _: isinstance(value, str) and is_url(value), "an http or https URL"),
    "integer": (lambda value, _: type(value) is int, "an integer"),
    "number": (lambda value, _: _is_number(value), "a number"),
    "boolean": (lambda value, _: isinstance(value, bool), "true or false"),
    "date": (lambda value, _: _is_date(value), "a date such as 2026-01-31"),
    "choice": (_is_option, "one of"),
    "choices": (_are_options, "a list drawn from"),
    "json": (lambda value, _: True, "JSON"),
}


def from_texts(declared: Mapping[str, Iparam] | None, texts: Mapping[str, str]) -> dict[str, Any]:
    """Raises InvalidInput if a `json` iparam is given a text that is JSON with a slip in it."""
    specs = declared or {}
    values = {}
    for name, text in texts.items():
        if name not in specs:
            values[name] = json_or_text(text)
        elif specs[name].type == "json" and text.lstrip().startswith(("{", "[", '"')):
            values[name] = json_of(name, text)
        else:
            values[name] = specs[name].from_text(text)
    return values


def json_of(name: str, text: str) -> Any:
    """The value of a `json` iparam. An error says where its text stops being JSON."""
    try:
        value = parse_json(text)
        json.dumps(value, allow_nan=False)  # 1e400 is read as infinity, and would be stored as null
        return value
    except json.JSONDecodeError as error:
        line, column = line_and_column(error, text)
        reason = f"{error.msg}, at line {line}, column {column}"
    except (ValueError, RecursionError) as error:
        reason = str(error)
    fault = f"Not valid JSON: {reason}."
    raise InvalidInput(f"{name}: {fault}", fields={name: fault})


def tidied(
    declared: Mapping[str, Iparam] | None, given: Mapping[str, Any], stored: Mapping[str, Any]
) -> dict[str, Any]:
    """The `given` values, with each new one-line secret rid of what a file or a pipe adds."""
    values = dict(given)
    for name, spec in (declared or {}).items():
        value = given.get(name)
        if spec.type != "secret" or spec.multiline or value == stored.get(name):
            continue
        if isinstance(value, str):
            bare = value.removeprefix("\ufeff").strip("\r\n")
            values[name] = value if "\n" in bare else bare
    return values


def unknown_names(declared: Mapping[str, Iparam] | None, values: Mapping[str, Any]) -> list[str]:
    """A fault for each value whose name the app does not declare."""
    if declared is None:
        return []
    return [
        f"{name[:80]!r} is not an iparam of this app. {suggestion(name, list(declared))}"
        for name in values
        if name not in declared
    ]


def _is_whole_float(value: Any) -> bool:
    return type(value) is float and abs(value) < _EXACT_FLOATS and value.is_integer()


def resolve(
    declared: Mapping[str, Iparam] | None, values: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """The values with their defaults, and every fault. With `declared` None, any will do."""
    resolved, faults = _resolve(declared, values)
    return resolved, list(faults.values())


def _resolve(
    declared: Mapping[str, Iparam] | None, values: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, str]]:
    if declared is None:
        return dict(values), {}
    resolved = {}
    faults = {}
    for name, spec in declared.items():
        value: Any = values.get(name)
        if spec.type == "integer" and _is_whole_float(value):
            value = int(value)  # some writers spell 12 as 12.0
        if value is None:
            if spec.default is not None:
                resolved[name] = spec.default
            elif spec.required:
                faults[name] = f"{name} is required."
        elif problem := spec.problem(value):
            faults[name] = f"{name} {problem}."
        else:
            resolved[name] = value
    return resolved, faults


def checked(
    heading: str,
    declared: Mapping[str, Iparam] | None,
    values: Mapping[str, Any],
    given: Mapping[str, Any],
    stored: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """As `resolve`, but raises InvalidInput. Of the `values`, only those `given` must be known.

    An empty text that is `stored` already stays good. A new one does not do for a required iparam.
    """
    resolved, fields = _resolve(declared, values)
    for name, spec in (declared or {}).items():
        text = given.get(name)
        is_empty = isinstance(text, str) and not text.strip()
        is_newly_empty = is_empty and text != (stored or {}).get(name)
        if spec.type == "text" and spec.required and is_newly_empty:
            fields[name] = f"{name} is required, and cannot be empty."
    if faults := [*unknown_names(declared, given), *fields.values()]:
        raise InvalidInput.listing(heading, faults, fields=fields)
    return resolved


def unreadable_names(declared: Mapping[str, Iparam] | None) -> set[str]:
    return {name for name, spec in (declared or {}).items() if not spec.readable}


def secret_names(declared: Mapping[str, Iparam] | None) -> set[str]:
    return {name for name, spec in (declared or {}).items() if spec.type == "secret"}
