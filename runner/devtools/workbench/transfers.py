"""Passes content between processes by way of the store, since it may not fit in a message."""

import secrets

from runner.store.connection import Store

TRANSFER_SECONDS = 300


async def hand_over(store: Store, data: bytes) -> str:
    name = f"transfers.{secrets.token_hex(12)}"
    await store.files.put(name, data, TRANSFER_SECONDS)
    return name


async def take_over(store: Store, name: str) -> bytes:
    data = await store.files.get(name)
    await store.files.remove(name)
    return data
