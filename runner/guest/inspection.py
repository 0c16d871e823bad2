"""Imports an app without running a handler, and says what would keep one from being called."""

from __future__ import annotations

import inspect

from runner.guest.purity import NOT_LOADED, Watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from runner.guest.messages import Findings, JobMessage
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


def _obstacle_in(job: JobMessage) -> str | None:
    try:
        watch = Watch(once="import_once" in job)
    except OSError:
        return NOT_LOADED
    with watch:
        for call in job["checked_calls"]:
            __import__(call.partition(":")[0])
    return watch.obstacle


def findings_of(app: AppModules, job: JobMessage) -> Findings:
    obstacle = _obstacle_in(job) if "watches_import" in job else None
    faults = [fault for call in job["checked_calls"] if (fault := _fault_of(app, call))]
    return {"faults": faults, "obstacle": obstacle}
