"""An attempt with no confinement, for `hookrunner run --debug`. No sandbox loads this."""

from __future__ import annotations

import marshal
import os
import pdb
import sys

from runner.guest import attempt, channel, current
from runner.guest.adapters import Adapters

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType

    from runner.guest.messages import DebugJobMessage


def main(fd: int) -> None:
    channel.attach(fd)
    current.is_app = True
    os.write(fd, os.getpid().to_bytes(4))
    job: DebugJobMessage = channel.receive_job()
    if job["packages"]:
        sys.path.insert(0, job["packages"])
    os.chdir(job["folder_of_app"])  # so that data files are found by their relative paths
    Adapters().install()
    job["code"] = _compile_unguarded(job)
    try:
        report, attachment = attempt.encoded(attempt.execute(job))
        channel.send(["done", 0, report], attachment)
    except BaseException as error:
        described = attempt.describe(error)
        print(described["traceback"], end="")
        _end_at_app_frame(error.__traceback__)
        pdb.post_mortem(error.__traceback__)
        channel.send(["error", 0, described])


def _compile_unguarded(job: DebugJobMessage) -> bytes:
    """The job's code again, with no language layer and with real paths that pdb can list."""
    # Starting from the sandbox's modules keeps its packages for folders with no __init__.py.
    modules = marshal.loads(job["code"])[0]
    sources = {}
    for name, (file, text) in job["modules"].items():
        code = compile(text, file, "exec", dont_inherit=True)
        modules[name] = (file, code, file.endswith("__init__.py"))
        sources[file] = text
    return marshal.dumps((modules, sources, frozenset(), False))


def _end_at_app_frame(traceback: TracebackType | None) -> None:
    """Cut off the frames after the app's last one, so that pdb opens in the author's own code."""
    if traceback is None:
        return
    last = traceback
    step = traceback.tb_next
    while step is not None:
        if step.tb_frame.f_code.co_filename in current.sources:
            last = step
        step = step.tb_next
    last.tb_next = None
