"""Compiles the library that rewinds a process. Where it cannot be, the wheel is built without it.

It uses nothing of Python's, so one wheel serves every version of Python on an architecture.
"""

import os
import platform
import shlex
import struct
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_FOLDER = "runner/guest/c"
_LIBRARY = f"{_FOLDER}/librewind.so"
_FLAGS = ("-O2", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-Wall", "-Wextra", "-Wl,-z,now")


class CompileRewinding(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        is_64_bit = struct.calcsize("P") == 8
        if sys.platform != "linux" or platform.libc_ver()[0] != "glibc" or not is_64_bit:
            return
        library = Path(self.root, _LIBRARY)
        library.unlink(missing_ok=True)  # a service that runs from this folder has it mapped
        sources = sorted(Path(self.root, _FOLDER).glob("*.c"))
        compiler = shlex.split(os.environ.get("CC") or "cc")
        try:
            subprocess.run([*compiler, *_FLAGS, "-o", library, *sources, "-ldl"], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"Hookrunner will fork for every attempt: {error}")
            return
        build_data["artifacts"].append(f"/{_LIBRARY}")
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{sysconfig.get_platform().replace('-', '_')}"
