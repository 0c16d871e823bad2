"""Pulls a run as a fixture, and backtests a candidate over an app's last runs."""

import asyncio
import logging
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from runner.devtools.backtest.compare import Findings, Judgement, Played, judge, unsteady
from runner.devtools.backtest.fixtures import make_fixture
from runner.devtools.backtest.playback import play_back
from runner.errors import Conflict, HookrunnerError, LimitReached, NotFound
from runner.model.base import Page
from runner.model.bundles import Bundle
from runner.model.fixtures import RECORDING_GAPS, Backtest, Example, Finding, Fixture
from runner.model.names import digest, new_id
from runner.model.requests import StartBacktest
from runner.model.text import dumps, loads
from runner.operations.access import Actor
from runner.operations.deploys import Deploys
from runner.operations.history import History
from runner.operations.installations import Installations
from runner.operations.paging import page_of
from runner.operations.parts import Operation, Parts
from runner.sandbox.job import Program
from runner.store.collections import BACKTESTED_TENANTS, BACKTESTS, FINDINGS
from runner.store.index.search import Row
from runner.tasks import Tasks, cancel

log = logging.getLogger(__name__)

_AT_ONCE = 4
_HEARTBEAT_SECONDS = 0.5
_ABANDONED = timedelta(seconds=30)


class Side(NamedTuple):
    """The live version, or the candidate."""

    bundle: Bundle
    program: Program

    async def load_program(self) -> Program:
        return self.program


def _may_see(actor: Actor, report: Backtest) -> bool:
    """An app that is not deployed is nobody's yet. Its backtest has no runs to give away."""
    is_own_first = report.created_by == actor.name and report.live_version is None
    return is_own_first or actor.may("read code", app=report.app)


class Backtests(Operation):
    """Plays recorded runs through the live version and a candidate, and reports what differs."""

    def __init__(
        self, parts: Parts, deploys: Deploys, installations: Installations, history: History
    ) -> None:
        super().__init__(parts)
        self._deploys = deploys
        self._installations = installations
        self._history = history
        self._reports = parts.store.table(BACKTESTS)
        self._findings = parts.store.blobs(FINDINGS)
        self._tasks = Tasks()

    async def fixture(self, actor: Actor, run_id: str, attempt: int | None = None) -> Fixture:
        actor.require("pull runs")
        run = await self._history.find_run(actor, run_id)
        return await self._fixture(run, attempt)

    async def _fixture(self, run: Row, number: int | None = None) -> Fixture:
        store = self._store
        attempts = await self._history.attempts_of(run)
        if number is not None:
            attempts = [each for each in attempts if each.result.attempt == number]
        if not attempts:
            raise Conflict("This run has no such attempt that has ended, or it is past retention.")
        # Only an attempt that ran the code has a seed.
        executed = [each for each in attempts if "seed" in each.notes]
        attempt = executed[-1] if executed else attempts[-1]
        event = await store.events.of_run(run["id"], run["app"])
        installation = self._catalog.installations.get(run["tenant"], run["app"])
        if event is None or installation is None:
            raise Conflict(
                "This run's event is past retention, or its installation has been removed."
            )
        return await asyncio.to_thread(  # masking a large event takes a while
            make_fixture,
            attempt.result,
            attempt.notes,
            await store.results.recording_of(attempt),
            await store.events.fetch_body(event),
            installation,
            store.keyring.open(installation.sealed, installation.purpose),
            self._installations.views.private_names(installation),
            store.layout.hash_seed,
            self._accounts.for_a_fixture(installation),
        )

    async def start(self, actor: Actor, request: StartBacktest) -> Backtest:
        built = await self._deploys.build(actor, request.upload())
        name = built.bundle.manifest.name
        if len(self._tasks) >= _AT_ONCE:
            raise LimitReached(f"At most {_AT_ONCE} backtests run at once.", retry_after=10)
        app = self._catalog.app(name)
        version = self._catalog.versions.get(name, app.live) if app else None
        if version is not None:
            version.check_understood()
        await self._search.index.catch_up()
        runs = await self._search.runs(actor.scope, request.runs, app=name, attempted=True)
        report = Backtest(
            id=new_id("bt"),
            app=name,
            status="running" if version and runs else "finished",
            live_version=version.number if version else None,
            created_at=self._clock.utc(),
            created_by=actor.name,
            updated_at=self._clock.utc(),
            total=len(runs) if version else 0,
        )
        await self._save(report)
        if version is None or not runs:
            return report
        programs = self._parts.programs
        live_bundle = await programs.bundle(version)
        live = Side(live_bundle, await programs.code_of(version).load_program())
        candidate = Side(built.bundle, built.program)
        tenants = self._store.table(BACKTESTED_TENANTS)
        for tenant in {run["tenant"] for run in runs}:
            await tenants.put(f"{tenant}.{digest(report.id)}", 1, self._settings.retention)
        self._tasks.start(self._run(report, runs, live, candidate))
        return report

    async def _save(self, report: Backtest, **changes: object) -> None:
        report = report.model_copy(update={"updated_at": self._clock.utc(), **changes})
        await self._reports.put(digest(report.id), report, ttl=self._settings.retention)

    async def _run(self, report: Backtest, runs: list[Row], live: Side, candidate: Side) -> None:
        findings = Findings()

        async def judge_all() -> None:
            # Runs are played one at a time and at the lowest priority, so live traffic goes first.
            for run in runs:
                example, judgement = await self._judge(run, live, candidate, report.live_version)
                findings.add(example, judgement)

        work = asyncio.create_task(judge_all())
        try:
            while not work.done():
                await asyncio.wait([work], timeout=_HEARTBEAT_SECONDS)
                await self._save(report, done=sum(findings.counts.values()), counts=findings.counts)
            await work
            kept_seconds = max(1, int(self._settings.retention))
            blob = self._findings.name(digest(report.id))
            await self._findings.put(blob, dumps(findings.listed()), kept_seconds)
            await self._save(report, status="finished", done=len(runs), counts=findings.counts)
        except Exception as error:
            known = isinstance(error, HookrunnerError)
            log.warning("A backtest stopped: %s", error, exc_info=not known)
            cause = error if known else "The service's log has the cause."
            # If this save fails too, the report goes stale, and `_current` shows it as failed.
            with suppress(HookrunnerError):
                await self._save(report, status="failed", error=f"The backtest stopped. {cause}")
        finally:
            work.cancel()

    async def _judge(
        self, run: Row, live: Side, candidate: Side, live_version: int | None
    ) -> tuple[Example, Judgement]:
        try:
            fixture = await self._fixture(run)
        except (Conflict, NotFound) as error:
            event = await self._store.events.of_run(run["id"], run["app"])
            example = Example(
                correlation_id=event.correlation_id if event else "",
                run_id=run["id"],
                event_type=event.type if event else "",
            )
            return example, ("cannot_tell", error.message, None)
        meta = fixture.meta
        example = Example(
            correlation_id=meta["correlation_id"], run_id=run["id"], event_type=meta["type"]
        )
        if fixture.recording in RECORDING_GAPS:
            return example, ("cannot_tell", RECORDING_GAPS[fixture.recording], None)
        before = await self._play(fixture, live)
        after = await self._play(fixture, candidate)
        judgement = judge(fixture, before, after, live_version)
        verdict, _, _ = judgement
        if verdict in ("result_changed", "calls_changed"):
            # A difference proves nothing if the live version also differs from itself.
            again = await self._play(fixture, live)
            judgement = unsteady(before, again) or judgement
        return example, judgement

    async def _play(self, fixture: Fixture, side: Side, background: bool = True) -> Played:
        execute = self._parts.programs.executor.run
        outcome, calls = await play_back(
            fixture, side.bundle, side.load_program, execute, background
        )
        played = Played(outcome, calls)
        # At the lowest priority, busy neighbours can use up a playback's time. That is not the
        # code's fault, so it is played again at normal priority.
        starved = played.kind == "timeout" and outcome.cpu_ms < outcome.duration_ms / 2
        if background and starved:
            return await self._play(fixture, side, background=False)
        return played

    def _current(self, report: Backtest) -> Backtest:
        """The report, shown as failed if its process has stopped updating it."""
        if report.status == "running" and self._clock.utc() - report.updated_at > _ABANDONED:
            error = "The process that ran this backtest stopped. Start it again."
            return report.model_copy(update={"status": "failed", "error": error})
        return report

    async def get(self, actor: Actor, id: str) -> Backtest:
        actor.require("read code")
        report = await self._reports.get(digest(id))
        if report is None or not _may_see(actor, report):
            raise NotFound(f"There is no backtest {id[:80]!r}.")
        if report.status != "finished" or not report.total:
            return self._current(report)
        stored = await self._findings.get(self._findings.name(digest(id)))
        findings = [Finding.model_validate(each) for each in loads(stored)]
        return report.model_copy(update={"findings": findings})

    async def page(
        self, actor: Actor, app: str | None = None, limit: int = 100, cursor: str | None = None
    ) -> Page[Backtest]:
        """The backtests, newest first and without their findings."""
        actor.require("read code", app=app if app and self._catalog.app(app) else None)
        found = (
            self._current(report)
            for report in await self._reports.all()
            if app in (None, report.app) and _may_see(actor, report)
        )
        return page_of(found, lambda each: each.id, limit, cursor, newest_first=True)

    async def close(self) -> None:
        await cancel(self._tasks)
