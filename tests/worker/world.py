"""Real workers on a store in memory and in virtual time. Handlers follow their event's `plan`."""

import asyncio
import secrets
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import NamedTuple

from runner.model.catalog import ALL, App, Installation, StoredRules, Version
from runner.model.events import Event
from runner.model.manifest import Manifest
from runner.model.outcome import Fault, Outcome
from runner.model.runs import FINAL, Lane
from runner.model.text import dumps, loads
from runner.model.waits import EVENT, TIME, Wait
from runner.runtime.accounts.accounts import Accounts
from runner.runtime.attempt import ENDINGS, outcome_of
from runner.runtime.awaited import AwaitedEvents
from runner.runtime.context import Services
from runner.runtime.governance.governor import Governor
from runner.runtime.pacing import Paces
from runner.runtime.programs import Programs
from runner.runtime.toolbox import collect
from runner.sandbox.job import Suspension
from runner.sandbox.pool import SnapshotPool
from runner.sandbox.reuse import RewinderPool
from runner.store import erasure, journal, results
from runner.store.collections import STATE, STEPS
from runner.store.nats import streams
from runner.telemetry.metrics import Metrics
from runner.worker.worker import Worker
from tests.clocks import DAY, MovableClock, VirtualLoop
from tests.store.memory import JetStream, settings

APP = "app"
HOUR = 3600
STEPS_OF_A_PLAN = ["slow", "retry", "sleep", "approve", "await", "call", "state", "emit", "fail"]
_MANIFEST = {
    "name": APP,
    "on": [{"events": ["work"], "order_by": "key"}],
    "waits_for": ["paid"],
    "tools": ["ping"],
    "retry": {"attempts": 100},
    "record": False,
}
_RULES = '[[rule]]\nname = "all"\naction = "billing"\neffect = "require_approval"'


async def _ping():
    return None


_TOOLS = collect({"ping": _ping})
_METRICS = Metrics()


@dataclass
class Process:
    id: str
    wire: object
    worker: Worker = None
    dead: bool = False


class Tick(NamedTuple):
    tenant: str
    run_id: str
    scheduled_at: str
    previous_at: str | None


class _Programs(Programs):
    async def _program(self, version):
        return None

    async def ready(self, version):
        pass

    def warm_soon(self, version):
        pass


class _Handlers:
    """Stands where the sandbox does."""

    def __init__(self, world, process):
        self._world = world
        self._process = process
        self.rewinders = RewinderPool(SnapshotPool(idle_seconds=1), cores=1)

    async def run(self, job, host, transcript, on_start):
        if self._process.dead:
            await asyncio.Future()
        self._world.note_start(job.meta, loads(job.body))
        try:
            for place, step in enumerate(loads(job.body).get("plan", self._world.plan_of_a_tick)):
                await asyncio.sleep(0.01)
                if outcome := await self._step(step, place, job.meta, host):
                    return outcome
        except ENDINGS as ending:
            return outcome_of(ending)
        return Outcome(result="done")

    async def _step(self, step, place, meta, host):
        world = self._world
        now = world.clock.now()
        name = (meta["run_id"], place)
        match step:
            case "slow":
                await asyncio.sleep(3)
            case "fail":
                return Outcome.failure("fail", "No.")
            case "retry" if meta["attempt"] == 1:
                return Outcome(error=Fault(kind="retry", message="Later."), retry_after=HOUR)
            case "sleep":
                self._wait(world.waits.setdefault(name, Wait(TIME, until=now + HOUR)))
            case "await":
                asked = {"name": str(place), "type": "paid", "match": {}, "timeout": 30 * DAY}
                await host.answer("wait_for", asked, b"")
            case {"await": match}:
                asked = {"name": str(place), "type": "paid", "match": match, "timeout": 30 * DAY}
                found = await host.answer("wait_for", asked, b"")
                world.awaited[name] = found and loads(found["body"])
            case "approve":
                await host.answer(
                    "policy.enforce", {"action": "billing", "context": {"n": place}}, b""
                )
            case "call":
                await host.answer("tool", {"name": "ping", "arguments": {}}, b"")
            case "state":
                setting = {
                    "key": "k",
                    "value": "v",
                    "ttl": None,
                    "if_absent": False,
                    "secret": True,
                }
                await host.answer("state.set", setting, b"")
            case "emit":
                await host.answer("emit", {"type": "t", "data": 1, "delay": DAY, "key": "k"}, b"")
        return None

    def _wait(self, wait, tenant=None):
        if not self._world.is_over(wait, tenant):
            raise Suspension(wait, "It waits.")


class World:
    """Its methods block while virtual time passes. Use it in a `with`."""

    def __init__(self):
        self._loop = VirtualLoop()
        self._loop.set_exception_handler(lambda _, context: self.faults.append(context))
        self.clock = MovableClock(self._loop)
        self.faults = []
        self.waits = {}
        self.awaited = {}
        self.plan_of_a_tick = []
        self.ticks = []
        self.start_times = []
        self.starts = []
        """The run and the attempt of each handler that has started."""
        self.results = []
        self.late = set()
        """The places of the results that a cut connection held up."""
        self.journaled = set()
        self.processes = {}
        self.on_start = lambda meta: None
        self._every_process = []
        self.do(self._set_up())

    def do(self, work):
        return self._loop.run_until_complete(work)

    def begin(self, work):
        """In the background."""
        self._background = self._loop.create_task(work)
        return self._background

    async def _set_up(self):
        self.jetstream = JetStream(self.clock)
        self.jetstream.on_store = self._note_stored
        self.store = await self.jetstream.connect()
        self.approvals = self._governor(self.store).approvals
        await self.store.catalog.rules.put(ALL, "current", StoredRules(text=_RULES))
        await self._deploy(1, Manifest.model_validate(_MANIFEST))

    async def _deploy(self, number, manifest):
        about = {"lone_file": False, "bundle": f"v{number}", "created_by": "test"}
        version = Version(
            app=APP, number=number, manifest=manifest, created_at=self.clock.utc(), **about
        )
        await self.store.catalog.versions.put(APP, number, version)
        app = App(name=APP, owner=None, live=number, live_since=self.clock.now())
        await self.store.catalog.apps.put(ALL, APP, app)

    def deploy(self, number, **changes):
        """The changes may be keys of a later release."""
        self.do(self._deploy(number, _MANIFEST | changes))

    def _governor(self, store):
        return Governor(store.table, self.clock, 3 * DAY, store.catalog)

    def _note_stored(self, stream, message, late):
        if stream == streams.RESULTS:
            self.results.append(results.decode(message))
            if late:
                self.late.add(message.seq)
        elif stream == streams.JOURNAL:
            self.journaled |= {run.id for run in journal.decode(message).runs}

    def note_start(self, meta, event):
        self.start_times.append(self.clock.now())
        if "scheduled_at" in event:
            self.ticks.append(Tick(meta["tenant"], meta["run_id"], **event))
        self.starts.append((meta["run_id"], meta["attempt"]))
        self.on_start(meta)

    def is_over(self, wait, tenant):
        if wait.until <= self.clock.now():
            return True
        paid = self.jetstream.matching(
            streams.EVENTS, f"events.*.{tenant}.hooks.paid", wait.after + 1
        )
        return wait.kind == EVENT and bool(paid)

    # Workers.

    def start(self, id="one"):
        self.do(self._start(id))
        return self.processes[id]

    async def _start(self, id):
        store = await self.jetstream.connect()
        process = self.processes[id] = Process(id, store.wire)
        self._every_process.append(process)
        services = Services(
            transport=None,
            state=store.table(STATE),
            steps=store.table(STEPS),
            tools=_TOOLS,
            governor=self._governor(store),
            send_event=store.delayed.send,
            clock=self.clock,
            keyring=store.keyring,
            awaited=AwaitedEvents(store.events),
            paces=Paces(self.clock),
        )
        programs = _Programs(store, _Handlers(self, process), settings().data, [])
        export = SimpleNamespace(handler_logs=lambda *_: None)
        accounts = Accounts(store, None)
        process.worker = Worker(
            id, store, programs, services, accounts, settings(), _METRICS, export
        )
        await process.worker.start()

    def kill(self, id="one"):
        """Its tasks stay, but nothing that they do has any effect."""
        process = self.processes.pop(id)
        process.dead = True
        process.wire.cut()

    def stop(self, id="one"):
        process = self.processes.pop(id)
        process.wire.mend()
        self.do(process.worker.stop())
        self._every_process.remove(process)

    # Time.

    def pass_time(self, seconds):
        self.do(asyncio.sleep(seconds))

    def jump(self, seconds):
        self._loop.call_soon(self.clock.jump, seconds)
        self.pass_time(0.5)

    # What people do.

    def lane(self, tenant):
        installation = self.store.catalog.installations.get(tenant, APP)
        return Lane(tenant, APP, installation.id) if installation else None

    def install(self, tenant="acme"):
        now = self.clock.utc()
        installation = Installation(
            id=secrets.token_hex(8),
            tenant=tenant,
            app=APP,
            after=self.jetstream.last_seqs[streams.EVENTS],
            after_time=self.clock.now(),
            sealed=self.store.keyring.seal({}, f"iparams/{tenant}/{APP}"),
            created_at=now,
            updated_at=now,
        )
        self.do(self.store.catalog.installations.put(tenant, APP, installation))

    def uninstall(self, tenant="acme"):
        self.do(erasure.uninstall(self.store, self.lane(tenant)))

    def set_paused(self, paused, tenant="acme"):
        def change(old):
            resumed_at = self.clock.now() if old.paused and not paused else old.resumed_at
            return old.model_copy(update={"paused": paused, "resumed_at": resumed_at})

        self.do(self.store.catalog.installations.update(tenant, APP, change))

    def send(self, *plan, key=None, tenant="acme", id=None, type="work"):
        """Gives the ID of the event's run."""
        id = id or secrets.token_hex(8)
        event = Event(tenant, type, "platform", id, id, dumps({"key": key, "plan": plan}))
        stored, _ = self.do(self.store.events.append(event))
        return replace(event, seq=stored.seq).run_id(APP)

    def send_paid(self, tenant="acme", **fields):
        self.do(self.store.wire.append(f"hooks.events.{tenant}.paid", dumps(fields)))

    def decide_all(self, approved=True, wake=True):
        for approval in self.do(self.approvals.all()):
            if approval.status == "pending":
                self.do(self.approvals.decide(approval.id, approved, "operator", ""))
                if wake:
                    self.ask(self.store.partitions.wake(approval.tenant, approval.run_id))

    def ask(self, call):
        """A worker's answer, or its error."""
        return self.do(self._answer(call))

    async def _answer(self, call):
        [answer] = await asyncio.gather(call, return_exceptions=True)
        return answer

    # What has happened.

    def results_of(self, run_id):
        return [each for each in self.results if each.result.run_id == run_id]

    def statuses(self, run_id):
        return [each.result.status for each in self.results_of(run_id)]

    def has_ended(self, run_id):
        return any(status in FINAL for status in self.statuses(run_id))

    def left_of(self, lane):
        """The subjects of an installation's state and delayed events."""
        stored = [*self.jetstream.messages[streams.STATE], *self.jetstream.messages[streams.LATER]]
        return [each.subject for each in stored if lane.installation in each.subject]

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        faults = list(self.faults)
        self.do(self._close())
        self._loop.close()
        assert kind is not None or not faults, faults

    async def _close(self):
        for process in self._every_process:
            process.worker._parts.scheduler.close()
            await process.wire.close()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        await self._loop.shutdown_asyncgens()
        await asyncio.sleep(0.001)  # a generator that was just dropped is closed by a new task
        for process in self._every_process:
            parts = process.worker._parts
            for part in (parts.timers, parts.event_cache, parts.backlog):
                part.close()
