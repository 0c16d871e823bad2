"""Moves a run into its scratch folder, and shuts it out of every other run's."""

from __future__ import annotations

import os
import sys
from resource import RLIMIT_FSIZE, setrlimit

from runner.guest import current, files, kernel
from runner.guest.channel import MAX_SCRATCH_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from runner.guest.messages import JobMessage, ScratchConfig


def prepare(config: ScratchConfig) -> None:
    """In a snapshot whose runs have scratch folders, before it loads anything."""
    # Without these, packages would read the system's files to learn them.
    os.environ["TZ"] = "UTC"
    os.environ["USER"] = "handler"
    os.putenv("SSL_CERT_FILE", config["trusted"])
    os.putenv("GRPC_DNS_RESOLVER", "native")  # its own resolver would want UDP
    files.adapt()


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
