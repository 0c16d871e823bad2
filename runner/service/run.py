"""The service, from start to stop. Parts stop in the reverse of the order that they start in."""

import asyncio
import gc
import logging
import resource
import signal
import socket
import sys
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from typing import Any, Self

import uvloop
from pydantic import SecretStr

from runner.clock import Clock, StoreClock
from runner.devtools.workbench.bench import Bench
from runner.errors import HookrunnerError, SetupError, Unavailable
from runner.operations.gauges import Gauges
from runner.operations.health import Health
from runner.operations.herald import Herald
from runner.operations.housekeeping import Housekeeping
from runner.operations.notices import NoticeWebhook
from runner.operations.parts import Parts
from runner.operations.registry import Operations
from runner.runtime.accounts.accounts import Accounts
from runner.runtime.awaited import AwaitedEvents
from runner.runtime.context import Services
from runner.runtime.governance.governor import Governor
from runner.runtime.network.transport import PooledTransport
from runner.runtime.pacing import Paces
from runner.runtime.programs import Programs
from runner.runtime.toolbox import load_tools
from runner.sandbox.allowlist import allowed_modules
from runner.sandbox.executor import Executor
from runner.sandbox.layers import libc_problem, missing_layers
from runner.service import folder, web
from runner.service.children import worker_processes
from runner.settings import Settings, cores
from runner.store.collections import STATE, STEPS
from runner.store.connection import connect
from runner.store.index.follower import Index
from runner.store.index.search import Search
from runner.store.ledger import Ledger
from runner.store.nats import binary
from runner.store.nats.embedded import EmbeddedNats
from runner.store.retention import Retention
from runner.tasks import cancel
from runner.telemetry.export import Export
from runner.telemetry.logs import configure_logging
from runner.telemetry.metrics import Metrics
from runner.web.api.app import build_app
from runner.web.console.site import add_console
from runner.worker.worker import Worker, memory_budget_of

log = logging.getLogger(__name__)

DEFAULT_PORT = 8080


def _check(settings: Settings) -> None:
    if sys.platform != "linux":
        raise SetupError(
            "The service needs Linux. `run`, `check` and the client commands work here."
        )
    if settings.role != "all" and settings.nats_url is None:
        raise SetupError(
            f"--role {settings.role} needs --nats-url, so that the processes share a store."
        )
    if problem := libc_problem():
        raise SetupError(problem)
    for layer, why in missing_layers().items():
        if layer not in settings.allow_missing_layers:
            raise SetupError(
                f"The sandbox's {layer} layer does not work here: {why}. To run handlers without "
                f"it, and trust them, use --allow-missing-layers {layer}."
            )
        log.warning("Running without the sandbox's %s layer.", layer)


class Service:
    """One process of the service.

    `worker_id` is given only to a further worker process, whose parent holds the data folder.
    """

    def __init__(
        self, settings: Settings, worker_id: str | None = None, clock: Clock | None = None
    ) -> None:
        self.settings = settings
        self._worker_id = worker_id or ""
        self._is_child = worker_id is not None
        self._clock = clock or StoreClock()
        self.connection: dict[str, str | None] = {"api_url": None, "token": None}
        self.stopping = asyncio.Event()
        self.failure: BaseException | None = None
        self._stack = AsyncExitStack()
        self._gauges: Gauges | None = None
        self._children: list[str] = []

    async def __aenter__(self) -> Self:
        try:
            await self._start()
        except BaseException:
            await self._stack.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stopping.set()
        await self._stack.aclose()

    async def _start(self) -> None:
        settings = self.settings
        stack = self._stack
        _check(settings)
        self._tools = load_tools(settings.tools)
        lock = -1
        listener = None
        previous_token = None
        if not self._is_child:
            lock = stack.enter_context(folder.locked(settings.data))
            listener = self._listen()
            self._worker_id = folder.worker_id_of(settings.data)
            previous_token = folder.take_previous_token(settings.data)
        self._export = Export()
        stack.callback(self._export.close)
        self._metrics = Metrics(self._export.meter)
        await self._open_store(lock)
        operations = None if settings.role == "worker" else await self._start_api(previous_token)
        if settings.role != "api":
            await self._start_workers()
        if listener is not None:
            app = build_app(
                operations, self._metrics, self._check_ready, self._scrape, self.stopping
            )
            if operations is not None:
                add_console(app, settings.public_url)
            await stack.enter_async_context(web.serving(app, listener))
            self.connection["api_url"] = web.url_of(listener)
        if not self._is_child:
            folder.write_connection(settings.data, self.connection)

    def _listen(self) -> socket.socket | None:
        """A worker listens only if it is given a port."""
        port = self.settings.port
        if port is None and self.settings.role == "worker":
            return None
        bound = web.bind(self.settings.host, DEFAULT_PORT if port is None else port)
        return self._stack.enter_context(bound)

    async def _open_store(self, lock: int) -> None:
        settings = self.settings
        stack = self._stack
        nats = None
        if settings.nats_url is not None:
            self.connection["nats_url"] = url = settings.nats_url.get_secret_value()
        else:
            nats = EmbeddedNats(
                await asyncio.to_thread(binary.find_or_fetch, settings), settings, lock
            )
            stack.push_async_callback(nats.stop)
            await nats.start()
            self._keep_running(nats.keep_alive())
            self.connection["nats_url"] = url = nats.url()
            self.connection |= {
                f"nats_{user}_url": nats.url(user) for user in ("publisher", "reader")
            }
        self._store = store = await connect(settings, url, self._clock)
        stack.push_async_callback(store.close)
        if nats is not None and nats.was_cut_short:
            await store.log_ends()
        self._health = Health(store, settings.role, nats, self._metrics)
        stack.push_async_callback(self._health.stop)
        await self._health.start()
        self._keep_running(self._health.run())
        allowed = allowed_modules(settings.allow_modules, settings.deny_modules)
        executor = Executor(
            allowed,
            denied=settings.deny_modules,
            hash_seed=store.layout.hash_seed,
            idle_seconds=settings.snapshot_idle,
            snapshot_memory=memory_budget_of(settings) / 4,
            cores=cores() if settings.reuse_processes else 0,
        )
        self._programs = Programs(
            store, executor, settings.data / "packages", settings.allow_packages
        )
        stack.push_async_callback(self._programs.close)
        self._governor = Governor(
            store.table,
            self._clock,
            settings.approval_expiry,
            store.catalog,
            price_per_run=settings.price_per_run,
        )
        self._transport = PooledTransport(settings.allow_private_networks, settings.proxy_url)
        stack.push_async_callback(self._transport.close)
        self._accounts = Accounts(store, self._transport)
        stack.push_async_callback(self._accounts.grants.close)

    def _keep_running(self, work: Coroutine[Any, Any, None]) -> None:
        """If it ever ends, the service stops rather than run without it."""

        def ended(task: "asyncio.Task[None]") -> None:
            if not task.cancelled():
                self.failure = task.exception()
                log.error("Stopping, since this process cannot go on: %s", self.failure)
                self.stopping.set()

        task = asyncio.create_task(work)
        task.add_done_callback(ended)
        self._stack.push_async_callback(cancel, [task])

    async def _start_api(self, previous_token: str | None) -> Operations:
        settings = self.settings
        index = Index(self._store, settings.data / "index" / "index.sqlite", settings.store_size)
        self._stack.callback(index.close)
        self._health.watch("index", lambda: index.trouble)
        search = Search(index)
        retention = Retention(self._store, search, settings)
        self._stack.push_async_callback(retention.close)
        parts = Parts(
            self._store,
            search,
            retention,
            Ledger(self._store, search),
            self._health,
            self._programs,
            self._governor,
            self._accounts,
            settings,
            frozenset(self._tools),
        )
        operations = Operations(parts)
        herald = Herald(parts, operations.installations.views)
        self._gauges = Gauges(parts, self._metrics, herald)
        self._stack.push_async_callback(operations.backtests.close)
        self._stack.push_async_callback(operations.background_replays.close)
        self.connection["token"] = await operations.tokens.ensure_operator(previous_token)
        if settings.policy_file is not None:
            await operations.rules.load(settings.policy_text(), str(settings.policy_file))
        await index.check_against_store()
        self._keep_running(index.follow())
        housekeeping = Housekeeping(parts, self._metrics)
        await housekeeping.start()
        self._keep_running(housekeeping.run())
        if settings.notice_url is not None:
            webhook = NoticeWebhook(parts)
            await webhook.start()
            self._keep_running(webhook.keep_posting())
        self._keep_running(self._gauges.run())
        self._keep_running(herald.keep_telling())
        self._keep_running(operations.canaries.keep_watching())
        self._keep_running(operations.usage.keep_storing())
        return operations

    def _services(self) -> Services:
        store = self._store
        return Services(
            transport=self._transport,
            state=store.table(STATE),
            steps=store.table(STEPS),
            tools=self._tools,
            governor=self._governor,
            send_event=store.delayed.send,
            clock=self._clock,
            awaited=AwaitedEvents(store.events),
            keyring=store.keyring,
            paces=Paces(self._clock),
        )

    async def _start_workers(self) -> None:
        settings = self.settings
        store = self._store
        stack = self._stack
        services = self._services()
        sandboxes = settings.data / "sandboxes" / self._worker_id
        bench = Bench(store, self._programs, services, settings, sandboxes)
        stack.callback(bench.stop)
        await bench.start()
        if not self._is_child:
            processes = min(settings.workers or max(1, cores() // 3), store.layout.partitions)
            self._children = [f"{self._worker_id}-{number}" for number in range(1, processes)]
            share = memory_budget_of(settings) // processes
            settings = settings.model_copy(update={"memory_budget": share})
        worker = Worker(
            self._worker_id,
            store,
            self._programs,
            services,
            self._accounts,
            settings,
            self._metrics,
            self._export,
        )
        self._health.watch("backlog", lambda: worker.trouble)
        for_children = {"role": "worker", "nats_url": SecretStr(self.connection["nats_url"] or "")}
        children = await stack.enter_async_context(AsyncExitStack())
        await children.enter_async_context(
            worker_processes(settings.model_copy(update=for_children), self._children)
        )

        async def drain() -> None:
            await asyncio.gather(worker.stop(), children.aclose())

        async def own_metrics(*_: object) -> str:
            return self._metrics.render().decode()

        await store.calls.offer(f"metrics.{self._worker_id}", own_metrics)
        await worker.start()
        stack.push_async_callback(drain)

    async def _check_ready(self) -> None:
        if self.stopping.is_set():
            raise Unavailable("The service is stopping.")
        if obstacle := self._health.obstacle:
            raise Unavailable(obstacle)
        await self._store.catalog.sync()

    async def _scrape(self) -> bytes:
        others = {}
        try:
            if self._gauges is not None and not self._health.obstacle:
                await self._gauges.measure()
            for child in () if self._health.obstacle else self._children:
                number = child.rpartition("-")[2]
                others[number] = await self._store.calls.call(f"metrics.{child}", {}, timeout=2)
        except HookrunnerError as error:
            log.debug("Some metrics are out of date: %s", error)
        return self._metrics.render(others)


def run_until_signalled(service: Service, on_ready: Callable[[Service], object] = id) -> None:
    """The first SIGINT or SIGTERM drains the runs in flight. A second ends the process."""
    configure_logging(service.settings.log_level)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    async def run() -> None:
        def stop() -> None:
            log.info("Stopping, once the runs in flight have ended.")
            service.stopping.set()
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)

        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop)
        async with service:
            gc.freeze()  # all that was loaded stays, so later collections need not walk it
            gc.set_threshold(10_000)
            on_ready(service)
            await service.stopping.wait()
        if service.failure is not None:
            raise service.failure

    uvloop.run(run())
