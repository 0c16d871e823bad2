"""An attempt with no confinement, for `hookrunner run --debug`. No sandbox loads this."""

from __future__ import annotations

import marshal
import os
import pdb
import sys

from runner.guest import attempt, channel, current
from runner.guest.adapters import Adapters
from runner.guest.plain import plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from runner.guest.messages import DebugJobMessage


def main(fd: int) -> None:
    channel.fd = fd
    os.write(fd, os.getpid().to_bytes(4))
    job: DebugJobMessage = channel.receive()
    if job["packages"]:
        sys.path.insert(0, job["packages"])
    Adapters().install()
    modules = {
        name: (file, compile(text, file, "exec", dont_inherit=True), file.endswith("__init__.py"))
        for name, (file, text) in job["modules"].items()
    }
    # What the sandbox's compiler added is the folders that have no __init__.py.
    modules = marshal.loads(job["code"])[0] | modules
    job["code"] = marshal.dumps((modules, dict(job["modules"].values()), frozenset(), False))
    try:
        channel.send(["done", 0, None], channel.encode(plain(attempt.execute(job), "result")))
    except BaseException as error:
        described = attempt.describe(error)
        print(described["traceback"], end="")
        step = error.__traceback__
        while step is not None and step.tb_next is not None:  # stop in the author's own frame
            rest = step.tb_next
            while rest is not None and rest.tb_frame.f_code.co_filename not in current.sources:
                rest = rest.tb_next  # type: ignore[assignment]
            if rest is None:
                step.tb_next = None
            step = rest
        pdb.post_mortem(error.__traceback__)
        channel.send(["error", 0, described])
