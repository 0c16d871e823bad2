"""Replays many runs behind a page, and keeps its progress where any process can show it."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from datetime import timedelta

from runner.errors import HookrunnerError, LimitReached, NotFound
from runner.model.names import digest, new_id
from runner.model.replays import ReplayProgress, Skipped
from runner.model.requests import ReplayMany
from runner.model.views import Replays
from runner.operations.access import Actor
from runner.operations.parts import Operation, Parts
from runner.operations.replays import Replayer
from runner.store.collections import REPLAY_PROGRESS
from runner.tasks import Tasks, cancel

log = logging.getLogger(__name__)

_AT_ONCE = 32
_HEARTBEAT_SECONDS = 0.5
_QUICK_SECONDS = 1
_ABANDONED = timedelta(seconds=15)
_KEPT_SECONDS = 86400
_MAX_REASONS = 10
_STOPPED = "The process that was replaying them stopped."


def _reasons(skipped: dict[str, str]) -> dict[str, Skipped]:
    examples = {reason: id for id, reason in skipped.items()}
    commonest = Counter(skipped.values()).most_common(_MAX_REASONS)
    return {reason: Skipped(count=count, example=examples[reason]) for reason, count in commonest}


class BackgroundReplays(Operation):
    def __init__(self, parts: Parts, replayer: Replayer) -> None:
        super().__init__(parts)
        self._replayer = replayer
        self._records = parts.store.table(REPLAY_PROGRESS)
        self._tasks = Tasks()

    async def start(self, actor: Actor, request: ReplayMany) -> ReplayProgress:
        """Returns once it is done, or after a moment if it takes longer."""
        request, runs, replays = await self._replayer.plan(actor, request)
        if len(self._tasks) >= _AT_ONCE:
            raise LimitReached(f"At most {_AT_ONCE} such replays go on at once.", retry_after=10)
        progress = ReplayProgress(
            id=new_id("replays"),
            token_id=actor.token.id,
            tenant=request.tenant,
            request=request.model_dump(mode="json", exclude_defaults=True),
            updated_at=self._clock.utc(),
            total=len(runs),
        )
        await self._save(progress, replays)
        work = asyncio.create_task(self._replayer.replay_each(actor, request, runs, replays))
        following = self._tasks.start(self._follow(work, progress, replays))
        await asyncio.wait([following], timeout=_QUICK_SECONDS)
        return progress

    async def _follow(
        self, work: "asyncio.Task[None]", progress: ReplayProgress, replays: Replays
    ) -> None:
        error: str | None = _STOPPED
        try:
            while not (await asyncio.wait([work], timeout=_HEARTBEAT_SECONDS))[0]:
                await self._save(progress, replays)
            await work
            error = None
        except HookrunnerError as known:
            error = known.message
        except Exception:
            log.exception("A replay of many runs stopped.")
            error = "The service's log has the cause."
        finally:
            await cancel([work])
            # If this fails too, the record goes stale, and `get` shows it as stopped.
            with suppress(HookrunnerError):
                status = "stopped" if error else "finished"
                await self._save(progress, replays, status=status, error=error)

    async def _save(self, progress: ReplayProgress, replays: Replays, **changes: object) -> None:
        figures = {
            "updated_at": self._clock.utc(),
            "replayed": len(replays.replayed),
            "already_replayed": len(replays.already_replayed),
            "skipped": len(replays.skipped),
            "reasons": _reasons(replays.skipped),
        }
        record = progress.model_copy(update=figures | changes)
        await self._records.put(digest(progress.id), record, ttl=_KEPT_SECONDS)

    async def get(self, actor: Actor, id: str) -> ReplayProgress:
        progress = await self._records.get(digest(id))
        if progress is None or not (actor.may("operate") or progress.token_id == actor.token.id):
            raise NotFound("There is no such replay. Its progress is kept for a day.")
        if progress.status == "running" and self._clock.utc() - progress.updated_at > _ABANDONED:
            return progress.model_copy(update={"status": "stopped", "error": _STOPPED})
        return progress

    async def close(self) -> None:
        await cancel(self._tasks)
