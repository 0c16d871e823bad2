"""Loads an app's packages into a snapshot, and tells the host of one that does not bear it."""

from __future__ import annotations

import os
import sys

from runner.guest import chance, channel, current, fork_hooks


def _tell(host: int, module: str, loaded: list[str]) -> None:
    """The socket is closed to the packages themselves, so that their logs go nowhere."""
    channel.fd = host
    channel.send(["loading", module, loaded])
    channel.fd = channel.CLOSED


def load_packages(names: list[str], host: int) -> None:
    """Load packages whose needs are not known. One that fails leaves this process unfit to use.

    It may want a thread or a scratch folder. The host then starts a snapshot without it, and it
    loads in each fork, where any error shows on the author's own line.
    """
    if sys.platform == "linux" and current.is_app:
        try:
            from runner.guest import native

            native.install()
        except (ImportError, OSError):
            pass  # native code then finds its sockets refused
    fork_hooks.note_those_of_packages()
    for name in names:
        _tell(host, name, [])
        try:
            __import__(name)
        except BaseException as error:
            if isinstance(error, ModuleNotFoundError) and error.name == name:
                continue
            _tell(host, name, _loaded_packages())
            os._exit(0)
    chance.find_generators()


def _loaded_packages() -> list[str]:
    files = {name: getattr(module, "__file__", None) for name, module in list(sys.modules.items())}
    return [
        name
        for name, file in files.items()
        if "." not in name and str(file).startswith(current.package_folders)
    ]
