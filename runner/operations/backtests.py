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
from runner.model.events import event_seq_of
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


class Backtests(Operation):
    def __init__(
        self, parts: Parts, deploys: Deploys, installations: Installations, history: History
    ) -> None:
        super().__init__(parts)
        self._deploys, self._installations, self._history = deploys, installations, history
        self._reports = parts.store.table(BACKTESTS)
        self._findings = parts.store.blobs(FINDINGS)
        self._tasks = Tasks()

    async def fixture(self, actor: Actor, run_id: str, attempt: int | None = None) -> Fixture:
        actor.require("pull runs")
        return await self._fixture(await self._history.find_run(actor, run_id), attempt)

    async def _fixture(self, run: Row, number: int | None = None) -> Fixture:
        store = self._store
        attempts = [
            x for x in await self._history.attempts_of(run) if number in (None, x.result.attempt)
        ]
        if not attempts:
            raise Conflict("This run has no such attempt that has ended, or it is past retention.")
        attempt = next((x for x in reversed(attempts) if "seed" in x.notes), attempts[-1])
        event = await store.events.read(event_seq_of(run["id"]))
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
            self._installations.private_names(installation),
            store.layout.hash_seed,
        )

    async def start(self, actor: Actor, request: StartBacktest) -> Backtest:
        built = await self._deploys.build(actor, request.files)
        name, programs = built.bundle.manifest.name, self._parts.programs
        if len(self._tasks) >= _AT_ONCE:
            raise LimitReached(f"At most {_AT_ONCE} backtests run at once.", retry_after=10)
        app = self._catalog.app(name)
        version = app and self._catalog.versions.get(name, app.live)
        if version is not None:
            version.check_understood()
        await self._search.index.catch_up()
        runs = await self._search.runs(actor.scope, request.runs, app=name, attempted=True)
        report = Backtest(
            id=new_id("bt"),
            app=name,
            status="running" if version and runs else "finished",
            live_version=version and version.number,
            created_at=self._clock.utc(),
            created_by=actor.name,
            updated_at=self._clock.utc(),
            total=len(runs) if version else 0,
        )
        await self._save(report)
        if version is None or not runs:
            return report
        live_bundle = Bundle(await programs.files(version), version.manifest)
        live = Side(live_bundle, await programs.code_of(version).load_program())
        tenants = self._store.table(BACKTESTED_TENANTS)
        for tenant in {run["tenant"] for run in runs}:
            await tenants.put(f"{tenant}.{digest(report.id)}", 1, self._settings.retention)
        self._tasks.start(self._run(report, runs, live, Side(built.bundle, built.program)))
        return report

    async def _save(self, report: Backtest, **changes: object) -> None:
        report = report.model_copy(update={"updated_at": self._clock.utc(), **changes})
        await self._reports.put(digest(report.id), report, ttl=self._settings.retention)

    async def _run(self, report: Backtest, runs: list[Row], live: Side, candidate: Side) -> None:
        findings = Findings()

        async def judge_all() -> None:
            for run in runs:  # one at a time and at the lowest priority, so live traffic goes first
                findings.add(*await self._judge(run, live, candidate, report.live_version))

        work = asyncio.create_task(judge_all())
        try:
            while not work.done():
                await asyncio.wait([work], timeout=_HEARTBEAT_SECONDS)
                await self._save(report, done=sum(findings.counts.values()), counts=findings.counts)
            await work
            kept = max(1, int(self._settings.retention))
            await self._findings.put(
                self._findings.name(digest(report.id)), dumps(findings.listed()), kept
            )
            await self._save(report, status="finished", done=len(runs), counts=findings.counts)
        except Exception as error:
            known = isinstance(error, HookrunnerError)
            log.warning("A backtest stopped: %s", error, exc_info=not known)
            cause = error if known else "The service's log has the cause."
            with suppress(HookrunnerError):  # then its report goes stale, which also says so
                await self._save(report, status="failed", error=f"The backtest stopped. {cause}")
        finally:
            work.cancel()

    async def _judge(
        self, run: Row, live: Side, candidate: Side, live_version: int | None
    ) -> tuple[Example, Judgement]:
        try:
            fixture = await self._fixture(run)
        except (Conflict, NotFound) as error:
            event = await self._store.events.read(event_seq_of(run["id"]))
            about = (event.correlation_id, event.type) if event else ("", "")
            example = Example(correlation_id=about[0], run_id=run["id"], event_type=about[1])
            return example, ("cannot_tell", error.message, None)
        meta = fixture.meta
        example = Example(
            correlation_id=meta["correlation_id"], run_id=run["id"], event_type=meta["type"]
        )
        if fixture.recording in RECORDING_GAPS:
            return example, ("cannot_tell", RECORDING_GAPS[fixture.recording], None)
        before = await self._play(fixture, live)
        judgement = judge(fixture, before, await self._play(fixture, candidate), live_version)
        if judgement[0] in ("result_changed", "calls_changed"):
            judgement = unsteady(before, await self._play(fixture, live)) or judgement
        return example, judgement

    async def _play(self, fixture: Fixture, side: Side, background: bool = True) -> Played:
        execute = self._parts.programs.executor.run
        outcome, calls = await play_back(
            fixture, side.bundle, side.load_program, execute, background
        )
        played = Played(outcome, calls)
        # At the lowest priority, busy neighbours can use up its time. That is not the code's fault.
        starved = played.kind == "timeout" and outcome.cpu_ms < outcome.duration_ms / 2
        return await self._play(fixture, side, False) if background and starved else played

    def _current(self, report: Backtest) -> Backtest:
        if report.status == "running" and self._clock.utc() - report.updated_at > _ABANDONED:
            error = "The process that ran this backtest stopped. Start it again."
            return report.model_copy(update={"status": "failed", "error": error})
        return report

    async def get(self, actor: Actor, id: str) -> Backtest:
        actor.require("read code")
        report = await self._reports.get(digest(id))
        if report is None or not actor.may("read code", app=report.app):
            raise NotFound(f"There is no backtest {id[:80]!r}.")
        if report.status != "finished" or not report.total:
            return self._current(report)
        findings = loads(await self._findings.get(self._findings.name(digest(id))))
        return report.model_copy(
            update={"findings": [Finding.model_validate(each) for each in findings]}
        )

    async def page(
        self, actor: Actor, app: str | None = None, limit: int = 100, cursor: str | None = None
    ) -> Page[Backtest]:
        """Without their findings."""
        actor.require("read code", app=app)
        every = await self._reports.all()
        found = (
            self._current(x)
            for x in every
            if app in (None, x.app) and actor.may("read code", app=x.app)
        )
        return page_of(found, lambda each: each.id, limit, cursor, newest_first=True)

    async def close(self) -> None:
        await cancel(self._tasks)
