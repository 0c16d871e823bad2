"""What the tests of fixtures and backtests share."""

from tests.harness import app_files, eventually

CALLS_OUT = """
[iparams.url]
type = "url"

[[network]]
iparam = "url"
"""


def finished(client, started, seconds=240):
    def report():
        return (report := client.backtest(started.id)).status != "running" and report

    return eventually(report, seconds, "the backtest's end")


def backtest(client, name, code, manifest="", runs=100):
    return finished(client, client.start_backtest(app_files(name, code, manifest), runs))


def counts(report):
    return {verdict: count for verdict, count in report.counts.items() if count}
