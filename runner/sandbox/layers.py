"""Which parts of the kernel layer this machine has."""

import os
import sys
from collections.abc import Iterable
from functools import cache

from runner.guest import kernel
from runner.sandbox import libraries, seccomp

NOBODY = 65534
REWINDING_LIBRARY = libraries.RUNNER / "guest" / "c" / "librewind.so"


@cache
def missing_layers() -> dict[str, str]:
    """Each layer that cannot work here, with the cause and the fix."""
    if sys.platform != "linux":
        return dict.fromkeys(("seccomp", "landlock"), "it needs Linux")
    missing = {}
    try:
        seccomp.run_filter()
    except (ImportError, OSError, RuntimeError) as error:
        missing["seccomp"] = f"libseccomp did not load ({error}): install libseccomp2"
    if not kernel.landlock_version():
        missing["landlock"] = "it needs Linux 5.13 or later, with landlock among the boot's LSMs"
    return missing


def _has_glibc() -> bool:
    try:
        return bool(os.confstr("CS_GNU_LIBC_VERSION"))
    except (ValueError, OSError):  # another C library does not know that name
        return False


def libc_problem() -> str | None:
    """The cause and the fix, if the C library keeps sandboxes from starting.

    The seccomp filter allows `clone`, by which glibc forks, but not `fork`, which musl calls.
    """
    if "seccomp" in missing_layers() or _has_glibc():
        return None
    return (
        "Sandboxes need glibc, and this Python uses another C library, such as Alpine's musl, "
        "whose way to fork the seccomp filter denies. Use a system or an image with glibc, such "
        "as Debian."
    )


def rewinding_problem() -> str | None:
    """The cause and the fix, if no process can rewind here."""
    if "seccomp" in missing_layers():
        return "it needs the seccomp layer, which bounds what an attempt can leave behind"
    if not REWINDING_LIBRARY.exists():
        return (
            "Hookrunner was installed without its C extension. Install a C compiler, as by "
            "`apt install gcc libc6-dev`, and then Hookrunner again, with pip's --force-reinstall "
            "and --no-cache-dir"
        )
    return None


def start_advice() -> str:
    """What to tell someone whose sandbox did not start."""
    return libc_problem() or "Run `hookrunner doctor`."


def sandbox_user(paths: Iterable[str] = ()) -> int | None:
    """The user that a root process hands its sandboxes to, if that user can read `paths`."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return None
    needed = [*libraries.standard_path(), str(libraries.RUNNER), *paths]
    return NOBODY if all(map(libraries.open_to_all, needed)) else None


def missing_layers_warning() -> str | None:
    missing = "; ".join(f"{layer}: {why}" for layer, why in missing_layers().items())
    if not missing:
        return None
    return f"Part of the kernel layer is missing ({missing}). Run only code you trust."
