"""Runs a nats-server as a child on loopback, and starts it again if it dies."""

import asyncio
import json
import logging
import os
import secrets
import socket
import subprocess
from pathlib import Path
from typing import Any

from runner.clock import SYSTEM_CLOCK
from runner.errors import SetupError
from runner.guest.kernel import die_with_parent
from runner.settings import Settings
from runner.store.keyring import write_private
from runner.store.nats.streams import LOGS, RESULTS

log = logging.getLogger(__name__)

_READS = [
    subject
    for stream in (RESULTS, LOGS)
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
        "subscribe": ["hooks.results.>", "hooks.logs.>", "_INBOX.>"],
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
        self._watch: asyncio.Task[None] | None = None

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
        await self._launch()
        self._watch = asyncio.create_task(self._keep_alive())

    async def _launch(self) -> None:
        parent = os.getpid()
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
                return
            except OSError:
                await asyncio.sleep(0.01)
        raise SetupError(f"nats-server stopped as it started. See {self._folder / 'nats.log'}.")

    async def _keep_alive(self) -> None:
        while self._process is not None:
            await asyncio.sleep(SYSTEM_CLOCK.until_pulse(1))
            if self._process.poll() is not None:
                log.error("nats-server stopped. Starting it again.")
                try:
                    await self._launch()
                except SetupError as error:
                    log.error("%s", error)

    async def stop(self) -> None:
        if self._watch is not None:
            self._watch.cancel()
        if self._process is not None:
            self._process.terminate()
            try:
                await asyncio.to_thread(self._process.wait, 20)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
