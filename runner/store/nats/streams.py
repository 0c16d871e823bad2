"""Every stream, with its subjects and its limits."""

import asyncio
import secrets
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from runner.errors import NotFound, SetupError, Unavailable
from runner.model.base import FORMAT
from runner.settings import Settings
from runner.store.nats.wire import Wire

EVENTS = "HOOKRUNNER_EVENTS"
RESULTS = "HOOKRUNNER_RESULTS"
LOGS = "HOOKRUNNER_LOGS"
BODIES = "HOOKRUNNER_BODIES"
LATER = "HOOKRUNNER_LATER"
JOURNAL = "HOOKRUNNER_JOURNAL"
CATALOG = "HOOKRUNNER_CATALOG"
FILES = "HOOKRUNNER_FILES"
RECORDS = "HOOKRUNNER_RECORDS"
STATE = "HOOKRUNNER_STATE"
STEPS = "HOOKRUNNER_STEPS"
RECORDINGS = "HOOKRUNNER_RECORDINGS"
AUDIT = "HOOKRUNNER_AUDIT"
FEEDS = "HOOKRUNNER_FEEDS"
TRIMS = "HOOKRUNNER_TRIMS"
SEEN = "HOOKRUNNER_SEEN"
NOTICES = "HOOKRUNNER_NOTICES"
PULSES = "HOOKRUNNER_PULSES"
RESTORING = "HOOKRUNNER_RESTORING"
"""Holds nothing. It is there from the start of a restore until its end."""

DUPLICATE_WINDOW = 4 * 86400
RESULT_WINDOW = 120
"""For how many seconds JetStream drops a result whose ID it has seen."""
EVENT_OVERHEAD = 2048
"""What an event counts for in a tenant's quota, beside its body."""
FEED_LENGTH = 1000
NOTICE_SECONDS = 30 * 86400
_SHARES = {EVENTS: 0.4, BODIES: 0.2, RESULTS: 0.15, LOGS: 0.1, RECORDINGS: 0.1, LATER: 0.05}
_ADJUSTABLE = ("max_bytes", "max_age", "duplicate_window", "max_msgs_per_subject")
NANOSECONDS = 10**9
_CHANGE_SECONDS = 15


@dataclass(frozen=True)
class Layout:
    """What was fixed when the store was made."""

    id: str
    partitions: int
    hash_seed: int

    def partition_of(self, tenant: str) -> int:
        return _hash(tenant) % self.partitions


@lru_cache(1 << 14)
def _hash(tenant: str) -> int:
    """FNV-1a, as the server's own `partition()` mapping computes it."""
    value = 0x811C9DC5
    for byte in tenant.encode():
        value = (value ^ byte) * 0x01000193 & 0xFFFFFFFF
    return value


def subject_prefix(stream: str) -> str:
    """What each subject in a stream starts with. Events are filed under subjects of their own."""
    public = {EVENTS: "", RESULTS: "hooks.results.", LOGS: "hooks.logs.", NOTICES: "hooks.notices."}
    return public.get(stream, stream.lower().replace("_", ".") + ".")


def _configs(settings: Settings, layout: Layout) -> dict[str, dict[str, Any]]:
    age = int(settings.retention * NANOSECONDS)
    history = {"max_age": age, "duplicate_window": min(age, RESULT_WINDOW * NANOSECONDS)}
    table = {"max_msgs_per_subject": 1, "allow_msg_ttl": True}
    configs: dict[str, dict[str, Any]] = {
        # No age limit: it would remove events that runs still wait on. Retention knows which.
        EVENTS: {
            "subjects": ["hooks.events.*.>", "hookrunner.events.*.>"],
            "subject_transform": {
                "src": "*.events.*.>",
                "dest": f"events.{{{{partition({layout.partitions},2)}}}}"
                ".{{wildcard(2)}}.{{wildcard(1)}}.>",
            },
            "discard": "new",
            # The only part of a tenant's quota that JetStream can hold a direct publisher to.
            "max_msgs_per_subject": max(1, settings.tenant_quota // EVENT_OVERHEAD),
            "discard_new_per_subject": True,
            "duplicate_window": DUPLICATE_WINDOW * NANOSECONDS,
            "metadata": {
                "format": str(FORMAT),
                "id": layout.id,
                "partitions": str(layout.partitions),
                "hash_seed": str(layout.hash_seed),
            },
        },
        RESULTS: {"subjects": ["hooks.results.*.*.*"], **history},
        LOGS: {"subjects": ["hooks.logs.*.*"], **history},
        RECORDINGS: history,
        BODIES: {"discard": "new"},
        LATER: {"allow_msg_schedules": True, "allow_rollup_hdrs": True, "retention": "workqueue"},
        JOURNAL: {},
        CATALOG: table,
        STATE: table,
        RECORDS: table,
        STEPS: table,
        TRIMS: table,
        SEEN: {"max_msgs_per_subject": 1, "max_age": DUPLICATE_WINDOW * NANOSECONDS},
        PULSES: table,
        FILES: {"allow_msg_ttl": True},
        NOTICES: {
            "max_bytes": settings.store_size // 100,
            "max_age": NOTICE_SECONDS * NANOSECONDS,
            "duplicate_window": DUPLICATE_WINDOW * NANOSECONDS,
        },
        AUDIT: {"max_bytes": settings.store_size // 20},
        FEEDS: {
            "max_msgs_per_subject": FEED_LENGTH,
            "max_bytes": settings.store_size // 20,
            **history,
        },
    }
    # A stream with schedules cannot refuse when full, so `emit` checks that share itself.
    sizes = {name: share_of(settings, name) for name in _SHARES if name != LATER}
    return {
        name: {
            "name": name,
            "subjects": [subject_prefix(name) + ">"],
            "storage": "file",
            "allow_direct": name != LATER,
            "max_bytes": sizes.get(name, -1),
            **config,
        }
        for name, config in configs.items()
    }


def share_of(settings: Settings, stream: str) -> int:
    return int(settings.store_size * _SHARES[stream])


async def config_of(wire: Wire, stream: str) -> dict[str, Any] | None:
    try:
        config: dict[str, Any] = (await wire.api(f"STREAM.INFO.{stream}"))["config"]
    except NotFound:
        return None
    return config


async def declare(wire: Wire, settings: Settings) -> Layout:
    """Make the streams that are missing. A process that serves the API also applies its limits."""
    major, minor, _ = wire.server_version
    if (major, minor) < (2, 12):
        raise SetupError(f"NATS {major}.{minor} is too old. Use 2.12.9 or later.")
    if await config_of(wire, RESTORING) is not None:
        raise SetupError(
            "A restore into this store has not finished. Wait for it, or run `hookrunner restore` "
            "again."
        )
    layout = await _layout(wire, settings)
    configs = _configs(settings, layout).values()
    await asyncio.gather(*(_ensure(wire, settings, config) for config in configs))
    return layout


async def ensure(wire: Wire, settings: Settings, stream: str) -> None:
    """Make one stream, if it is missing."""
    if await config_of(wire, stream) is None:
        await _create(wire, settings, _configs(settings, await _layout(wire, settings))[stream])


async def _layout(wire: Wire, settings: Settings) -> Layout:
    """The event stream's metadata holds the layout, and the store's format."""
    if await config_of(wire, EVENTS) is None:
        fresh = Layout(secrets.token_hex(8), settings.partitions, secrets.randbelow(2**32 - 1) + 1)
        await _create(wire, settings, _configs(settings, fresh)[EVENTS])
    config = await config_of(wire, EVENTS)
    if config is None or "metadata" not in config:
        raise Unavailable("The event stream is not ready.")
    facts = config["metadata"]
    if int(facts["format"]) > FORMAT:
        raise SetupError("This store was written by a later release. Upgrade Hookrunner.")
    if int(facts["format"]) < FORMAT:  # from here on, an older release refuses to start
        metadata = facts | {"format": str(FORMAT)}
        await wire.api(f"STREAM.UPDATE.{EVENTS}", config | {"metadata": metadata}, _CHANGE_SECONDS)
    return Layout(facts["id"], int(facts["partitions"]), int(facts["hash_seed"]))


def replicas_for(wire: Wire, settings: Settings) -> int:
    return settings.replicas or (3 if wire.clustered else 1)


async def _create(wire: Wire, settings: Settings, config: dict[str, Any]) -> None:
    request = config | {"num_replicas": replicas_for(wire, settings)}
    await wire.api(f"STREAM.CREATE.{config['name']}", request, _CHANGE_SECONDS)


async def _ensure(wire: Wire, settings: Settings, config: dict[str, Any]) -> None:
    name = config["name"]
    existing = await config_of(wire, name)
    if existing is None:
        await _create(wire, settings, config)
        return
    limits = {key: config[key] for key in _ADJUSTABLE if key in config}
    limits["num_replicas"] = settings.replicas or existing["num_replicas"]
    # JetStream deletes what is over a lowered limit, and that could be unfinished work.
    if limits.get("max_msgs_per_subject", 0) < existing["max_msgs_per_subject"]:
        limits.pop("max_msgs_per_subject", None)
    if 0 < limits["max_bytes"] < existing["max_bytes"] and config.get("discard") == "new":
        in_use = (await wire.state(name))["bytes"]
        limits["max_bytes"] = min(max(limits["max_bytes"], 2 * in_use), existing["max_bytes"])
    if settings.role != "worker" and any(existing[key] != limits[key] for key in limits):
        await wire.api(f"STREAM.UPDATE.{name}", existing | limits, _CHANGE_SECONDS)
