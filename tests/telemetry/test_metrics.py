from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import Server, eventually

HANDLER = """
from runner.sdk import Fail

def handler(payload):
    if payload.event.get("fail"):
        raise Fail(payload.meta.tenant)
"""


@pytest.fixture(scope="module", params=[1, 2], ids=["one worker", "two workers"])
def service(request, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("metrics"), workers=request.param) as running:
        running.workers = request.param
        running.deploy("measured", HANDLER)
        eventually(
            lambda: values(running, "partitions") == [16 / request.param] * request.param, 90
        )
        yield running


def families(server):
    return list(text_string_to_metric_families(server.http.get("/metrics").text))


def values(server, name, **labels):
    return [
        sample.value
        for family in families(server)
        for sample in family.samples
        if sample.name == f"hookrunner_{name}" and labels.items() <= sample.labels.items()
    ]


def test_every_attempt_is_counted_once_and_no_label_holds_a_name(service):
    counts = [
        ("events_total", {}, 16),
        ("deliveries_total", {"code": "202"}, 16),
        ("attempts_total", {"status": "completed"}, 12),
        ("attempts_total", {"status": "failed", "kind": "fail"}, 4),
        ("attempt_duration_seconds_count", {}, 16),
        ("queue_wait_seconds_count", {}, 16),
    ]
    wanted = [sum(values(service, name, **labels)) + more for name, labels, more in counts]
    for number in range(16):
        service.client.install(f"customer-{number}", "measured")
        service.run(f"customer-{number}", {"fail": number < 4}, type=f"customer.{number}")
    eventually(lambda: [sum(values(service, x, **labels)) for x, labels, _ in counts] == wanted)
    assert len(values(service, "events_total")) == service.workers

    scraped = families(service)
    samples = [sample for family in scraped for sample in family.samples]
    assert {x for sample in samples for x in sample.labels} <= {
        "status",
        "kind",
        "code",
        "le",
        "process",
    }
    assert "customer" not in str(samples) and "measured" not in str(samples)
    assert max(Counter(family.name for family in scraped).values()) == 1
    assert max(Counter((x.name, *sorted(x.labels.items())) for x in samples).values()) == 1


def test_the_backlog_and_its_age_follow_the_waiting_runs(service, name):
    client, limits = service.client, "[limits]\nconcurrency = 1\ntimeout = '600s'"
    service.setup(name, "import time\ndef handler(payload):\n    time.sleep(600)", limits)
    sent = [client.send(name, "test", {}) for _ in range(3)]
    eventually(lambda: values(service, "backlog", status="queued") == [2])
    eventually(lambda: sum(values(service, "running")) == 1)
    assert values(service, "oldest_waiting_age_seconds")[0] > 0

    client.pause(name, name)
    eventually(lambda: values(service, "oldest_waiting_age_seconds") == [0])
    for accepted in sent:
        client.terminate(service.runs_of(accepted.correlation_id)[0].run_id)
    eventually(lambda: not any(values(service, "backlog")))
