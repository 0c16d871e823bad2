"""The run-time half of the language layer: the builtins that an app's code sees.

These give clear errors. They are not the boundary; the kernel layer is.
"""

from __future__ import annotations

import builtins
import sys

from runner.guest import current, output, rules
from runner.guest.exceptions import RefusedImport, SecurityError
from runner.guest.modules import stand_in
from runner.guest.tracebacks import line_in_app

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

Module: Any = type(sys)
_HEAP_TYPE = 1 << 9  # in `__flags__`: the class was made at run time, and is not built in
_SYS_NAMES = frozenset(
    {"stdout", "stderr", "exit", "exc_info", "exception", "version", "version_info", "platform"}
    | {"maxsize", "maxunicode", "float_info", "byteorder", "getsizeof", "intern"}
    | {"getrecursionlimit", "setrecursionlimit", "getdefaultencoding", "argv"}
)
_APP_FILES = (
    'To read one of the app\'s own, add files = ["name"] to app.toml. '
    'For a scratch folder to write in, add stdlib = "extended".'
)

allowed: frozenset[str] = frozenset()
_own_operator: Any = None


def refuse(message: str, kind: type[SecurityError] = SecurityError) -> NoReturn:
    """Raise a refusal that names the app's line. It is logged too, since the app may catch it."""
    if line := line_in_app(sys._getframe()):
        message = f"{line}: {message}"
    output.log("warning", message, {"violation": "security"})
    raise kind(message)


def _may_import(name: str) -> bool:
    return name.partition(".")[0] in current.own or rules.may_import(name, allowed)


def _is_hidden_module(value: Any) -> bool:
    """Whether this is the real `sys`, or a loaded module that the app may not import."""
    if not issubclass(type(value), Module):
        return False
    name = value.__name__
    if value is sys:
        return True
    return sys.modules.get(name) is value and not _may_import(name)


def check_value(value: Any) -> Any:
    """Pass a value through, unless it is a hidden module. The app's attribute reads call this."""
    if not issubclass(type(value), Module):
        return value
    if value is sys:
        refuse("The module 'sys' is not allowed through another module. Use `import sys`.")
    if _is_hidden_module(value):
        refuse(rules.module_refusal(value.__name__))
    return _guarded_operator(value) if value is sys.modules.get("operator") else value


def _check_name(name: object) -> None:
    if isinstance(name, str) and str.__str__(name) in rules.ATTRIBUTES:
        refuse(rules.attribute_refusal(str.__str__(name)))


def _check_template(template: Any) -> None:
    """Check the attributes that a format string reads, as in "{0.name}"."""
    if not issubclass(type(template), str) or "." not in template:
        return
    import _string

    try:
        for _, field, spec, _ in _string.formatter_parser(template):
            _, lookups = _string.formatter_field_name_split(field or "")
            for is_attribute, name in lookups:
                if is_attribute:
                    _check_name(name)
            _check_template(spec)
    except ValueError:
        pass  # `format` itself reports a malformed template


def _check_namespace(owner: Any) -> None:
    """Refuse the `__dict__` of a library's module, or of a built-in class."""
    kind = type(owner)  # `isinstance` would read `__class__`, which the object can notice
    is_library = issubclass(kind, Module) and owner.__name__.partition(".")[0] not in current.own
    is_builtin_class = issubclass(kind, type) and not owner.__flags__ & _HEAP_TYPE
    if is_library or is_builtin_class:
        refuse(f"The namespace of {owner.__name__!r} is not allowed. Use its attributes by name.")


def check_attribute(owner: Any, name: str, /, *default: Any) -> Any:
    """`getattr`, with checks on the name, the value, and what the value could read by name."""
    _check_name(name)
    if name == "__dict__":
        _check_namespace(owner)
    value = check_value(getattr(owner, name, *default))
    if name == "__getattribute__":

        def by_name(*arguments: Any) -> Any:
            _check_name(arguments[-1] if arguments else None)
            return check_value(value(*arguments))

        return by_name
    if name not in ("format", "format_map"):
        return value
    if owner is str:

        def formatted(template: Any, /, *arguments: Any, **named: Any) -> Any:
            _check_template(template)
            return value(template, *arguments, **named)

        return formatted
    _check_template(owner)
    return value


def _by_checked_name(function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(owner: Any, name: str, /, *rest: Any) -> Any:
        _check_name(name)
        return function(owner, name, *rest)

    return checked


def _vars(*owner: Any) -> Any:
    if not owner:
        scope = sys._getframe(1).f_locals
        return dict(scope) if type(scope).__name__ == "FrameLocalsProxy" else scope
    _check_namespace(owner[0])
    return vars(*owner)


def _open(*arguments: Any, **named: Any) -> Any:
    if not current.may_open:
        advice = _APP_FILES if current.is_app else "Use runner.sdk.state or io.StringIO."
        refuse(f"open() is not allowed: this run has no files. {advice}")
    return open(*arguments, **named)


class _Sys(Module):  # type: ignore[misc]
    """The harmless part of `sys`."""

    def __getattr__(self, name: str) -> Any:
        if name in _SYS_NAMES:
            return getattr(sys, name)
        if not hasattr(sys, name) or name.startswith("__"):
            raise AttributeError(f"module 'sys' has no attribute {name!r}")
        refuse(f"sys.{name} is not allowed. Of sys, use {', '.join(sorted(_SYS_NAMES))}.")

    def __setattr__(self, name: str, value: object) -> None:
        self.__getattr__(name)
        setattr(sys, name, value)


_SYS = _Sys("sys")


def _import(
    name: str, scope: Any = None, local: Any = None, names: Any = (), level: int = 0
) -> Any:
    if type(names) is list:
        # C code, such as strptime, loading what it needs. It looks the module up by itself.
        __import__(name)
        return None
    if not level and not _may_import(name):
        refuse(rules.module_refusal(name), RefusedImport)
    if name == "sys" and not level:
        return _SYS
    module = __import__(name, scope, local, names, level)
    if name == "operator" and not level:
        module = _guarded_operator(module)
    for imported in names or ():
        _check_name(imported)
        check_value(vars(module).get(imported))
    if names == ("*",) and not hasattr(module, "__all__"):
        public = Module(module.__name__)
        for key, value in vars(module).items():
            if not _is_hidden_module(value):
                vars(public)[key] = value
        return public
    return module


def _refusing(name: str) -> Callable[..., NoReturn]:
    return lambda *_, **__: refuse(rules.builtin_refusal(name))


def _exit(code: object = None) -> NoReturn:
    raise SystemExit(code)


def _guarded_operator(operator: Any) -> Any:
    """The app's own copy of `operator`. Packages keep the real one.

    It checks the names given to `attrgetter` and `methodcaller`, which read attributes by name.
    """
    global _own_operator
    if _own_operator is not None:
        return _own_operator
    real = {"attrgetter": operator.attrgetter, "methodcaller": operator.methodcaller}

    class Checked(type):  # the real classes cannot be subclassed
        def __call__(cls, /, *arguments: Any, **named: Any) -> Any:
            paths = arguments if cls.__name__ == "attrgetter" else arguments[:1]
            for path in paths:
                if isinstance(path, str):
                    for name in path.split("."):
                        _check_name(name)
            return real[cls.__name__](*arguments, **named)

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, real[cls.__name__])

    checked = {name: Checked(name, (), {"__module__": "operator"}) for name in real}
    copy = Module("operator")
    vars(copy).update(vars(operator), **checked)
    _own_operator = copy
    return copy


UNGUARDED: dict[str, Any] = {
    **vars(builtins),
    "print": stand_in("print", output.print_once),
    "exit": stand_in("exit", _exit),
}
GUARDED: dict[str, Any] = {
    **{name: value for name, value in UNGUARDED.items() if name not in ("__loader__", "__spec__")},
    **{name: _refusing(name) for name in rules.BUILTINS},
    "__import__": _import,
    "getattr": stand_in("getattr", check_attribute),
    "setattr": stand_in("setattr", _by_checked_name(setattr)),
    "delattr": stand_in("delattr", _by_checked_name(delattr)),
    "vars": stand_in("vars", _vars),
    "open": stand_in("open", _open),
    "quit": UNGUARDED["exit"],
    rules.CHECK_VALUE: check_value,
    rules.CHECK_ATTRIBUTE: check_attribute,
}
