"""Finds the files that a snapshot may read: the interpreter's library and the allowed packages."""

import importlib.util
import os
import stat
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache
from pathlib import Path

Grant = tuple[str, str]
"""A path and what may be done beneath it: list, read, keep or write."""

RUNNER = Path(__file__).resolve().parent.parent
_SITE_FOLDERS = {"site-packages", "dist-packages"}


@cache
def standard_path() -> tuple[str, ...]:
    library = os.path.dirname(os.__file__)
    extensions = [entry for entry in sys.path if entry.endswith("lib-dynload")]
    return (library, *extensions)


def _shared_libraries() -> Iterable[str]:
    """The paths of the system's shared libraries.

    An extension module loads those that it needs when first imported, which may be during a run.
    """
    yield "/etc/ld.so.cache"
    folders = {os.path.join(sys.base_prefix, "lib")} - {"/usr/lib"}
    if sys.platform == "linux":
        with open("/proc/self/maps") as maps:
            libc_paths = [line.split()[-1] for line in maps if "/libc.so" in line]
        folders |= {os.path.dirname(path) for path in libc_paths}
    standard_library = Path(standard_path()[0])
    for folder in folders:
        if standard_library.is_relative_to(folder):  # the whole folder would open site-packages
            yield from map(str, Path(folder).glob("*.so*"))
        else:
            yield folder


@cache
def standard_grants() -> tuple[Grant, ...]:
    library, *extensions = standard_path()
    readable = [entry.path for entry in os.scandir(library) if entry.name not in _SITE_FOLDERS]
    zones = (sysconfig.get_config_var("TZPATH") or "").split(os.pathsep)
    readable += [*extensions, *_shared_libraries(), *filter(None, zones), str(RUNNER)]
    reads = [(path, "read") for path in readable if os.path.exists(path)]
    return ((library, "list"), *reads)


@cache
def everyday_grants() -> tuple[Grant, ...]:
    """Files that hold nothing of this machine, and that code with a scratch folder expects."""
    import ssl

    authorities = ssl.get_default_verify_paths().openssl_cafile
    return ((os.devnull, "write"), ("/dev/urandom", "read"), (authorities, "read"))


def _top_level_paths(module: str) -> list[str]:
    spec = importlib.util.find_spec(module)
    if spec is None:
        return []
    if spec.submodule_search_locations:
        return list(spec.submodule_search_locations)
    return [spec.origin] if spec.origin else []


@cache
def package_paths(module: str) -> frozenset[str]:
    """The files of an installed package and of all that it requires."""
    paths = set(_top_level_paths(module))
    if not paths or module in ("tzdata", "RestrictedPython"):  # they need nothing: skip the search
        return frozenset(paths)
    from importlib import metadata

    from packaging.requirements import Requirement

    try:
        names = [metadata.distribution(module).name]
    except metadata.PackageNotFoundError:
        names = list(metadata.packages_distributions().get(module, []))
    for name in names:  # the list grows as requirements are found
        try:
            distribution = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            continue
        record = distribution.read_text("RECORD") or ""
        files = [line.partition(",")[0] for line in record.splitlines()]
        top_level = {file.partition("/")[0] for file in files} - {"..", "", "__pycache__"}
        paths |= {str(distribution.locate_file(entry)) for entry in top_level}
        for needed in map(Requirement, distribution.requires or ()):
            applies = needed.marker is None or needed.marker.evaluate({"extra": ""})
            if applies and needed.name not in names:
                names.append(needed.name)
    return frozenset(paths)


def package_grants(modules: Iterable[str]) -> tuple[dict[str, frozenset[str]], list[Grant]]:
    """The folders that hold these packages, the names in each, and grants that open only them."""
    paths = sorted({path for module in modules for path in package_paths(module)})
    folders: dict[str, frozenset[str]] = {}
    for folder, entry in map(os.path.split, paths):
        name = entry.partition(".")[0]
        folders[folder] = folders.get(folder, frozenset()) | {name}
    grants = [(folder, "list") for folder in folders]
    grants += [(path, "read") for path in paths]
    return folders, grants


def open_to_all(path: str) -> bool:
    """Whether a user with no groups could reach this path and read it."""
    real = Path(path).resolve()
    try:
        passable = all(parent.stat().st_mode & stat.S_IXOTH for parent in real.parents)
        return passable and bool(real.stat().st_mode & stat.S_IROTH)
    except OSError:
        return False
