"""Tracebacks that show the author's own lines and nothing of the host."""

from __future__ import annotations

from runner.guest import current

MAX_MESSAGE = 32 << 10
CUT = "… [cut]"
"""Marks where a text was cut, so that the host can mask a secret that was cut in two."""
_FRAMES_AT_EACH_END = 15
_MAX_LINE = 500
_MAX_DEPTH = 3
_MAX_NOTES = 10
_MAX_GROUP_MEMBERS = 3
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


def _frames(error: BaseException) -> list[str]:
    places = []
    step = error.__traceback__
    while step is not None:
        code = step.tb_frame.f_code
        if code.co_filename in current.sources:
            places.append((code.co_filename, step.tb_lineno or 0, code.co_name))
        step = step.tb_next
    if len(places) <= 2 * _FRAMES_AT_EACH_END:
        return [_frame(*place) for place in places]
    return [
        *(_frame(*place) for place in places[:_FRAMES_AT_EACH_END]),
        f"  [{len(places) - 2 * _FRAMES_AT_EACH_END} more frames]\n",
        *(_frame(*place) for place in places[-_FRAMES_AT_EACH_END:]),
    ]


def _frame(file: str, line: int, function: str) -> str:
    lines = current.sources[file].split("\n")
    found = lines[line - 1 : line]  # empty if the file has no such line
    text = "".join(found).strip()[:_MAX_LINE]
    return f'  File "{file}", line {line}, in {function}\n    {text}\n'


def render(error: BaseException, depth: int = 0) -> str:
    """The traceback as text. `depth` counts the causes that were followed to reach `error`."""
    may_go_deeper = depth < _MAX_DEPTH
    before = ""
    if may_go_deeper and error.__cause__ is not None:
        before = render(error.__cause__, depth + 1) + _CAUSE
    elif may_go_deeper and error.__context__ is not None and not error.__suppress_context__:
        before = render(error.__context__, depth + 1) + _CONTEXT
    frames = _frames(error)
    if depth and not frames:
        return before + summary(error) + "\n"
    lines = [before, "Traceback (most recent call last):\n", *frames, summary(error), "\n"]
    notes = vars(error).get("__notes__")  # not getattr: an exception may answer to any name
    if isinstance(notes, list):
        lines += [f"{note}\n" for note in notes[:_MAX_NOTES]]
    if isinstance(error, BaseExceptionGroup) and may_go_deeper:
        for member in error.exceptions[:_MAX_GROUP_MEMBERS]:
            lines += [f"  | {line}\n" for line in render(member, _MAX_DEPTH).splitlines()]
    return "".join(lines)
