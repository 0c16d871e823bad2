"""Rotates the key that secrets are encrypted with."""

from collections.abc import Callable
from typing import Any

from runner.errors import Outdated
from runner.model.catalog import ALL, KeyMark, iparams_purpose, source_purpose
from runner.model.text import loads
from runner.model.times import now
from runner.model.views import KeyRotation
from runner.operations.access import Actor
from runner.operations.parts import Operation
from runner.runtime.capabilities.steps import steps_purpose
from runner.store.table import Table

_Purpose = Callable[[str, dict[str, Any]], str]
"""From a record's key and fields to what its secret is tied to."""


class Keys(Operation):
    async def rotate(self, actor: Actor) -> KeyRotation:
        """Encrypt everything again with the newest key. The embedded service first makes one."""
        actor.require("operate")
        keyring, count = self._store.keyring, 0
        if self._settings.nats_url is None:  # other machines would not have a key made here
            keyring.add_key()
        await self._catalog.keys.put(ALL, "current", KeyMark(key_id=keyring.current))
        catalog = self._catalog.table
        sealed: list[tuple[Table, str, _Purpose]] = [
            (catalog, "installation.>", lambda _, x: iparams_purpose(x["tenant"], x["app"])),
            (catalog, "source.>", lambda _, x: source_purpose(x["tenant"], x["name"])),
            (self._store.state, ">", lambda key, _: key),
            (self._store.steps, ">", lambda key, _: steps_purpose(key.partition(".")[0])),
        ]
        for table, pattern, purpose in sealed:
            async for key, data, revision in table.items(pattern):
                count += await self._reseal(table, key, data, revision, purpose)
        await self._catalog.announce()
        await self._audit(actor, "rotate_key", key_id=keyring.current)
        return KeyRotation(key_id=keyring.current, resealed=count)

    async def _reseal(
        self, table: Table, key: str, data: bytes | None, revision: int, purpose: _Purpose
    ) -> bool:
        keyring = self._store.keyring
        while data is not None:
            record = loads(data)
            if record.get("sealed", keyring.current).startswith(keyring.current):
                break
            record["sealed"] = keyring.reseal(record["sealed"], purpose(key, record))
            ttl = record.get("expires") and record["expires"] - now().timestamp()
            try:
                await table.put(key, record, expect=revision, ttl=ttl)
                return True
            except Outdated:
                data, revision = await table.get(key)
        return False
