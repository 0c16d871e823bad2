"""Reads the TOML and JSON that people write, and names every fault with its line."""

import difflib
import json
import re
import tomllib
import typing
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from runner.errors import InvalidInput
from runner.guest.body import decode, parse_json
from runner.model.names import NAME, SECRET_NAME, TENANT

M = TypeVar("M", bound=BaseModel)
Place = Sequence[str | int]

MAX_DOCUMENT = 1 << 20
_LOOKALIKES = {
    "\u00a0\u202f": "a no-break space",
    "\u200b\ufeff": "an invisible character",
    "\u2018\u2019\u201c\u201d": "a curly quote",
}
_PATTERN_ADVICE = {
    f"^{NAME}$": "use 1 to 63 lower-case letters, digits, '_' and '-'",
    f"^{SECRET_NAME}$": "use 1 to 64 letters, digits, '_' and '-', starting with a letter",
    f"^{TENANT}$": "use 1 to 128 letters, digits, '_' and '-'",
}


def read_text(data: bytes, file: str) -> str:
    """Decodes UTF-8, or UTF-16 with a byte order mark, and makes every line ending a newline."""
    try:
        text = decode(data)
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InvalidInput(f"{file}, line {line}: this is not UTF-8. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(data: bytes, file: str) -> Any:
    text = read_text(data, file)
    try:
        return parse_json(text)
    except json.JSONDecodeError as error:
        line, _ = line_and_column(error, text)
        raise _not_valid("JSON", error.msg, text, file, line) from None
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{file}: this is not valid JSON: {error}.") from None


def line_and_column(error: json.JSONDecodeError, text: str) -> tuple[int, int]:
    """Where `parse_json` failed in `text`. Its own count leaves out leading white space."""
    start = len(text) - len(text.lstrip(" \t\r\n"))
    place = json.JSONDecodeError(error.msg, text, start + error.pos)
    return place.lineno, place.colno


def _not_valid(kind: str, reason: str, text: str, file: str, line: int) -> InvalidInput:
    """A syntax error, with a hint if its line has a character that only looks right.

    A word processor or a web page may put such a character in, and it is hard to see.
    """
    written = "".join(text.split("\n")[line - 1 : line])
    lookalikes = [name for marks, name in _LOOKALIKES.items() if set(marks) & set(written)]
    hint = f" The line has {lookalikes[0]}: type it again." if lookalikes else ""
    return InvalidInput(f"{file}, line {line}: this is not valid {kind}: {reason}.{hint}")


def parse_toml(text: str, file: str) -> dict[str, Any]:
    if len(text) > MAX_DOCUMENT:
        raise InvalidInput(f"{file} is over the limit of 1MiB.")
    try:
        return tomllib.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        reason, line = _reason_and_line(str(error), text)
        raise _not_valid("TOML", reason, text, file, line) from None


def _reason_and_line(message: str, text: str) -> tuple[str, int]:
    """Splits an error of `tomllib`, which gives the line only as part of its message."""
    found = re.fullmatch(r"(.*) \(at (?:line (\d+).*|end of document)\)", message, re.S)
    if found is None:
        return message, 1
    reason, line = found.groups()
    last_line = text.rstrip().count("\n") + 1
    return reason, int(line) if line else last_line


def read_toml(model: type[M], text: str, file: str) -> M:
    try:
        return model.model_validate(parse_toml(text, file))
    except ValidationError as error:
        faults = [
            f"{file}, line {line_of(text, each['loc'])}: {explain(each, model)}"
            for each in error.errors()
        ]
        raise InvalidInput.listing(f"{file} cannot be used:", faults) from None


def validated(model: type[M], value: object, what: str) -> M:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        faults = [explain(each, model) for each in error.errors()]
        raise InvalidInput.listing(f"{what} cannot be used:", faults) from None


def suggestion(word: str, known: Sequence[str]) -> str:
    near = difflib.get_close_matches(word[:100].lower(), known, n=1, cutoff=0.5)
    if near:
        return f"Did you mean {near[0]!r}?"
    return f"Known: {', '.join(known[:30])}." if known else "There are none."


def explain(error: Mapping[str, Any], model: type[BaseModel] | None = None) -> str:
    """One of pydantic's errors in plain words. The value is left out: it may be a secret."""
    place = error["loc"]
    parts = [f"[{part}]" if isinstance(part, int) else f".{part}" for part in place]
    name = "".join(parts).lstrip(".")[:200]
    if error["type"] == "extra_forbidden":
        advice = suggestion(str(place[-1]), _keys_at(model, place[:-1])) if model else ""
        return f"unknown key {name!r}. {advice}".strip()
    if error["type"] == "missing":
        return f"{name} is required."
    pattern = error.get("ctx", {}).get("pattern")
    message = _PATTERN_ADVICE.get(pattern, error["msg"]).removeprefix("Value error, ")
    return f"{name}: {message}." if name else f"{message}."


def _model_in(annotation: Any) -> type[BaseModel] | None:
    """The first model that a type annotation mentions, as `list[Rule]` mentions `Rule`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    for argument in typing.get_args(annotation):
        if model := _model_in(argument):
            return model
    return None


def _keys_at(model: type[BaseModel], place: Place) -> list[str]:
    for part in place:
        if isinstance(part, str) and part in model.model_fields:
            model = _model_in(model.model_fields[part].annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def line_of(text: str, place: Place) -> int:
    """The line of the key or table that shares the longest path with `place`."""
    most_shared = 0
    best_line = 1
    table: list[str | int] = []
    last_index: dict[str, int] = {}  # of each array of tables
    for number, line in enumerate(text.split("\n"), 1):
        if header := re.match(r"\s*(\[\[?)([\w.\"' -]+)\]", line):
            brackets, name = header.groups()
            table = list(_dotted(name))
            if brackets == "[[":
                last_index[name] = last_index.get(name, -1) + 1
                table.append(last_index[name])
            elif len(table) > 1 and table[0] in last_index:  # a table within the latest of those
                table.insert(1, last_index[str(table[0])])
            path = table
        elif key := re.match(r"([\w.\"' \t-]+)=", line):
            path = [*table, *_dotted(key[1])]
        else:
            continue
        shared = min(len(path), len(place))
        if shared > most_shared and path[:shared] == list(place[:shared]):
            most_shared = shared
            best_line = number
    return best_line


def _dotted(text: str) -> list[str]:
    return [part.strip(" \t\"'") for part in text.split(".")]
