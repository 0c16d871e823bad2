"""Encrypts every stored secret again, in each collection that has declared some."""

from typing import Any

from runner.errors import Outdated
from runner.store.collections import COLLECTIONS, Purpose
from runner.store.connection import Store
from runner.store.table import Entry, Table


async def reseal_everything(store: Store) -> int:
    """With the keyring's current key. Gives how many records had an older one."""
    count = 0
    for collection in COLLECTIONS.values():
        if collection.sealed_for is None:
            continue
        table = store.table(collection)
        async for entry in table.entries():
            if await _reseal(store, table, entry, collection.sealed_for):
                count += 1
    await store.catalog.announce()
    return count


async def _reseal(store: Store, table: Table[Any], entry: Entry[Any], purpose: Purpose) -> bool:
    keyring = store.keyring
    while entry.fields is not None:
        sealed = entry.fields.get("sealed")
        if sealed is None or sealed.startswith(keyring.current):
            break
        resealed = keyring.reseal(sealed, purpose(entry.key, entry.fields))
        expires = entry.fields.get("expires")
        ttl = expires - store.clock.now() if expires else None
        try:
            await table.replace(entry, entry.fields | {"sealed": resealed}, ttl)
        except Outdated:
            entry = await table.read(entry.key)
        else:
            return True
    return False
