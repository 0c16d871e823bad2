"""Sends `print` and `logging` to the host as they happen, so that a killed run keeps them."""

from __future__ import annotations

import io
import sys

from runner.guest import channel, tracebacks
from runner.guest.plain import FIELD, plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from runner.guest.messages import Frame

MAX_TEXT = 128 << 10
_MAX_FIELDS_BYTES = MAX_TEXT // 2
_NOTICE_BYTES = 64  # roughly, of the notice that replaces fields over their limit

entries_left = channel.MAX_LOG_ENTRIES
bytes_left = channel.MAX_LOG_BYTES
dropped = 0


def _send(frame: Frame, size: int, ends_entry: bool) -> None:
    """Send output until the limits are reached, and after that only count it.

    The host enforces the limits itself. Stopping here too spares it the flood.
    """
    global entries_left, bytes_left, dropped
    if channel.fd == channel.CLOSED:
        return
    if entries_left > 0 and bytes_left > 0:
        if ends_entry:
            entries_left -= 1
        bytes_left -= size
        channel.send(frame)
    elif ends_entry:
        dropped += 1
        if _is_round(dropped):  # so a killed run has a near count, at the cost of few frames
            channel.send(["dropped", dropped])


def _is_round(count: int) -> bool:
    """Whether only its first two digits may be other than zero: 99, 100, 110, 1,200."""
    return not str(count)[2:].strip("0")


def log(level: str, message: str, fields: dict[str, Any]) -> None:
    size = len(channel.encode(fields))
    if size > _MAX_FIELDS_BYTES:
        fields = {"fields": f"{size:,} bytes, over the limit of {_MAX_FIELDS_BYTES:,}"}
        size = _NOTICE_BYTES
    message = tracebacks.cut(message, MAX_TEXT)
    _send(["log", level, message, fields], len(message) + size, ends_entry=True)


class Stream(io.TextIOBase):
    """The sandbox's `sys.stdout` or `sys.stderr`."""

    encoding = "utf-8"

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def buffer(self) -> _Bytes:
        return _Bytes(self)

    def writable(self) -> bool:
        return True

    def write(self, text: str, /) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        if text:
            ends_line = text[-1] == "\n"
            kept = text
            if len(text) > MAX_TEXT:
                kept = tracebacks.cut(text, MAX_TEXT)
                if ends_line:
                    kept += "\n"
            _send(["print", self.name, kept], len(kept), ends_line)
        return len(text)


class _Bytes(io.RawIOBase):
    """A stream's `buffer`, for code that writes bytes."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        self._stream.write(str(data, "utf-8", "backslashreplace"))
        return memoryview(data).nbytes


def print_once(*values: object, file: Any = None, **options: Any) -> None:
    """`print` as one write, so that one call is one log entry."""
    file = sys.stdout if file is None else file
    if type(file) is not Stream:
        return print(*values, file=file, **options)
    text = io.StringIO()
    print(*values, file=text, **options)
    file.write(text.getvalue())
    return None


def _field(value: object) -> Any:
    """A log field as a JSON value, or else as text, since logging must never raise."""
    try:
        return plain(value, FIELD)
    except Exception:
        pass
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def capture_logging(logging: Any) -> None:
    standard = {*vars(logging.makeLogRecord({})), "message", "asctime"}

    def emit(record: Any) -> None:
        fields = {
            str(name): _field(value) for name, value in vars(record).items() if name not in standard
        }
        if record.exc_info and record.exc_info[1] is not None:
            fields["traceback"] = tracebacks.render(record.exc_info[1])
        try:
            message = record.getMessage()
        except Exception as error:  # logging never raises for a wrong format
            message = f"{record.msg!r} with {record.args!r} ({error})"
        log(record.levelname.lower(), message, fields)

    handler = logging.Handler()
    handler.emit = emit
    logging.root.addHandler(handler)
    logging.root.setLevel(logging.INFO)
    logging.getLogger("httpx").setLevel(logging.WARNING)  # the host logs each call itself
    configure = logging.basicConfig

    def basic_config(**options: Any) -> None:
        # With a handler in place the real one does nothing, not even set the level.
        configure(**{**options, "force": False})
        if options.get("level") is not None:
            logging.root.setLevel(options["level"])

    logging.basicConfig = basic_config
