"""Says what is wrong between this process and the store, and mends what it can."""

import logging
import math
from typing import Protocol

from runner.errors import HookrunnerError, Unavailable
from runner.model.health import Trouble
from runner.store.connection import Store
from runner.store.diagnosis import Diagnosis, diagnose, server_of, servers_behind

log = logging.getLogger(__name__)

_SURVEY_SECONDS = 10
_MOVE_AFTER_SECONDS = 4
_RESTART_AFTER_SECONDS = 20
"""Of silence. The embedded server may only be waiting for a slow disk."""
_GIVE_UP_AFTER_SECONDS = 60


class OwnServer(Protocol):
    """The embedded server, in the process that runs it."""

    def has_room(self) -> bool: ...

    async def restart(self) -> None: ...


class Healer:
    """With `surveys`, it also looks for faults that no write of this process has met."""

    def __init__(self, store: Store, own_server: OwnServer | None, surveys: bool) -> None:
        self.troubles: dict[Trouble, str] = {}
        self._wire = store.wire
        self._clock = store.clock
        self._own_server = own_server
        self._surveys = surveys
        self._surveyed_at = -math.inf
        self._unanswered_writes = 0
        self._failing_since: float | None = None
        self._missing_since: float | None = None

    async def look(self) -> None:
        """Raises if this process cannot heal, and should exit."""
        if self._wire.closed:
            raise Unavailable("The connection to NATS has closed for good.")
        self._wire.keep_reconnecting()
        if not self._is_time_to_look():
            return
        self._unanswered_writes = self._wire.unanswered_writes
        self._surveyed_at = self._clock.monotonic()
        diagnosis = await diagnose(self._wire)
        if diagnosis.is_well:
            self._failing_since = None
            self._missing_since = None
            self.troubles = await self._replica_trouble()
            return
        self._failing_since = self._failing_since or self._surveyed_at
        self.troubles = await self._describe(diagnosis)
        await self._mend(diagnosis, self._clock.monotonic() - self._failing_since)

    def _is_time_to_look(self) -> bool:
        if self._failing_since or self._unanswered_writes != self._wire.unanswered_writes:
            return True
        return self._surveys and self._clock.monotonic() - self._surveyed_at > _SURVEY_SECONDS

    async def _replica_trouble(self) -> dict[Trouble, str]:
        try:
            behind = (
                await servers_behind(self._wire) if self._surveys and self._wire.clustered else []
            )
        except HookrunnerError:
            return {}
        if not behind:
            return {}
        return {
            "replica": f"The NATS server {', '.join(behind)} does not keep its copy of the store. "
            "If it is up and reachable, and its disk has been full, make room and restart it."
        }

    async def _describe(self, diagnosis: Diagnosis) -> dict[Trouble, str]:
        wire = self._wire
        if not wire.connected:
            cause = f" ({wire.problem})" if wire.problem else ""
            return {"connection": f"NATS cannot be reached{cause}. This process keeps trying."}
        if diagnosis.broken:
            stream, cause = min(diagnosis.broken.items())
            if self._own_server is not None:
                fix = "Make room in the data folder. It then starts again by itself."
            else:
                fix = f"Make room, and then restart the server {await server_of(wire, stream)}."
            return {"store": f"NATS could not write to its disk ({cause}), and has stopped. {fix}"}
        if diagnosis.missing:
            return {"store": f"NATS lacks the stream {diagnosis.missing[0]}. Read its log."}
        if wire.clustered:
            return {
                "connection": f"Writes through the NATS server {wire.server_name} get no answer. "
                "It may be cut off from its cluster, so this process tries the others."
            }
        return {"connection": "NATS does not answer. Read its log."}

    async def _mend(self, diagnosis: Diagnosis, failing_for: float) -> None:
        self._check_streams_exist(diagnosis)
        if self._own_server is not None:
            is_stuck = diagnosis.broken or diagnosis.missing or failing_for > _RESTART_AFTER_SECONDS
            if is_stuck and self._own_server.has_room():
                await self._own_server.restart()
                self._failing_since = self._clock.monotonic()
        elif self._wire.clustered and diagnosis.silent and failing_for > _MOVE_AFTER_SECONDS:
            log.warning("Leaving the NATS server %s for another.", self._wire.server_name)
            await self._wire.move()
            self._failing_since = self._clock.monotonic()

    def _check_streams_exist(self, diagnosis: Diagnosis) -> None:
        """Only a start makes streams, and only then can a process take on another store."""
        has_room = self._own_server is None or self._own_server.has_room()
        if not diagnosis.missing or not has_room:
            return
        now = self._clock.monotonic()
        self._missing_since = self._missing_since or now
        if now - self._missing_since > _GIVE_UP_AFTER_SECONDS:
            raise Unavailable(f"NATS has lost the stream {diagnosis.missing[0]}.")
