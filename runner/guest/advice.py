"""Says what would allow a file that the kernel refused, since its own error cannot."""

from __future__ import annotations

import errno

from runner.guest import current, tracebacks
from runner.guest.channel import MAX_SCRATCH_BYTES

_DATA_FILES = 'To deploy a file with the app, name it in app.toml: files = ["name"].'
_NO_SCRATCH = 'For a scratch folder to write in, add stdlib = "extended" to app.toml.'
_ONLY_SCRATCH = (
    "A run has only its app's files, its working folder and `tempfile`'s. It cannot make links or "
    "start programs."
)


def _for_os_error(error: OSError) -> str | None:
    if error.errno == errno.EFBIG:
        return f"A run's scratch folder holds at most {MAX_SCRATCH_BYTES >> 20}MiB."
    if error.errno == errno.EMFILE:
        return "The run has too many files and connections open. Close those it is done with."
    if error.errno == errno.ENOENT and error.filename is None:  # as from `tempfile`
        return None if current.scratch else _NO_SCRATCH
    if error.errno == errno.ENOENT and not isinstance(error, PermissionError):
        return _DATA_FILES
    if isinstance(error, PermissionError):
        return _ONLY_SCRATCH if current.scratch else f"{_NO_SCRATCH} {_DATA_FILES}"
    return None


def advice_for(error: BaseException) -> str | None:
    for inner in tracebacks.wrapped_in(error):
        if isinstance(inner, OSError) and (advice := _for_os_error(inner)):
            return advice
    return None
