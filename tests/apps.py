"""Runs whole apps in this process, on a real transport, with or without the language layer."""

import asyncio
import ipaddress
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvloop

from runner.devtools.local.app import LocalApp
from runner.model.bundles import Bundle
from runner.model.text import dumps
from runner.runtime.accounts.supplies import NO_SUPPLIES
from runner.runtime.building import compile_app
from runner.runtime.memory import in_memory
from runner.runtime.network.transport import PooledTransport
from runner.runtime.toolbox import collect
from runner.sandbox.allowlist import allowed_modules
from runner.sandbox.job import Packages
from tests.harness import app_files
from tests.rewinding import executor_for

EXTENDED = 'stdlib = "extended"\n'
LOOPBACK = '[[network]]\nhost = "127.0.0.1"\n'
_PRIVATE = [ipaddress.ip_network("127.0.0.0/8")]


def raw_entry(port, host="127.0.0.1"):
    return f'[[network]]\nhost = "{host}"\ntcp = [{port}]\n'


def packages_in(folder, modules):
    """An app's dependencies, made of these modules' texts."""
    for name, text in modules.items():
        (folder / f"{name}.py").write_text(text)
    return Packages(str(folder), frozenset(modules))


class Apps:
    def __init__(self, runner, executor):
        self.wait = runner.run
        self.executor = executor

    async def attempt(
        self,
        code,
        manifest="",
        event=None,
        *,
        files=(),
        packages=None,
        rules="",
        proxy=None,
        private=_PRIVATE,
        tools=None,
        iparams=(),
        supplies=NO_SUPPLIES,
    ):
        bundle = Bundle.of(app_files("app", code, manifest) | dict(files))
        program = await compile_app(self.executor, bundle, packages)
        app = LocalApp(Path(), bundle, self.executor, _program=program)
        transport = PooledTransport(private, proxy)
        services = in_memory(transport, collect(tools or {}), rules)
        try:
            sent = app.event("test", dumps(event))
            return await app.run(sent, dict(iparams), services, supplies=supplies)
        finally:
            await transport.close()

    def run(self, *arguments, **options):
        return self.wait(self.attempt(*arguments, **options))

    def result(self, *arguments, **options):
        run = self.run(*arguments, **options)
        assert run.success, run.error.traceback or run.error
        return run.result


def messages(run):
    return [entry.message for entry in run.logs]


@contextmanager
def running_apps(allow=(), deny=(), way="forked", **options) -> Iterator[Apps]:
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        executor = executor_for(way)(allowed_modules(allow, deny), denied=deny, **options)
        try:
            yield Apps(runner, executor)
        finally:
            runner.run(executor.close())
