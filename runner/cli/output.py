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

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

T = TypeVar("T")
Piece = str | tuple[str, str]
"""Text, or text and its style."""

_STYLES = {"completed": "green", "failed": "red", "error": "red", "critical": "red", "debug": "dim"}
_STYLES |= dict.fromkeys(
    ("retrying", "awaiting_approval", "warning", "terminated", "pending"), "yellow"
)


@cache
def console(errors: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if errors else sys.stdout
    return Console(
        stderr=errors,
        markup=False,
        emoji=False,
        highlight=False,
        width=None if stream.isatty() else 10_000,
    )


def styled(word: str) -> Piece:
    return word, _STYLES.get(word, "")


def say(*pieces: Piece, errors: bool = False) -> None:
    parts = [(printable(x), "") if isinstance(x, str) else (printable(x[0]), x[1]) for x in pieces]
    stream = sys.stderr if errors else sys.stdout
    if stream.isatty():
        from rich.text import Text

        console(errors).print(Text.assemble(*parts), soft_wrap=True)
    else:
        stream.buffer.write("".join(text for text, _ in parts).encode() + b"\n")
        stream.buffer.flush()


def show_json(value: object, indent: int | None = 2) -> None:
    text = dumps(value, indent=indent).decode()
    # JSON leaves C1 controls as they are, and a terminal may obey them.
    escaped = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029)}
    sys.stdout.buffer.write(text.translate(escaped).encode() + b"\n")
    sys.stdout.buffer.flush()


def report(value: object, as_json: bool, *pieces: Piece) -> None:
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


def brief(value: object, most: int = 80) -> str:
    if isinstance(value, datetime):
        return stamp(value.timestamp())[:19].replace("T", " ")
    text = "" if value is None else value if isinstance(value, str) else dumps(value).decode()
    return (text if len(text) <= most else text[: most - 1] + "…").replace("\n", " ")


def show_table(
    page: Page[T], as_json: bool, empty: str, columns: dict[str, Callable[[T], object]]
) -> None:
    """IDs are never cut or folded, so that they can be copied."""
    if as_json:
        return show_json(page)
    if not page.items:
        return say(empty)
    from rich.cells import cell_len

    rows = [[printable(brief(cell(item), 200)) for cell in columns.values()] for item in page.items]
    widths = [max(map(cell_len, column)) for column in zip(columns, *rows, strict=True)]
    for row, heading in ((list(columns), "bold"), *((row, "") for row in rows)):
        padded = [
            x + " " * (width + 2 - cell_len(x)) for x, width in zip(row[:-1], widths, strict=False)
        ]
        say(*((x, heading or _STYLES.get(x.strip(), "")) for x in (*padded, row[-1])))
    if page.next:
        say(("There are more. Raise --limit to see them.", "dim"), errors=True)
    return None


def entry_pieces(entry: LogEntry, indent: str = "") -> list[Piece]:
    fields = dict(entry.fields)
    traceback = str(fields.pop("traceback", "")).rstrip()
    if "call" in fields:
        fields = {"ms": fields.get("duration_ms")} if fields.get("duration_ms") else {}
    details = "".join(f" {name}={brief(value, 200)}" for name, value in fields.items())
    below = "\n" + indent + " " * 8
    level: Piece = (f"{entry.level:<7} ", _STYLES.get(entry.level, "dim"))
    return [
        level,
        entry.message.replace("\n", below),
        (details, "dim"),
        f"\n{traceback}".replace("\n", below) if traceback else "",
    ]


def show_ending(result: Result, indent: str = "", errors: bool = False) -> None:
    """Its result, or its error with the author's own lines."""
    if result.error is not None:
        lines = [*(result.error.traceback or "").splitlines()[:-1], str(result.error)]
        text = "\n".join(lines).replace("\n", f"\n{indent}")
        say(indent, (text, "red"), errors=errors)
    elif result.success:
        say(indent, dumps(result.result, indent=None if indent else 2).decode())


def show_entries(
    entries: Iterable[LogEntry], dropped: int, indent: str = "", errors: bool = False
) -> None:
    for entry in entries:
        say(indent, *entry_pieces(entry, indent), errors=errors)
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
