"""NATS with no service in between: servers of our own, and a plain client."""

import asyncio
import json
import secrets
import socket
import subprocess
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import nats

from runner.settings import Settings
from runner.store.nats.binary import find_or_fetch
from runner.store.nats.streams import RESULTS
from runner.store.nats.wire import Wire
from tests.harness import FINAL, eventually


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Cluster:
    """nats-server processes on loopback, with a password. `options` go into each one's config."""

    def __init__(self, folder, size=3, **options):
        self.folder, self.processes = Path(folder), {}
        self.folder.mkdir(parents=True, exist_ok=True)
        ports, password = free_ports(2 * size), "p" + secrets.token_hex(12)
        self.ports = {f"node{number}": ports[number] for number in range(size)}
        self.url = ",".join(f"nats://service:{password}@127.0.0.1:{x}" for x in ports[:size])
        routes = [f"nats://127.0.0.1:{port}" for port in ports[size:]]
        for (name, port), route in zip(self.ports.items(), ports[size:], strict=True):
            config = {
                "server_name": name,
                "listen": f"127.0.0.1:{port}",
                "log_file": str(self.folder / f"{name}.log"),
                "authorization": {"user": "service", "password": password},
                "jetstream": {
                    "store_dir": str(self.folder / name),
                    "sync_interval": "always",
                    "max_file_store": 1 << 40,
                },
            }
            if size > 1:
                config["cluster"] = {"name": "ours", "listen": f"127.0.0.1:{route}"}
                config["cluster"]["routes"] = routes
            (self.folder / f"{name}.conf").write_text(json.dumps(config | options, indent=2))

    def start(self, name):
        command = [find_or_fetch(Settings()), "-c", self.folder / f"{name}.conf"]
        self.processes[name] = process = subprocess.Popen(command)
        eventually(lambda: listens(self.ports[name]) or process.poll() is not None, 60)
        assert process.poll() is None, f"{name} stopped as it started"

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].wait()

    def __enter__(self):
        try:
            for name in self.ports:
                self.start(name)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in self.processes:
            self.kill(name)


@asynccontextmanager
async def connected(url, **options):
    async def ignore(_):
        pass

    options = {"error_cb": ignore, "reconnect_time_wait": 0.2} | options
    client = await nats.connect(url.split(","), **options)
    try:
        yield client
    finally:
        await client.close()


def on_wire(url, work, **options):
    """What `await work(wire)` gives."""

    async def run():
        async with connected(url, **options) as client:
            wire = Wire(client)
            await wire.open()
            return await work(wire)

    return asyncio.run(run())


def publish(url, messages, **options):
    """Each is a subject, a body and headers. Gives the acknowledgements."""

    async def run():
        async with connected(url, **options) as client:
            send = client.jetstream(timeout=30).publish
            return [await send(subject, body, headers=each) for subject, body, each in messages]

    return asyncio.run(run())


def send_many(server, tenant, events):
    messages = [(f"hooks.events.{tenant}.test", json.dumps(x).encode(), None) for x in events]
    return publish(server.nats_url, messages)


def stored(server, stream, subject=">"):
    async def read(wire):
        return [message async for message in wire.scan(stream, subject)]

    return on_wire(server.nats_url, read)


def results(server, tenant):
    """Every record that was published for a tenant, oldest first."""
    return [json.loads(x.data) for x in stored(server, RESULTS, f"hooks.results.{tenant}.>")]


def finals(server, tenant, count, seconds=90):
    """A tenant's final records, once there are at least `count`."""

    def enough():
        found = [each for each in results(server, tenant) if each["status"] in FINAL]
        return found if len(found) >= count else None

    return eventually(enough, seconds, f"{count} final outcome(s)")
