"""What can be checked of deploy/ with no container engine, cluster or init system."""

import json
import os
import re
import shutil
import subprocess

import pytest

from runner.service import web
from runner.settings import Settings
from runner.store.nats import wire
from runner.store.nats.binary import find_or_fetch
from runner.store.nats.embedded import PERMISSIONS
from runner.telemetry import export
from runner.telemetry.metrics import _METRICS, Metrics
from runner.worker import partition
from tests.harness import ROOT, Server

DEPLOY = ROOT / "deploy"
GUIDE = "".join((ROOT / "docs" / page).read_text() for page in ("operating.md", "on-call.md"))
FILES = {
    str(path.relative_to(DEPLOY)): path.read_text()
    for path in DEPLOY.rglob("*")
    if path.is_file() and not path.name.startswith(".")
}
EVERYTHING = "\n".join([GUIDE, *FILES.values()])
FILTERING = """
import errno, pyseccomp

rules = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.EPERM))
for name in {calls!r}:
    if pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name) != -1:
        rules.add_rule(pyseccomp.ALLOW, name)
rules.load()
"""


@pytest.fixture
def secrets_file(tmp_path):
    subprocess.run([shutil.copy(DEPLOY / "make-secrets.sh", tmp_path)], check=True)
    return tmp_path / ".env"


def values_in(file):
    return dict(line.split("=") for line in file.read_text().split())


def test_every_setting_that_is_named_exists():
    named = {x.lower() for x in re.findall(r"(?<!\.)HOOKRUNNER_([A-Z_]+)", EVERYTHING)}
    assert "nats_url" in named and named <= set(Settings.model_fields)


def test_every_metric_and_label_that_is_named_exists():
    metrics = Metrics()
    for name, (_, labels, _) in _METRICS.items():
        metrics.record(name, 1, *labels)
    series = dict(re.findall(r"^(hookrunner_\w+)(\S*) ", metrics.render().decode(), re.M))
    queries = FILES["alerts.yaml"] + FILES["dashboard.json"]
    for name, selector in re.findall(r"(hookrunner_\w+)({.*?})?", queries):
        assert name in series
        assert all(f'{label}="' in series[name] for label in re.findall(r"(\w+)[=!]", selector))
    for name in _METRICS:
        assert f"hookrunner_{name}" in FILES["dashboard.json"] and f"`{name}" in GUIDE


def test_the_autoscaler_reads_a_metric_that_the_rules_record():
    [metric] = re.findall(r'metric: {name: "(.*)"}', FILES["kubernetes/worker.yaml"])
    assert f"record: {metric}\n" in FILES["alerts.yaml"]


def test_the_files_assume_the_default_number_of_partitions():
    assumed = re.findall(r"(\d+) # the `partitions` setting", EVERYTHING)
    assert assumed == [str(Settings.model_fields["partitions"].default)] * 2


def wait_before_stop(role):
    manifest = FILES[f"kubernetes/{role}.yaml"]
    found = re.search(r'preStop:.*\n\s+exec: {command: \[sleep, "(\d+)"\]}', manifest)
    return int(found[1]) if found else 0


@pytest.mark.parametrize("role", ["api", "worker"])
def test_only_pods_behind_a_service_wait_before_they_stop(role):
    takes_traffic = "kind: Service\n" in FILES[f"kubernetes/{role}.yaml"]
    assert (wait_before_stop(role) > 0) == takes_traffic


@pytest.mark.parametrize("role", ["api", "worker"])
def test_the_grace_period_covers_the_wait_and_the_longest_stop(role):
    assert "HOOKRUNNER_DRAIN_TIMEOUT" not in "".join(FILES.values())
    steps = [
        wait_before_stop(role),
        web._FINISH_SECONDS,
        Settings.model_fields["drain_timeout"].default,
        partition._HAND_BACK_SECONDS,
        wire._CLOSE_SECONDS,
        export._FLUSH_SECONDS,
    ]
    margin = 10  # for the steps that have no timeout of their own
    [grace] = re.findall(r"terminationGracePeriodSeconds: (\d+)", FILES[f"kubernetes/{role}.yaml"])
    assert sum(steps) + margin <= int(grace)


def test_every_panel_has_a_query_and_a_place_of_its_own():
    panels = json.loads(FILES["dashboard.json"])["panels"]
    assert all(panel["targets"][0]["expr"] for panel in panels)
    assert len({(x["gridPos"]["x"], x["gridPos"]["y"]) for x in panels}) == len(panels)


def test_the_secrets_are_private_complete_and_never_replaced(secrets_file):
    made = values_in(secrets_file)
    assert secrets_file.stat().st_mode & 0o777 == 0o600
    assert set(made) == set(re.findall(r"\$\{(\w+)", FILES["compose.yaml"]))
    assert set(made) == set(re.findall(r"name: secrets, key: (\w+)", EVERYTHING))
    assert len(set(made.values())) == len(made) and min(map(len, made.values())) >= 32
    again = subprocess.run([secrets_file.with_name("make-secrets.sh")], capture_output=True)
    assert again.returncode and values_in(secrets_file) == made


def test_nats_server_accepts_the_clusters_configuration(secrets_file):
    node = {"NATS_NAME": "nats-1", "NATS_ROUTES": '["nats://route:password@nats-2:6222"]'}
    done = subprocess.run(
        [find_or_fetch(Settings()), "-t", "-c", DEPLOY / "nats.conf"],
        env=values_in(secrets_file) | node,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def test_the_clusters_users_have_the_permissions_of_the_embedded_servers():
    users = re.findall(
        r"^    { user: (\w+), password: \S+\s+(?:permissions: ({.*?}))?",
        FILES["nats.conf"],
        re.M | re.S,
    )
    assert {user: json.loads(text) if text else None for user, text in users} == PERMISSIONS


def calls_in(name):
    if not name.startswith("@"):
        return [name]
    listed = subprocess.check_output(["systemd-analyze", "syscall-filter", name], text=True)
    names = re.findall(r"^\s+([@\w-]+)$", listed, re.M)
    return [call for each in names for call in calls_in(each)]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd-analyze is not installed")
def test_a_handler_runs_under_the_units_system_call_filter(tmp_path):
    allowed = " ".join(re.findall(r"^SystemCallFilter=(.*)", FILES["hookrunner.service"], re.M))
    calls = [call for name in allowed.split() for call in calls_in(name)]
    (tmp_path / "sitecustomize.py").write_text(FILTERING.format(calls=calls))
    with Server(tmp_path, env={"PYTHONPATH": str(tmp_path)}) as server:
        assert filters_on(server.process.pid) > filters_on(os.getpid())
        server.setup("acme", "import asyncio\nasync def handler(payload):\n    return 'ran'")
        assert server.run("acme").result == "ran"
    assert server.process.returncode == 0


def filters_on(pid):
    with open(f"/proc/{pid}/status") as status:
        return int(re.search(r"Seccomp_filters:\s+(\d+)", status.read())[1])
