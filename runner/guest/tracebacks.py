"""Tracebacks that show the lines of the app and of its packages, and nothing of the host."""

from __future__ import annotations

from runner.guest import current

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType

MAX_MESSAGE = 32 << 10
CUT = "… [cut]"
"""Marks where a text was cut, so that the host can mask a secret that was cut in two."""
_OUR_FOLDER = __file__.removesuffix("guest/tracebacks.py")
_FRAMES_AT_EACH_END = 15
_MAX_LINE = 500
_MAX_DEPTH = 3
_MAX_WRAPPINGS = 12
_MAX_NOTES = 10
_MAX_GROUP_MEMBERS = 3
_HEADING = "Traceback (most recent call last):\n"
_CAUSE = "\nThe above exception was the direct cause of the following exception:\n\n"
_CONTEXT = "\nDuring handling of the above exception, another exception occurred:\n\n"


def cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + CUT


def text_of(error: BaseException) -> str:
    try:
        return cut(str(error), MAX_MESSAGE)
    except Exception:
        return "<str() failed>"


def summary(error: BaseException) -> str:
    text = text_of(error)
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _places(error: BaseException) -> Iterator[tuple[str, int, str]]:
    step = error.__traceback__
    while step is not None:
        code = step.tb_frame.f_code
        yield code.co_filename, step.tb_lineno or 0, code.co_name
        step = step.tb_next


def wrapped_in(error: BaseException) -> Iterator[BaseException]:
    """The error, and those that libraries have wrapped in it, from the outside in.

    One that the app's own code had caught counts only if the app named it as the cause.
    """
    for _ in range(_MAX_WRAPPINGS):
        yield error
        inner = error.__cause__ or error.__context__
        if isinstance(error, BaseExceptionGroup):
            inner = error.exceptions[0]
        if inner is None:
            return
        was_caught = any(file in current.sources for file, _, _ in _places(inner))
        if was_caught and inner is not error.__cause__:
            return
        error = inner


def _is_shown(file: str) -> bool:
    is_in_a_package = file.startswith(current.package_folders) and not file.startswith(_OUR_FOLDER)
    return file in current.sources or is_in_a_package


def line_in_app(frame: FrameType | None) -> str | None:
    """The app's own file and line that led to `frame`, if any did."""
    while frame is not None and frame.f_code.co_filename not in current.sources:
        frame = frame.f_back
    return None if frame is None else f"{frame.f_code.co_filename}, line {frame.f_lineno}"


def of_stack(stack: list[FrameType]) -> str:
    """A traceback of running frames, outermost first, with no last line. Empty if none is shown."""
    places = ((each.f_code.co_filename, each.f_lineno or 0, each.f_code.co_name) for each in stack)
    frames = _frames(places)
    return "".join([_HEADING, *frames]) if frames else ""


def _frames(every_place: Iterator[tuple[str, int, str]]) -> list[str]:
    places = [place for place in every_place if _is_shown(place[0])]
    if len(places) <= 2 * _FRAMES_AT_EACH_END:
        return [_frame(*place) for place in places]
    return [
        *(_frame(*place) for place in places[:_FRAMES_AT_EACH_END]),
        f"  [{len(places) - 2 * _FRAMES_AT_EACH_END} more frames]\n",
        *(_frame(*place) for place in places[-_FRAMES_AT_EACH_END:]),
    ]


def _source_of(file: str) -> str:
    if file in current.sources:
        return current.sources[file]
    try:
        with open(file, errors="replace") as source:
            return source.read()
    except (OSError, MemoryError):
        return ""


def _frame(file: str, line: int, function: str) -> str:
    lines = _source_of(file).split("\n")
    found = lines[line - 1 : line]  # empty if the file has no such line
    text = "".join(found).strip()[:_MAX_LINE]
    for folder in current.package_folders:
        file = file.removeprefix(folder)
    return f'  File "{file}", line {line}, in {function}\n    {text}\n'


def render(error: BaseException, depth: int = 0) -> str:
    """The traceback as text. `depth` counts the causes that were followed to reach `error`."""
    may_go_deeper = depth < _MAX_DEPTH
    before = ""
    if may_go_deeper and error.__cause__ is not None:
        before = render(error.__cause__, depth + 1) + _CAUSE
    elif may_go_deeper and error.__context__ is not None and not error.__suppress_context__:
        before = render(error.__context__, depth + 1) + _CONTEXT
    frames = _frames(_places(error))
    if depth and not frames:
        return before + summary(error) + "\n"
    lines = [before, _HEADING, *frames, summary(error), "\n"]
    notes = vars(error).get("__notes__")  # not getattr: an exception may answer to any name
    if isinstance(notes, list):
        lines += [f"{note}\n" for note in notes[:_MAX_NOTES]]
    if isinstance(error, BaseExceptionGroup) and may_go_deeper:
        for member in error.exceptions[:_MAX_GROUP_MEMBERS]:
            lines += [f"  | {line}\n" for line in render(member, _MAX_DEPTH).splitlines()]
    return "".join(lines)
