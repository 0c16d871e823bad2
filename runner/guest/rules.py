"""What the language layer refuses, and what to use instead. Read at compile time and run time."""

from __future__ import annotations

_NO_CODE = "Write the code out; to read data, use json.loads."
_NO_FRAMES = "To report an error, use traceback.format_exc() or logging.exception()."
_NO_INTERNALS = "Pass the values that you need as arguments."

BUILTINS = {
    "eval": _NO_CODE,
    "exec": _NO_CODE,
    "compile": _NO_CODE,
    "__import__": "Use an import statement.",
    "input": "Read payload.event or payload.iparams.",
    "breakpoint": "Use `hookrunner run --debug`.",
}

ATTRIBUTES = {
    **dict.fromkeys(
        ("tb_frame", "gi_frame", "cr_frame", "ag_frame", "gi_code", "cr_code", "ag_code"),
        _NO_FRAMES,
    ),
    **dict.fromkeys(
        ("f_back", "f_globals", "f_locals", "f_builtins", "f_code", "f_trace", "_getframe"),
        _NO_FRAMES,
    ),
    **dict.fromkeys(
        ("__globals__", "__builtins__", "__code__", "__closure__", "__loader__", "__spec__"),
        _NO_INTERNALS,
    ),
    "__subclasses__": "Collect subclasses in a list from __init_subclass__.",
    "__import__": BUILTINS["__import__"],
}

# Attributes that read other attributes by name, and so get a closer look at run time.
INDIRECT = frozenset({"__dict__", "__getattribute__", "format", "format_map"})

# The names that compiled code calls.
CHECK_VALUE = "__sandbox_value__"
CHECK_ATTRIBUTE = "__sandbox_attribute__"

# fmt: off
EXTENDED_MODULES = frozenset({
    "argparse", "ast", "atexit", "concurrent", "copyreg", "dbm", "filecmp", "fileinput", "ftplib",
    "gc", "genericpath", "getpass", "gettext", "glob", "imaplib", "importlib.metadata",
    "importlib.resources", "inspect", "locale", "logging.config", "logging.handlers", "mailbox",
    "netrc", "ntpath", "os", "pickle", "pkgutil", "platform", "plistlib", "poplib", "posixpath",
    "sched", "select", "selectors", "shelve", "shutil", "smtplib", "socket", "sqlite3", "ssl",
    "stat", "tarfile", "tempfile", "threading", "timeit", "token", "tokenize", "wave", "wsgiref",
    "xmlrpc", "compression",
})
"""What `stdlib = "extended"` adds to the allow-list."""
# fmt: on

_EXTENDED = (
    'An app gets it with the line stdlib = "extended" in app.toml, unless the operator denies it.'
)
_HTTP = "Use requests, httpx or urllib.request, to a host that app.toml or the policy allows."
_MODULE_ADVICE = {
    "os": "Settings come from payload.iparams; for path names, use pathlib.",
    "subprocess": "A handler cannot start programs: ask the operator for a tool.",
    "socket": _HTTP,
    "ssl": _HTTP,
    "multiprocessing": "A handler cannot start processes: use ThreadPoolExecutor or asyncio.",
    "importlib": "Use an import statement.",
}
_OFF_THE_LIST = (
    "If it is a package, name it under `dependencies` in app.toml, or install it in the sandbox; "
    "otherwise ask the operator to add it to `allow_modules`."
)


def may_import(name: str, allowed: frozenset[str]) -> bool:
    """Whether the allow-list lets an app import this module.

    An entry covers its submodules, "-name" takes one away, and the nearest entry wins. A package
    that no entry covers may still be imported on the way to a submodule that has one.
    """
    part = name
    while part:
        if "-" + part in allowed:
            return False
        if part in allowed:
            return True
        part = part.rpartition(".")[0]
    return any(entry.startswith(name + ".") for entry in allowed)


def module_refusal(name: str) -> str:
    advice = _MODULE_ADVICE.get(name.partition(".")[0], "")
    if may_import(name, EXTENDED_MODULES):
        advice = f"{_EXTENDED} {advice}".strip()
    return f"The module {name!r} is not allowed. {advice or _OFF_THE_LIST}"


def attribute_refusal(name: str) -> str:
    return f"The attribute {name!r} is not allowed. {ATTRIBUTES[name]}"


def builtin_refusal(name: str) -> str:
    return f"{name}() is not allowed. {BUILTINS[name]}"
