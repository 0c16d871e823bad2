"""What packages have asked to be done at a fork, so that it can be done after a rewind too.

The standard library's own hooks are left out. They mend what other threads leave behind, and would
mark the threads that an import has made as ended.
"""

from __future__ import annotations

import os
import sys

from runner.guest import current

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_before: list[Callable[[], object]] = []
_in_the_child: list[Callable[[], object]] = []


def note_those_of_packages() -> None:
    """In a snapshot. What is registered later, in a fork, is never run."""
    register = os.register_at_fork

    def register_at_fork(**hooks: Any) -> None:
        register(**hooks)
        is_a_packages = sys._getframe(1).f_code.co_filename.startswith(current.package_folders)
        if is_a_packages and not current.sources:
            _before[:0] = filter(None, [hooks.get("before")])
            _in_the_child.extend(filter(None, [hooks.get("after_in_child")]))

    vars(os)["register_at_fork"] = register_at_fork


def run() -> None:
    for hook in (*_before, *_in_the_child):
        try:
            hook()
        except Exception:
            continue  # as at a real fork
