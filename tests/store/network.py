"""A NATS cluster in which one node can be cut off from the others, while it keeps its clients.

The routes between each two nodes go through a relay process. A cut freezes the relays, so nothing
is refused or reset: the bytes just stop, as they do when a cable is pulled.
"""

import asyncio
import json
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from itertools import combinations

import psutil

from tests.harness import ROOT, eventually
from tests.store.direct import Cluster, connected

_MOST_STARTS = 40


class RelayedCluster(Cluster):
    """Three nodes. `with cluster.cut_off(name):` parts one from the other two."""

    def __init__(self, folder, **options):
        super().__init__(folder, **options)
        self._relays = {}
        self._stack = ExitStack()

    def __enter__(self):
        try:
            self._reroute()
        except BaseException:
            self._stack.close()
            raise
        return super().__enter__()

    def __exit__(self, *_):
        super().__exit__()
        self._stack.close()

    def _reroute(self):
        files = {name: self.folder / f"{name}.conf" for name in self.ports}
        configs = {name: json.loads(file.read_text()) for name, file in files.items()}
        # Nodes tell each other where they listen, and would dial that address past the relays.
        # So they all name a port that is ours, and that takes no connection.
        dead_end = self._stack.enter_context(socket.socket())
        dead_end.bind(("127.0.0.1", 0))
        for config in configs.values():
            config["cluster"]["advertise"] = f"127.0.0.1:{dead_end.getsockname()[1]}"
            config["cluster"]["routes"] = []
        for pair in combinations(configs, 2):
            self._relays[pair] = self._start_relay(*(configs[name]["cluster"] for name in pair))
        for name, file in files.items():
            file.write_text(json.dumps(configs[name], indent=2))

    def _start_relay(self, one, other):
        """Give each of two nodes a route to the other, through one process."""
        targets = {}
        for source, target in ((one, other), (other, one)):
            listener = self._stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            source["routes"].append(f"nats://127.0.0.1:{listener.getsockname()[1]}")
            targets[listener.fileno()] = int(target["listen"].rpartition(":")[2])
        command = [sys.executable, "-m", "tests.store.network", json.dumps(targets)]
        relay = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, pass_fds=list(targets))
        self._stack.enter_context(relay)
        self._stack.callback(relay.kill)
        return relay

    def url_of(self, name):
        return self.url.split(",")[list(self.ports).index(name)]

    def nodes_of(self, server):
        """The nodes to which a `Server` is connected now."""
        connections = psutil.Process(server.process.pid).net_connections("tcp")
        ports = {x.raddr.port for x in connections if x.status == psutil.CONN_ESTABLISHED}
        return {name for name, port in self.ports.items() if port in ports}

    def move_to(self, server, name):
        """Restart a `Server` until it picks this node. It picks among its URLs by chance."""
        for _ in range(_MOST_STARTS):
            if self.nodes_of(server) == {name}:
                return
            server.stop()
            server.start()
        raise AssertionError(f"{_MOST_STARTS} starts did not bring the service to {name} alone")

    def hearers_of(self, name):
        """The nodes whose clients get what is published on this one, within a second."""
        hearers = set()

        async def listen(node):
            async with connected(self.url_of(node), allow_reconnect=False) as client:
                subscription = await client.subscribe("anyone.there")
                with suppress(TimeoutError):
                    await subscription.next_msg(timeout=1)
                    hearers.add(node)

        async def call():
            async with connected(self.url_of(name), allow_reconnect=False) as client:
                listening = asyncio.gather(*map(listen, self.ports))
                while not listening.done():
                    await client.publish("anyone.there")
                    await asyncio.sleep(0.05)
                await listening

        asyncio.run(call())
        return hearers

    def wait_until_whole(self):
        def is_whole():
            return all(self.hearers_of(name) == set(self.ports) for name in self.ports)

        eventually(is_whole, 60, "a route between each two nodes")

    @contextmanager
    def cut_off(self, name):
        """Use `hearers_of` to see that the cut holds."""
        relays = [relay for pair, relay in self._relays.items() if name in pair]
        for relay in relays:
            relay.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            for relay in relays:
                relay.send_signal(signal.SIGCONT)


def _in_thread(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _copy(source, target):
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 18):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def _join(caller, port):
    with caller, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as called:
        answers = _in_thread(_copy, called, caller)
        _copy(caller, called)
        answers.join()


def _relay(listener, port):
    while True:
        caller, _ = listener.accept()
        _in_thread(_join, caller, port)


if __name__ == "__main__":
    for descriptor, port in json.loads(sys.argv[1]).items():
        _in_thread(_relay, socket.socket(fileno=int(descriptor)), port)
    sys.stdin.read()  # ends when the cluster's own process does
