"""Rotates the key that secrets are encrypted with."""

from runner.model.catalog import ALL, KeyMark
from runner.model.views import KeyRotation
from runner.operations.access import Actor
from runner.operations.parts import Operation
from runner.store.resealing import reseal_everything


class Keys(Operation):
    async def rotate(self, actor: Actor) -> KeyRotation:
        """Encrypt everything again with the newest key. The embedded service first makes one."""
        actor.require("operate")
        keyring = self._store.keyring
        if self._settings.nats_url is None:  # other machines would not have a key made here
            keyring.add_key()
        await self._catalog.keys.put(ALL, "current", KeyMark(key_id=keyring.current))
        count = await reseal_everything(self._store)
        await self._audit(actor, "rotate_key", key_id=keyring.current)
        return KeyRotation(key_id=keyring.current, resealed=count)
