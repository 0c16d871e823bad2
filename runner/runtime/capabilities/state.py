"""Each installation's key-value store."""

import time
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field, StrictInt

from runner.model.base import FORMAT, Input
from runner.model.masking import texts_in
from runner.model.names import digest
from runner.model.text import dumps, loads
from runner.model.units import show_size
from runner.runtime.context import Context
from runner.sandbox.job import Refusal
from runner.store.table import until_it_wins

MAX_KEYS = 10_000
MAX_KEY = 1024
MAX_VALUE = 64 << 10
_LONGEST_TTL = 100 * 366 * 86400
Ttl = Annotated[float, Field(gt=0, le=_LONGEST_TTL)] | None


class Key(Input):
    key: str


class Setting(Key):
    value: Any
    ttl: Ttl
    if_absent: bool
    secret: bool


class Increment(Key):
    by: StrictInt
    ttl: Ttl


def state_prefix(tenant: str, installation: str) -> str:
    return f"{tenant}.{installation}"


def _place(context: Context, key: str) -> str:
    if len(key) > MAX_KEY:
        raise Refusal("policy", f"A state key is over the limit of {MAX_KEY:,} characters.")
    return f"{state_prefix(context.tenant, context.installation)}.{digest(key)}"


def live_record(data: bytes | None) -> dict[str, Any] | None:
    record = None if data is None else loads(data)
    return record if record and (record["expires"] or float("inf")) > time.time() else None


def _value_of(context: Context, record: dict[str, Any], place: str) -> Any:
    value = context.services.unseal(record, place)
    if record["secret"]:
        context.keep_secret(list(texts_in(value)))
    return value


async def get(context: Context, arguments: Key, _: bytes) -> dict[str, Any] | None:
    place = _place(context, arguments.key)
    record = live_record((await context.services.state.get(place))[0])
    return record and {"value": _value_of(context, record, place)}


Change = Callable[[dict[str, Any] | None], tuple[Any, float | None, bool] | None]
"""From the record there now to the new value, expiry and secrecy; None to leave it."""


async def _change(context: Context, key: str, change: Change) -> Any:
    table, place = context.services.state, _place(context, key)
    everything = f"{state_prefix(context.tenant, context.installation)}.*"

    async def write() -> Any:
        data, revision = await table.get(place)
        if (changed := change(live_record(data))) is None:
            return None
        value, expires, secret = changed
        if len(dumps(value)) > MAX_VALUE:
            raise Refusal("policy", f"A state value is over the limit of {show_size(MAX_VALUE)}.")
        if not revision and await table.count(everything) >= MAX_KEYS:
            raise Refusal(
                "policy",
                f"This installation's state is at its limit of {MAX_KEYS:,} keys. "
                "Delete some, or give them a ttl.",
            )
        stored = context.services.seal(value, place) if secret else {"value": value}
        record = {"format": FORMAT, "key": key, "expires": expires, "secret": secret, **stored}
        await context.replace(table, place, record, revision, expires and expires - time.time())
        return changed

    async with table.lock(everything):
        return await until_it_wins(write)


def _expiry(ttl: float | None) -> float | None:
    return ttl and time.time() + ttl


async def put(context: Context, arguments: Setting, _: bytes) -> bool:
    if arguments.secret:
        context.keep_secret(list(texts_in(arguments.value)))
    new = (arguments.value, _expiry(arguments.ttl), arguments.secret)
    stored = await _change(
        context, arguments.key, lambda old: None if old and arguments.if_absent else new
    )
    return stored is not None


async def increment(context: Context, arguments: Increment, _: bytes) -> int:
    def add(old: dict[str, Any] | None) -> tuple[int, float | None, bool]:
        if old is None:
            return arguments.by, _expiry(arguments.ttl), False
        if old["secret"] or type(old["value"]) is not int:
            raise Refusal("value", f"The state key {arguments.key!r} does not hold an integer.")
        return old["value"] + arguments.by, old["expires"], False

    return int((await _change(context, arguments.key, add))[0])


async def delete(context: Context, arguments: Key, _: bytes) -> None:
    table, place = context.services.state, _place(context, arguments.key)

    async def write() -> None:
        data, revision = await table.get(place)
        if data is not None:
            await context.replace(table, place, None, revision, ttl=1)

    await until_it_wins(write)
