"""The modules that handlers may import, and which of them a snapshot loads in advance."""

from collections.abc import Iterable

from runner.guest.rules import EXTENDED_MODULES

# fmt: off
DEFAULT_MODULES = frozenset({
    "__future__", "abc", "array", "asyncio", "base64", "binascii", "bisect", "bz2", "calendar",
    "cmath", "codecs", "collections", "colorsys", "configparser", "contextlib", "contextvars",
    "copy", "csv", "dataclasses", "datetime", "decimal", "difflib", "email", "encodings", "enum",
    "errno", "fnmatch", "fractions", "functools", "graphlib", "gzip", "hashlib", "heapq", "hmac",
    "html", "http", "io", "ipaddress", "itertools", "json", "keyword", "logging", "lzma", "math",
    "mimetypes", "numbers", "operator", "pathlib", "pprint", "pyexpat", "queue", "quopri", "random",
    "re", "reprlib", "secrets", "shlex", "statistics", "string", "stringprep", "struct", "sys",
    "textwrap", "time", "tomllib", "traceback", "types", "typing", "unicodedata", "urllib",
    "uuid", "warnings", "weakref", "xml", "zipfile", "zlib", "zoneinfo",
    "annotated_types", "httpx", "pydantic", "pydantic_core", "requests", "typing_extensions",
    "urllib3", "runner.sdk",
    "-asyncio.subprocess", "-http.server", "-logging.config", "-logging.handlers",
})

# Every loaded module slows every fork, yet a snapshot per set of imports would mean thousands.
# So modules load in groups: importing one of a group gets them all. Any other loads in the fork.
_BASICS = (
    "json", "re", "collections", "collections.abc", "enum", "functools", "operator", "typing",
    "contextlib", "string", "copy", "base64", "textwrap",
)
_DATES_AND_DECIMALS = ("datetime", "decimal", "_strptime", "zoneinfo", "calendar")
_EVERYDAY = (
    "logging", "dataclasses", "traceback", "hashlib", "hmac", "uuid", "random", "secrets", "csv",
    "urllib.parse", "html", "ipaddress", "fractions", "statistics", "pathlib",
)
_HEAVY_GROUPS = (
    ("asyncio",),
    ("pydantic",),
    ("httpx", "httpcore", "encodings.idna"),
    ("requests", "urllib3", "encodings.idna", "netrc"),
    ("urllib.request", "http.client", "encodings.idna"),
    ("tempfile", "shutil", "concurrent.futures.thread", "concurrent", "pickle", "glob"),
    ("ssl", "smtplib", "encodings.idna"),
)
# fmt: on


def allowed_modules(allow: Iterable[str] = (), deny: Iterable[str] = ()) -> frozenset[str]:
    """The default allow-list with these changes. An entry "-name" excludes that module."""
    added = set(allow)
    removed = set(deny)
    entries = (DEFAULT_MODULES | added) - removed
    entries -= {f"-{name}" for name in added}
    entries |= {f"-{name}" for name in removed}
    return entries


def extended_modules(allowed: frozenset[str], denied: frozenset[str]) -> frozenset[str]:
    """The allow-list for `stdlib = "extended"`. It lacks whatever the operator has `denied`."""
    added = {name for name in EXTENDED_MODULES if not _is_within(name, denied)}
    return (allowed - {f"-{name}" for name in added}) | added


def _is_within(module: str, names: frozenset[str]) -> bool:
    return any(f"{module}.".startswith(f"{name}.") for name in names)


def preloaded(imports: Iterable[str]) -> frozenset[str]:
    """The modules that a snapshot loads in advance, for an app with these imports."""
    wanted = {*imports, *(name.partition(".")[0] for name in imports)}
    modules: set[str] = set()
    if wanted.intersection(_BASICS):
        modules.update(_BASICS)
    if wanted.intersection(_DATES_AND_DECIMALS):
        modules.update(_DATES_AND_DECIMALS)
    # The heavier groups load most of the basics anyway.
    if wanted.intersection(_EVERYDAY):
        modules.update(_EVERYDAY, _BASICS)
    for group in _HEAVY_GROUPS:
        if wanted.intersection(group):
            modules.update(group, _EVERYDAY, _DATES_AND_DECIMALS, _BASICS)
    if {"httpx", "asyncio"} <= wanted:
        modules.add("anyio._backends._asyncio")  # which httpx loads at its first async call
    return frozenset(modules)
