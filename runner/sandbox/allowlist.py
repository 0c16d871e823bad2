"""The modules that handlers may import, and which of them a snapshot loads in advance."""

from collections.abc import Iterable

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
_GROUPS = (
    ("json", "re", "collections", "collections.abc", "enum", "functools", "operator", "typing",
     "contextlib", "string", "copy", "base64", "textwrap"),
    ("datetime", "decimal", "_strptime", "zoneinfo", "calendar"),
    ("logging", "dataclasses", "traceback", "hashlib", "hmac", "uuid", "random", "secrets", "csv",
     "urllib.parse", "html", "ipaddress", "fractions", "statistics", "pathlib"),
    ("asyncio",),
    ("pydantic",),
    ("httpx", "encodings.idna"),
    ("requests", "urllib3", "encodings.idna", "netrc"),
    ("urllib.request", "http.client", "encodings.idna"),
)
# fmt: on


def allowed_modules(allow: Iterable[str] = (), deny: Iterable[str] = ()) -> frozenset[str]:
    added, removed = set(allow), set(deny)
    kept = {name for name in DEFAULT_MODULES | added if name not in removed}
    return frozenset(kept - {f"-{name}" for name in added} | {f"-{name}" for name in removed})


def preloaded(imports: Iterable[str]) -> frozenset[str]:
    wanted = {*imports, *(name.partition(".")[0] for name in imports)}
    groups = [group for group in _GROUPS if wanted.intersection(group)]
    if any(group is not _GROUPS[0] and group is not _GROUPS[1] for group in groups):
        groups.append(_GROUPS[0])  # the heavier groups load most of it anyway
    if len(groups) > 1 and any(group in _GROUPS[3:] for group in groups):
        groups += _GROUPS[1:3]
    return frozenset(name for group in groups for name in group)
