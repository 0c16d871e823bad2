"""Prints for people or, with --json, for programs. No user's text is ever read as markup."""

import sys
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from runner.errors import HookrunnerError
from runner.model.base import Page
from runner.model.outcome import LogEntry
from runner.model.runs import Result
from runner.model.text import dumps, printable
from runner.model.times import stamp
from runner.model.waits import SUSPENDED

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

T = TypeVar("T")
Piece = str | tuple[str, str]
"""Text, or text and its style."""

_STYLES = {
    "completed": "green",
    "failed": "red",
    "error": "red",
    "critical": "red",
    "retrying": "yellow",
    **dict.fromkeys(SUSPENDED, "yellow"),
    "warning": "yellow",
    "terminated": "yellow",
    "pending": "yellow",
    "debug": "dim",
}
# JSON leaves DEL, the C1 controls and Unicode's line separators as they are, and a terminal may
# obey them.
_JSON_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029)}
_UNWRAPPED_WIDTH = 10_000
_MAX_VALUE_LENGTH = 200
_COLUMN_GAP = 2
_LEVEL_WIDTH = 7


@cache
def console(errors: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if errors else sys.stdout
    return Console(
        stderr=errors,
        markup=False,
        emoji=False,
        highlight=False,
        width=None if stream.isatty() else _UNWRAPPED_WIDTH,
    )


def styled(word: str) -> Piece:
    return word, _STYLES.get(word, "")


def _text_and_style(piece: Piece) -> tuple[str, str]:
    if isinstance(piece, str):
        return printable(piece), ""
    text, style = piece
    return printable(text), style


def say(*pieces: Piece, errors: bool = False) -> None:
    """Print one line, to standard error if `errors`. Only a terminal gets the styles."""
    parts = [_text_and_style(piece) for piece in pieces]
    stream = sys.stderr if errors else sys.stdout
    if stream.isatty():
        from rich.text import Text

        console(errors).print(Text.assemble(*parts), soft_wrap=True)
    else:
        line = "".join(text for text, _ in parts)
        stream.buffer.write(line.encode() + b"\n")
        stream.buffer.flush()


def show_json(value: object, indent: int | None = 2) -> None:
    text = dumps(value, indent=indent).decode()
    sys.stdout.buffer.write(text.translate(_JSON_ESCAPES).encode() + b"\n")
    sys.stdout.buffer.flush()


def report(value: object, as_json: bool, *pieces: Piece) -> None:
    """Print `value` for --json, and `pieces` otherwise."""
    if as_json:
        show_json(value)
    else:
        say(*pieces)


def warn(text: str) -> None:
    say(("warning: ", "yellow"), text, errors=True)


def show_error(error: HookrunnerError, as_json: bool) -> None:
    say(("error: ", "bold red"), error.message, errors=True)
    if as_json:
        show_json(error.problem())


def brief(value: object, max_length: int = 80) -> str:
    """Any value as one line of text, cut to `max_length`. A time is given to the second."""
    if isinstance(value, datetime):
        to_the_second = stamp(value.timestamp()).partition(".")[0]
        return to_the_second.replace("T", " ")
    if value is None:
        return ""
    text = value if isinstance(value, str) else dumps(value).decode()
    if len(text) > max_length:
        text = text[: max_length - 1] + "…"
    return text.replace("\n", " ")


def outcome_of(run: Result) -> object:
    """What a table shows of how a run ended: its error, its wait, or else its result."""
    if run.waiting_for is not None:
        return f"waits for {run.waiting_for}"
    return str(run.error) if run.error else run.result


def show_table(
    page: Page[T], as_json: bool, empty: str, columns: dict[str, Callable[[T], object]]
) -> None:
    """Print a page as a table, or the text `empty` if it has no items.

    `columns` maps each heading to a function that gives an item's cell. IDs are never cut or
    folded, so that they can be copied.
    """
    if as_json:
        show_json(page)
        return
    if not page.items:
        say(empty)
        return
    rows = [list(columns)]
    for item in page.items:
        values = [value_of(item) for value_of in columns.values()]
        rows.append([printable(brief(value, _MAX_VALUE_LENGTH)) for value in values])
    headings, *body = _align(rows)
    say(*((heading, "bold") for heading in headings))
    for row in body:
        say(*((cell, _STYLES.get(cell.strip(), "")) for cell in row))
    if page.next:
        say(("There are more. Raise --limit to see them.", "dim"), errors=True)


def _align(rows: list[list[str]]) -> list[list[str]]:
    """Pad the cells of every column but the last to one width on the screen."""
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) + _COLUMN_GAP for column in zip(*rows, strict=True)]
    aligned = []
    for *cells, last_cell in rows:
        padded = [
            cell + " " * (width - cell_len(cell))
            for cell, width in zip(cells, widths, strict=False)
        ]
        aligned.append([*padded, last_cell])
    return aligned


def entry_pieces(entry: LogEntry, indent: str = "") -> list[Piece]:
    """A log entry as pieces for `say`. Its further lines start under its message."""
    fields = dict(entry.fields)
    traceback = str(fields.pop("traceback", "")).rstrip()
    if "call" in fields:
        # The message describes the call already, so only its duration is added.
        duration_ms = fields.get("duration_ms")
        fields = {"ms": duration_ms} if duration_ms else {}
    details = "".join(
        f" {name}={brief(value, _MAX_VALUE_LENGTH)}" for name, value in fields.items()
    )
    line_break = "\n" + indent + " " * (_LEVEL_WIDTH + 1)
    level: Piece = (f"{entry.level:<{_LEVEL_WIDTH}} ", _STYLES.get(entry.level, "dim"))
    return [
        level,
        entry.message.replace("\n", line_break),
        (details, "dim"),
        f"\n{traceback}".replace("\n", line_break) if traceback else "",
    ]


def show_ending(result: Result, indent: str = "", errors: bool = False) -> None:
    """Print an attempt's result, or its error with the traceback of the author's own code."""
    if result.error is not None:
        traceback_lines = (result.error.traceback or "").splitlines()
        # The error's own text takes the place of the traceback's last line.
        text = "\n".join([*traceback_lines[:-1], str(result.error)])
        say(indent, (text.replace("\n", f"\n{indent}"), "red"), errors=errors)
    elif result.waiting_for is not None:
        say(indent, (f"waits for {result.waiting_for}", "dim"), errors=errors)
    elif result.success:
        json_indent = None if indent else 2
        say(indent, dumps(result.result, indent=json_indent).decode())


def show_entries(
    entries: Iterable[LogEntry], dropped: int, indent: str = "", errors: bool = False
) -> None:
    for entry in entries:
        say(indent, *entry_pieces(entry, indent), errors=errors)
    show_dropped(dropped, indent, errors)


def show_dropped(dropped: int, indent: str = "", errors: bool = False) -> None:
    if dropped:
        say(
            indent,
            (f"{dropped:,} more entries were dropped, past the log limits.", "yellow"),
            errors=errors,
        )


def progress() -> "Progress":
    from rich.progress import (
        BarColumn,
        MofNCompleteColumn,
        Progress,
        TextColumn,
        TimeRemainingColumn,
    )

    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    return Progress(*columns, console=console(errors=True))
