"""The service's own log: lines for a terminal, JSON for anything else."""

import logging
import sys
from typing import Any

from runner.model.text import dumps, printable
from runner.model.times import stamp
from runner.telemetry.context import current_correlation

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
_TIME_OF_DAY = slice(11, 23)
"""The HH:MM:SS.mmm of a timestamp."""


class Formatter(logging.Formatter):
    """Writes a record with its extra fields and the correlation ID, as JSON or as text."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, Any] = {
            name: value if isinstance(value, int) else str(value)
            for name, value in vars(record).items()
            if name not in _STANDARD_FIELDS
        }
        if correlation_id := current_correlation.get():
            fields.setdefault("correlation_id", correlation_id)
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        time = stamp(record.created)
        level = record.levelname.lower()
        message = record.getMessage()
        if self._as_json:
            line = {"time": time, "level": level, "logger": record.name, "message": message}
            return dumps(line | fields).decode()
        traceback = fields.pop("traceback", "")
        details = "".join(f" {name}={value}" for name, value in fields.items())
        text = f"{time[_TIME_OF_DAY]} {level:<7} {message}{details}".replace("\n", "\\n")
        return printable(f"{text}\n{traceback}".rstrip())


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(as_json=not sys.stderr.isatty()))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("runner").setLevel(level.upper())
    logging.captureWarnings(True)
