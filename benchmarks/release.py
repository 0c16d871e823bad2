"""The typical job on this build and on the first release, which is taken from git's history.

Both services run throughout, and take turns. One burst is dealt over 1,000 installations, so that
none of them is busy. A lone event comes 100 ms after the result of the last.
"""

import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from benchmarks import billing, fleet
from benchmarks.jobs import TYPICAL
from benchmarks.report import Plan, Report, percentile, ratios
from benchmarks.service import indexed, running, scratch
from benchmarks.traffic import invoices
from benchmarks.vendor import vendor
from tests.harness import ROOT

RELEASE = "18ca837"
_THIS = "this build"
_INSTALLATIONS = 1000
_EVENTS = 2000
_LONE_EVENTS = 50
_PAUSE_SECONDS = 0.1


def _check_out(folder: Path) -> bool:
    archive = subprocess.run(["git", "archive", RELEASE, "runner"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        return False
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    folder.chmod(0o755)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return True


async def measure(plan: Plan, report: Report) -> None:
    tenants = [f"tenant{number}" for number in range(plan.size(_INSTALLATIONS))]
    count = plan.size(_EVENTS, 300)
    async with AsyncExitStack() as stack:
        checkout = stack.enter_context(scratch())
        if not _check_out(checkout):
            report.note("The first release", f"skipped: git does not have {RELEASE}")
            return
        module = TYPICAL.module(stack.enter_context(vendor()))
        builds = {}
        for name, path in ((_THIS, ROOT), (RELEASE, checkout)):
            builds[name] = await stack.enter_async_context(running(env={"PYTHONPATH": str(path)}))
            server, traffic = builds[name]
            server.setup("billing", module, TYPICAL.manifest)
            await fleet.install(server, ((tenant, "billing") for tenant in tenants))
            await traffic.lone_events("billing", 1)
        rates = {name: [] for name in builds}
        waits = {name: [] for name in builds}
        for number in range(2 * plan.rounds - 1):
            for name in builds if number % 2 else reversed(builds):
                server, traffic = builds[name]
                burst = invoices(tenants, count)
                rates[name].append(await traffic.burst(burst, billing.answers(count)))
                await indexed(server)
                lone = plan.size(_LONE_EVENTS, 10)
                samples = await traffic.lone_events("billing", lone, pause=_PAUSE_SECONDS)
                waits[name].append(percentile(samples, 50))
    dealt = f"Typical, over {len(tenants):,} installations"
    for name in builds:
        report.figure(f"{dealt}: {name}", rates[name], "events/s")
    faster = ratios(rates[_THIS], rates[RELEASE])
    report.figure(f"{dealt}: against {RELEASE}", faster, "times", at_least=1.5)
    alone = "A lone typical event, p50"
    for name in builds:
        report.figure(f"{alone}: {name}", waits[name], "ms")
    sooner = ratios(waits[_THIS], waits[RELEASE])
    report.figure(f"{alone}: against {RELEASE}", sooner, "times", under=0.5)
