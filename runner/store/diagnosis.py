"""Asks JetStream what is wrong with it, and puts that in words for an operator."""

import asyncio
from typing import NamedTuple

from runner.errors import HookrunnerError, NotFound
from runner.store.collections import COLLECTIONS
from runner.store.nats.replies import Refused
from runner.store.nats.streams import PULSES
from runner.store.nats.wire import Wire

_PROBE_SECONDS = 2
_STREAMS = sorted({collection.stream for collection in COLLECTIONS.values()})
_PURGE_FAILED = 10051
_FAR_BEHIND_NANOSECONDS = 30 * 10**9


class Diagnosis(NamedTuple):
    """Each field lists streams."""

    broken: dict[str, str]
    """Those that take no writes until their server restarts, with the error that they had."""
    missing: list[str]
    silent: list[str]

    @property
    def is_well(self) -> bool:
        return not any(self)


async def diagnose(wire: Wire) -> Diagnosis:
    probes = (wire.probe(stream, _PROBE_SECONDS) for stream in _STREAMS)
    errors = await asyncio.gather(*probes, return_exceptions=True)
    diagnosis = Diagnosis({}, [], [])
    for stream, error in zip(_STREAMS, errors, strict=True):
        if isinstance(error, Refused) and error.details["err_code"] == _PURGE_FAILED:
            # What comes before the last colon is a path on the server.
            diagnosis.broken[stream] = error.message.rpartition(": ")[2].rstrip(".")
        elif isinstance(error, NotFound):
            diagnosis.missing.append(stream)
        elif isinstance(error, HookrunnerError):
            diagnosis.silent.append(stream)
        elif error is not None:
            raise error
    return diagnosis


async def ends_of_streams(wire: Wire) -> str:
    """When each stream was last written to, as far as it has kept that."""
    states = await asyncio.gather(*map(wire.state, _STREAMS))
    return "; ".join(
        f"{stream} at {state['last_seq']}, written {state['last_ts']}"
        for stream, state in zip(_STREAMS, states, strict=True)
        if state["last_seq"] and stream != PULSES
    )


async def server_of(wire: Wire, stream: str) -> str:
    """The name of the server that takes a stream's writes."""
    try:
        info = await wire.api(f"STREAM.INFO.{stream}", timeout=_PROBE_SECONDS)
    except HookrunnerError:
        return wire.server_name
    return str(info.get("cluster", {}).get("leader") or wire.server_name)


async def servers_behind(wire: Wire) -> list[str]:
    """The servers of a cluster that have stopped keeping their copy of some stream."""
    infos = await asyncio.gather(
        *(wire.api(f"STREAM.INFO.{stream}", timeout=_PROBE_SECONDS) for stream in _STREAMS)
    )
    replicas = [each for info in infos for each in info.get("cluster", {}).get("replicas", ())]
    return sorted(
        {
            each["name"]
            for each in replicas
            if each.get("offline") or each.get("active", 0) > _FAR_BEHIND_NANOSECONDS
        }
    )
