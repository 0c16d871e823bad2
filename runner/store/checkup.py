"""What `doctor` asks of NATS. It makes no stream, and stores nothing."""

import time
from typing import NamedTuple

from runner.model.health import Pulse
from runner.settings import Settings
from runner.store.collections import PULSES
from runner.store.nats import streams
from runner.store.nats.dialling import dial
from runner.store.nats.wire import Wire
from runner.store.stream_table import StreamTable


class Checkup(NamedTuple):
    version: tuple[int, ...]
    skew: float | None
    """Seconds that this machine's clock is ahead of the store's. None if there is no store yet."""
    pulses: list[Pulse]


async def check_up(settings: Settings, url: str) -> Checkup:
    _, wire = await dial(settings, url)
    try:
        has_pulses = await streams.config_of(wire, streams.PULSES) is not None
        pulses = await StreamTable(wire, PULSES).all() if has_pulses else []
        return Checkup(wire.server_version, await _skew(wire), pulses)
    finally:
        await wire.close()


async def _skew(wire: Wire) -> float | None:
    if await streams.config_of(wire, streams.EVENTS) is None:
        return None
    end = await wire.end(streams.EVENTS)
    return None if end.time is None else time.time() - end.time
