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
    pieces: list[Piece]
    size: int

    @property
    def cut(self) -> bool:
        return self.size > PREVIEW_BYTES


def preview(body: bytes) -> Preview:
    """The start of a body. JSON is laid out from its text, so every digit stays as it was sent."""
    text = body[:PREVIEW_BYTES].decode("utf-8", "backslashreplace")
    is_json = text.lstrip().startswith(("{", "[")) and (len(body) > PREVIEW_BYTES or _parses(body))
    return Preview(list(_laid_out(text)) if is_json else [("", text)], len(body))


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
            yield from (("key", found["string"]), ("", ": "))
        elif found["string"]:
            yield "string", found["string"]
        elif mark := found["mark"]:
            depth += (mark in "{[") - (mark in "}]")
            new_line = "\n" + "  " * min(depth, _MAX_INDENT)
            yield "", new_line + mark if mark in "}]" else mark + new_line
        else:
            yield "" if found["empty"] else "literal", found[0]


def code_lines(source: str) -> list[list[Piece]]:
    pieces, end = list[Piece](), 0
    for found in _CODE.finditer(source[:_MAX_COLOURED]):
        pieces += [("", source[end : found.start()]), (found.lastgroup or "", found[0])]
        end = found.end()
    lines: list[list[Piece]] = [[]]
    for kind, text in [*pieces, ("", source[end:].removesuffix("\n"))]:
        first, *rest = text.split("\n")
        lines[-1].append((kind, first))
        lines += [[(kind, line)] for line in rest]
    return lines


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    code: str


def failing_frame(traceback: str | None) -> Frame | None:
    """The innermost frame of the app's own files, whose paths are relative."""
    own = [x for x in _FRAME.findall(traceback or "") if not x[0].startswith(("/", "<"))]
    return Frame(own[-1][0], int(own[-1][1]), own[-1][2].strip()) if own else None


FILTERS: dict[str, Callable[..., Any]] = {
    "as_json": lambda value: preview(dumps(value)),
    "code_lines": code_lines,
    "failing_frame": failing_frame,
}
