"""Moves a run into its scratch folder, and shuts it out of every other run's."""

from __future__ import annotations

import os
import sys
from resource import RLIMIT_FSIZE, setrlimit

from runner.guest import current, kernel
from runner.guest.channel import MAX_SCRATCH_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from runner.guest.messages import JobMessage, ScratchConfig


def enter(job: JobMessage, config: ScratchConfig, has_landlock: bool) -> None:
    """The snapshot may write to the folders of all its runs, so each run must narrow that."""
    grants = list(config["kept"])
    if "data_folder" in job:
        grants.append((job["data_folder"], "read"))
    if "scratch" in job:
        grants.append((job["scratch"], "write"))
        os.chdir(job["scratch"])
        os.environ["HOME"] = job["scratch"]
        os.environ["TMPDIR"] = job["temporary"]
        if "tempfile" in sys.modules:  # it would find the folder by writing a file there
            vars(sys.modules["tempfile"])["tempdir"] = job["temporary"]
        current.scratch = job["scratch"]
        current.may_open = job["may_open"]
    setrlimit(RLIMIT_FSIZE, (MAX_SCRATCH_BYTES, MAX_SCRATCH_BYTES))
    if has_landlock:
        kernel.restrict_files(grants)


def adapt_shutil(shutil: Any) -> None:
    """A run cannot set a file's mode or times, so a copy is of the content alone."""
    if current.is_app:
        shutil.copymode = shutil.copystat = lambda *_, **__: None
