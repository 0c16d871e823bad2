"""Passes content between processes by way of the store, since it may not fit in a message."""

import secrets

from runner.store.collections import TRANSFERS
from runner.store.connection import Store

TRANSFER_SECONDS = 300


async def hand_over(store: Store, data: bytes) -> str:
    """Stores the data for a short while, and gives the name to pass to `take_over`."""
    transfers = store.blobs(TRANSFERS)
    name = transfers.name(secrets.token_hex(12))
    await transfers.put(name, data, TRANSFER_SECONDS)
    return name


async def take_over(store: Store, name: str) -> bytes:
    """Reads what was handed over, and removes it from the store."""
    transfers = store.blobs(TRANSFERS)
    data = await transfers.get(name)
    await transfers.remove(name)
    return data
