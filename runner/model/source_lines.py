"""Takes a developer's source lines out of what a tenant is shown."""

import re
from typing import Any

from runner.model.outcome import LogEntry
from runner.model.runs import Logs, Result

_PLACE = r'File "[^"\n]{1,300}", line \d+[^\n]{0,300}'
_LINES_UNDER_A_PLACE = re.compile(rf"({_PLACE})(?:\n(?:  \| )?    [^\n]*)+")
_ENDS_WITH_A_PLACE = re.compile(rf"{_PLACE}\s*\Z")
_ESCAPED = r"(?:\\[^n]|[^\\\n])"
_ESCAPED_LINES = re.compile(
    rf'(File \\?"[^"\n]{{1,300}}", line \d+{_ESCAPED}{{0,300}})(?:\\n    {_ESCAPED}*)+'
)
"""The same inside JSON or a repr, where a line ends in a backslash and an n."""


def _without_source(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_source(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_without_source(each) for each in value]
    if isinstance(value, str):
        return _ESCAPED_LINES.sub(r"\1", _LINES_UNDER_A_PLACE.sub(r"\1", value))
    return value


def result_without_source(result: Result) -> Result:
    error = result.error and result.error.model_copy(
        update={"message": _without_source(result.error.message), "traceback": None}
    )
    return result.model_copy(update={"error": error, "result": _without_source(result.result)})


def logs_without_source(logs: Logs) -> Logs:
    """A traceback may have been logged whole, or printed, which gives each line an entry."""
    entries: list[LogEntry] = []
    for entry in logs.entries:
        follows_a_place = entries and _ENDS_WITH_A_PLACE.search(entries[-1].message[-500:])
        if follows_a_place and entry.message.startswith("    "):
            continue
        fields = {name: value for name, value in entry.fields.items() if name != "traceback"}
        changes = _without_source({"message": entry.message, "fields": fields})
        entries.append(entry.model_copy(update=changes))
    return logs.model_copy(update={"entries": entries})
