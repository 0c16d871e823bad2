"""Splits JSON, code and tracebacks into pieces for a template to colour. It writes no markup."""

import keyword
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from runner.model.text import dumps, loads

PREVIEW_BYTES = 32 << 10
Piece = tuple[str, str]
"""A kind, which may be empty, and its text."""

_MAX_INDENT = 24
_MAX_COLOURED = 100_000
_JSON = re.compile(
    r'(?P<string>"(?:[^"\\]|\\.?)*+"?)(?P<key>\s*:)?|(?P<empty>\{\s*\}|\[\s*\])'
    r'|(?P<mark>[{}\[\],])|[^\s{}\[\],"]+',
    re.S,
)
_CODE = re.compile(
    r"(?P<comment>#[^\n]*)"
    r"|(?P<string>(?P<long>\"{3}|'{3})[\s\S]*?(?:(?P=long)|\Z)"
    r"|\"(?:[^\"\\\n]|\\.)*+\"?|'(?:[^'\\\n]|\\.)*+'?)"
    rf"|(?P<key>\b(?:{'|'.join(keyword.kwlist)})\b)|(?P<literal>\b\d[\d_.]*)"
)
_FRAME = re.compile(r'^ *File "([^"\n]{1,255})", line ([0-9]{1,9}).*(?:\n {4}(.*))?', re.M)


@dataclass(frozen=True)
class Preview:
    """The start of a body in pieces, and the size of the whole."""

    pieces: list[Piece]
    size: int

    @property
    def cut(self) -> bool:
        return self.size > PREVIEW_BYTES


def preview(body: bytes) -> Preview:
    """The start of a body. JSON is laid out from its text, so every digit stays as it was sent."""
    text = body[:PREVIEW_BYTES].decode("utf-8", "backslashreplace")
    looks_like_json = text.lstrip().startswith(("{", "["))
    is_cut = len(body) > PREVIEW_BYTES
    # A large body is not parsed just to preview it, so its first character decides.
    if looks_like_json and (is_cut or _parses(body)):
        return Preview(list(_laid_out(text)), len(body))
    return Preview([("", text)], len(body))


def _parses(body: bytes) -> bool:
    try:
        loads(body)
    except ValueError:
        return False
    return True


def _laid_out(text: str) -> Iterator[Piece]:
    depth = 0
    for found in _JSON.finditer(text):
        if found["key"]:
            yield "key", found["string"]
            yield "", ": "
        elif found["string"]:
            yield "string", found["string"]
        elif found["mark"] in ("{", "["):
            depth += 1
            yield "", found["mark"] + _new_line(depth)
        elif found["mark"] in ("}", "]"):
            depth -= 1
            yield "", _new_line(depth) + found["mark"]
        elif found["mark"] == ",":
            yield "", "," + _new_line(depth)
        elif found["empty"]:
            yield "", found["empty"]
        else:
            yield "literal", found[0]


def _new_line(depth: int) -> str:
    return "\n" + "  " * min(depth, _MAX_INDENT)


def _code_pieces(source: str) -> Iterator[Piece]:
    end = 0
    for found in _CODE.finditer(source[:_MAX_COLOURED]):
        yield "", source[end : found.start()]
        yield found.lastgroup or "", found[0]
        end = found.end()
    yield "", source[end:].removesuffix("\n")


def code_lines(source: str) -> list[list[Piece]]:
    """The pieces of Python source, line by line."""
    lines: list[list[Piece]] = [[]]
    for kind, text in _code_pieces(source):
        first, *rest = text.split("\n")
        lines[-1].append((kind, first))
        lines += [[(kind, line)] for line in rest]
    return lines


@dataclass(frozen=True)
class Frame:
    """One frame of a traceback."""

    file: str
    line: int
    code: str


def failing_frame(traceback: str | None) -> Frame | None:
    """The innermost frame of the app's own files, whose paths are relative."""
    for file, line, code in reversed(_FRAME.findall(traceback or "")):
        if not file.startswith(("/", "<")):
            return Frame(file, int(line), code.strip())
    return None


FILTERS: dict[str, Callable[..., Any]] = {
    "as_json": lambda value: preview(dumps(value)),
    "code_lines": code_lines,
    "failing_frame": failing_frame,
}
