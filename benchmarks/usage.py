"""What the service's processes use, by kind, as the kernel counts it."""

from collections import Counter
from collections.abc import Callable

import psutil

KINDS = SERVICE, NATS, SNAPSHOTS, FORKS = "service process", "nats-server", "snapshots", "sandboxes"


class Usage:
    """A NATS server that the service did not start is looked for among this process's children."""

    def __init__(self, pid: int) -> None:
        self._service = psutil.Process(pid)

    def processes(self) -> list[tuple[str, psutil.Process]]:
        found = [(NATS, x) for x in psutil.Process().children() if x.name() == "nats-server"]
        parents = {self._service.pid: SERVICE}
        found.append((SERVICE, self._service))
        for process in self._service.children(recursive=True):  # parents come first
            try:
                if process.name() == "nats-server":
                    kind = NATS
                elif "runner.service.child" in process.cmdline():
                    kind = SERVICE
                else:
                    kind = SNAPSHOTS if parents.get(process.ppid()) == SERVICE else FORKS
            except psutil.NoSuchProcess:
                continue
            parents[process.pid] = kind
            found.append((kind, process))
        return found

    def _sum(self, read: Callable[[psutil.Process], float]) -> dict[str, float]:
        sums = dict.fromkeys(KINDS, 0.0)
        for kind, process in self.processes():
            try:
                sums[kind] += read(process)
            except (psutil.NoSuchProcess, psutil.AccessDenied):
                if kind != FORKS:  # only a fork may end at any moment
                    raise
        return sums

    def cpu_seconds(self) -> dict[str, float]:
        """A sandbox that has ended counts once its snapshot has reaped it."""
        own = self._sum(lambda process: sum(process.cpu_times()[:2]))
        reaped = self._sum(lambda process: sum(process.cpu_times()[2:4]))
        return own | {FORKS: own[FORKS] + reaped[SNAPSHOTS]}

    def rss(self) -> dict[str, float]:
        """In MB. A page that processes share counts for each of them."""
        return self._sum(lambda process: process.memory_info().rss / 1e6)

    def pss(self) -> dict[str, float]:
        """In MB. A shared page is split among all who map it, the benchmark included."""
        return self._sum(lambda process: process.memory_full_info().pss / 1e6)

    def descriptors(self) -> dict[str, float]:
        return self._sum(psutil.Process.num_fds)

    def counts(self) -> Counter[str]:
        return Counter(kind for kind, _ in self.processes())
