"""Each installation's key-value store."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from pydantic import Field, StrictInt

from runner.guest.messages import StateValue
from runner.model.base import FORMAT, Input
from runner.model.masking import texts_in
from runner.model.names import digest
from runner.model.text import dumps
from runner.model.units import show_size
from runner.runtime.capabilities.capability import Capability, PlayedCall
from runner.runtime.context import Context
from runner.sandbox.job import Refusal
from runner.store.collections import SealedValue, StateRecord
from runner.store.table import until_it_wins

MAX_KEYS = 10_000
MAX_KEY = 1024
MAX_LISTINGS = 100
MAX_VALUE = 64 << 10
_LONGEST_TTL = 100 * 366 * 86400

Ttl = Annotated[float, Field(gt=0, le=_LONGEST_TTL)] | None


class Key(Input):
    key: str


class Prefix(Input):
    prefix: str


class Setting(Key):
    value: Any
    ttl: Ttl
    if_absent: bool
    secret: bool


class Addition(Key):
    by: StrictInt
    ttl: Ttl


class Get(Capability[Key, StateValue | None]):
    name = "state.get"
    request_type = Key

    async def perform(self, context: Context, request: Key, _: bytes) -> StateValue | None:
        place = _place(context, request.key)
        record = unexpired(await context.services.state.get(place), context.services.clock.now())
        if record is None:
            return None
        value = context.services.unseal(record, place)
        if record["secret"]:
            context.keep_secret(list(texts_in(value)))
        return {"value": value}

    def play(self, request: Key, played: PlayedCall) -> StateValue | None:
        """What this playback has written goes before what was recorded."""
        written = _written(played)
        if request.key in written:
            return written[request.key]
        return super().play(request, played)


class Set(Capability[Setting, bool]):
    name = "state.set"
    request_type = Setting
    effect = "installation"
    identified_by = ("key", "if_absent")

    def secrets_in(self, arguments: dict[str, Any]) -> list[str]:
        return list(texts_in(arguments.get("value"))) if arguments.get("secret") else []

    async def perform(self, context: Context, request: Setting, _: bytes) -> bool:
        new = _Value(request.value, _expiry(context, request.ttl), request.secret)

        def change(old: StateRecord | None) -> _Value | None:
            return None if request.if_absent and old is not None else new

        return await _change(context, request.key, change) is not None

    def play(self, request: Setting, played: PlayedCall) -> bool:
        if request.if_absent:
            _forget_written(played, request.key)
            return bool(played.answer())
        if not played.was_refused:
            _written(played)[request.key] = {"value": request.value}
        return bool(played.answer(otherwise=True))


class Increment(Capability[Addition, int]):
    name = "state.increment"
    request_type = Addition
    effect = "installation"

    async def perform(self, context: Context, request: Addition, _: bytes) -> int:
        def add(old: StateRecord | None) -> _Value:
            if old is None:
                return _Value(request.by, _expiry(context, request.ttl))
            if old["secret"] or type(old["value"]) is not int:
                raise Refusal("value", f"The state key {request.key!r} does not hold an integer.")
            return _Value(old["value"] + request.by, old["expires"])

        new = await _change(context, request.key, add)
        assert new is not None
        return int(new.value)

    def play(self, request: Addition, played: PlayedCall) -> int:
        _forget_written(played, request.key)
        return super().play(request, played)


class Delete(Capability[Key, None]):
    name = "state.delete"
    request_type = Key
    effect = "installation"

    async def perform(self, context: Context, request: Key, _: bytes) -> None:
        table = context.services.state
        place = _place(context, request.key)

        async def write() -> None:
            entry = await table.read(place)
            if entry.record is not None:
                await context.replace(table, entry, None, ttl=1)

        await until_it_wins(write)

    def play(self, request: Key, played: PlayedCall) -> None:
        if not played.was_refused:
            _written(played)[request.key] = None
        played.answer(otherwise=None)


class Keys(Capability[Prefix, list[str]]):
    """It reads the whole state, since the store files each key under a hash."""

    name = "state.keys"
    request_type = Prefix

    async def perform(self, context: Context, request: Prefix, _: bytes) -> list[str]:
        context.count("listings of its state", MAX_LISTINGS)
        services = context.services
        keys = set()
        async for entry in services.state.entries(f"{context.tenant}.{context.installation}.*"):
            record = unexpired(entry.record, services.clock.now())
            if record is not None and record["key"].startswith(request.prefix):
                keys.add(record["key"])
        return sorted(keys)

    def play(self, request: Prefix, played: PlayedCall) -> list[str]:
        keys = set(played.answer())
        for key, value in _written(played).items():
            if value is None:
                keys.discard(key)
            elif key.startswith(request.prefix):
                keys.add(key)
        return sorted(keys)


def place_of(tenant: str, installation: str, key: str) -> str:
    return f"{tenant}.{installation}.{digest(key)}"


def _place(context: Context, key: str) -> str:
    if len(key) > MAX_KEY:
        raise Refusal("policy", f"A state key is over the limit of {MAX_KEY:,} characters.")
    return place_of(context.tenant, context.installation, key)


def unexpired(record: StateRecord | None, now: float) -> StateRecord | None:
    """The store may keep a record for a while past its expiry."""
    if record is None or (record["expires"] is not None and record["expires"] <= now):
        return None
    return record


def _expiry(context: Context, ttl: float | None) -> float | None:
    return None if ttl is None else context.services.clock.now() + ttl


class _Value(NamedTuple):
    value: Any
    expires: float | None
    secret: bool = False


async def _change(
    context: Context, key: str, change: Callable[[StateRecord | None], _Value | None]
) -> _Value | None:
    """`change` gives the new value for the record that is there now, or None to leave it."""
    services = context.services
    place = _place(context, key)
    every_key = f"{context.tenant}.{context.installation}.*"

    async def write() -> _Value | None:
        entry = await services.state.read(place)
        new = change(unexpired(entry.record, services.clock.now()))
        if new is None:
            return None
        if len(dumps(new.value)) > MAX_VALUE:
            raise Refusal("policy", f"A state value is over the limit of {show_size(MAX_VALUE)}.")
        if not entry.revision and await services.state.count(every_key) >= MAX_KEYS:
            raise Refusal(
                "policy",
                f"This installation's state is at its limit of {MAX_KEYS:,} keys. "
                "Delete some, or give them a ttl.",
            )
        stored = SealedValue(format=FORMAT, value=new.value)
        if new.secret:
            stored = services.seal(new.value, place)
        record: StateRecord = {**stored, "key": key, "expires": new.expires, "secret": new.secret}
        ttl = None if new.expires is None else new.expires - services.clock.now()
        await context.replace(services.state, entry, record, ttl)
        return new

    async with services.state.lock(every_key):
        return await until_it_wins(write)


def _written(played: PlayedCall) -> dict[str, StateValue | None]:
    written: dict[str, StateValue | None] = played.memory.setdefault("state", {})
    return written


def _forget_written(played: PlayedCall, key: str) -> None:
    """For a write whose result depends on the old value: only the recording knows what it left."""
    if not played.was_refused:
        _written(played).pop(key, None)
