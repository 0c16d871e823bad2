"""Runs a nats-server as a child on loopback, and starts it again if it dies."""

import asyncio
import json
import logging
import os
import secrets
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from runner.clock import SYSTEM_CLOCK
from runner.errors import SetupError
from runner.guest.kernel import die_with_parent
from runner.settings import Settings
from runner.store.keyring import write_private
from runner.store.nats.streams import LOGS, NOTICES, RESULTS

log = logging.getLogger(__name__)

_ROOM_TO_RESTART = 4 << 20
_STOP_SECONDS = 20
_KILL_SECONDS = 5
_FAILED_STARTS = 30
_BETWEEN_RESTARTS_SECONDS = 5
_READS = [
    subject
    for stream in (RESULTS, LOGS, NOTICES)
    for subject in (
        f"$JS.API.STREAM.INFO.{stream}",
        f"$JS.API.CONSUMER.*.{stream}",
        f"$JS.API.CONSUMER.*.{stream}.>",
        f"$JS.API.CONSUMER.*.*.{stream}.*",
        f"$JS.ACK.{stream}.>",
        f"$JS.ACK.*.*.{stream}.>",
        f"$JS.FC.{stream}.>",
    )
]
PERMISSIONS: dict[str, dict[str, list[str]] | None] = {
    "hookrunner": None,
    "publisher": {"publish": ["hooks.events.>"], "subscribe": ["_INBOX.>"]},
    "reader": {
        "publish": ["$JS.API.STREAM.NAMES", *_READS],
        "subscribe": ["hooks.results.>", "hooks.logs.>", "hooks.notices.>", "_INBOX.>"],
    },
}
"""The service's own user, and the two that a platform gets."""


def _free_port(preferred: int) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class EmbeddedNats:
    """The service's own nats-server.

    The server holds the data folder's `lock` too, so that no second server opens its files.
    """

    def __init__(self, binary: Path, settings: Settings, lock: int) -> None:
        self._binary = binary
        self._lock = lock
        self._folder = settings.data.resolve() / "nats"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._file = self._folder / "nats.conf"
        # Passwords and the port stay the same across restarts, so that publishers find it again.
        before = json.loads(self._file.read_text()) if self._file.exists() else {}
        users = before.get("authorization", {}).get("users", [])
        known = {user["user"]: user["password"] for user in users}
        self._passwords = {
            user: known.get(user) or "p" + secrets.token_hex(20) for user in PERMISSIONS
        }
        self._port = _free_port(before.get("port", 0))
        write_private(self._file, json.dumps(self._config(settings), indent=2, ensure_ascii=False))
        self._process: subprocess.Popen[bytes] | None = None
        self._running = self._folder / "running"
        self.was_cut_short = self._running.exists()
        """Whether the last server on this folder was killed, or lost its power."""
        self._launching = asyncio.Lock()
        self._launched_at = 0.0

    def _config(self, settings: Settings) -> dict[str, Any]:
        users = [
            {"user": user, "password": self._passwords[user]}
            | ({"permissions": permissions} if permissions else {})
            for user, permissions in PERMISSIONS.items()
        ]
        return {
            "host": "127.0.0.1",
            "port": self._port,
            "log_file": str(self._folder / "nats.log"),
            "logfile_size_limit": 10 << 20,
            "logfile_max_num": 2,
            "authorization": {"users": users},
            "jetstream": {
                "store_dir": str(self._folder),
                "sync_interval": settings.sync,
                "max_file_store": 1 << 50,  # each stream has its own limit
            },
        }

    def url(self, user: str = "hookrunner") -> str:
        return f"nats://{user}:{self._passwords[user]}@127.0.0.1:{self._port}"

    async def start(self) -> None:
        parent = os.getpid()
        with suppress(OSError):  # a full disk is reported when something is to be stored
            self._running.touch()
        self._process = process = subprocess.Popen(
            [self._binary, "-c", self._file],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[self._lock],
            process_group=0,  # it must outlive Ctrl-C, until the runs have drained
            preexec_fn=lambda: die_with_parent(parent),
        )
        while process.poll() is None:
            try:
                socket.create_connection(("127.0.0.1", self._port), 1).close()
                self._launched_at = SYSTEM_CLOCK.monotonic()
                return
            except OSError:
                await asyncio.sleep(0.01)
        raise SetupError(f"nats-server stopped as it started. See {self._folder / 'nats.log'}.")

    def has_room(self) -> bool:
        return shutil.disk_usage(self._folder).free > _ROOM_TO_RESTART

    async def keep_alive(self) -> None:
        """Raises SetupError if the server will not start again, though its disk has room."""
        failures = 0
        while True:
            await asyncio.sleep(SYSTEM_CLOCK.until_pulse(1))
            async with self._launching:
                if self._process is None or self._process.poll() is None:
                    continue
                log.error("nats-server stopped. Starting it again.")
                try:
                    await self.start()
                    failures = 0
                except SetupError as error:
                    failures += self.has_room()
                    if failures == _FAILED_STARTS:
                        raise
                    log.error("%s", error)

    async def restart(self) -> None:
        """Stop it, for `keep_alive` to start it again. One that is still starting is left to."""
        is_new = SYSTEM_CLOCK.monotonic() - self._launched_at < _BETWEEN_RESTARTS_SECONDS
        if not is_new and not self._launching.locked():
            log.warning("Restarting nats-server, since it takes no writes.")
            await self.stop(_KILL_SECONDS)

    async def stop(self, patience: float = _STOP_SECONDS) -> None:
        if (process := self._process) is not None:
            process.terminate()
            try:
                await asyncio.to_thread(process.wait, patience)
                self._running.unlink(missing_ok=True)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
