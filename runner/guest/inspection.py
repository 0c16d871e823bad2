"""Imports an app without running a handler, and says what would keep one from being called."""

from __future__ import annotations

import inspect

TYPE_CHECKING = False
if TYPE_CHECKING:
    from runner.guest.modules import AppModules


def _fault_of(app: AppModules, call: str) -> str | None:
    name, _, function = call.partition(":")
    module = __import__(name, fromlist=["_"])
    file = app.file_of(name)
    if not callable(handler := getattr(module, function, None)):
        return f"{file} has no function {function} once it is imported. Define {function}(payload)."
    try:
        # A decorator may supply the other arguments, so only the outermost function counts.
        inspect.signature(handler, follow_wrapped=False).bind(None)
    except TypeError:
        return f"{file}: {function} must take one argument. Write {function}(payload)."
    except ValueError:
        pass  # a builtin may have no signature to read
    return None


def faults_of(app: AppModules, calls: list[str]) -> list[str]:
    return [fault for call in calls if (fault := _fault_of(app, call))]
