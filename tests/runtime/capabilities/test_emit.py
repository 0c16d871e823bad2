import pytest

from runner.runtime.capabilities.emit import MAX_DATA, MAX_DEPTH
from tests.harness import eventually

ECHO = "def handler(payload):\n    return [payload.meta.source, payload.meta.type, payload.event]"
START = '[[on]]\nevents = ["test"]\n[retry]\nattempts = 2\nfirst_delay = "10ms"\n'


@pytest.fixture
def listen(server, name):
    def add(suffix, sources, tenant=name):
        server.deploy(f"{name}-{suffix}", ECHO, f'[[on]]\nevents = ["made*"]\n{sources}')
        server.client.install(tenant, f"{name}-{suffix}")

    return add


def emitted(server, result):
    return server.client.trace(result.correlation_id).events[1:]


def test_only_this_tenants_apps_that_name_the_source_get_the_event(run, server, name, listen):
    listen("named", f'sources = ["app:{name}"]')
    listen("default", "")
    listen("star", 'sources = ["*"]')
    listen("platform", 'sources = ["platform"]')
    listen("foreign", f'sources = ["app:{name}"]', tenant=f"{name}-2")
    code = """
    from runner.sdk import emit
    def handler(payload):
        return emit("made.a *>", {"n": 8202522731445525542})
    """
    first = run(code, START)

    trace = server.wait(first.correlation_id, count=2)
    [event] = trace.events[1:]
    [second] = [each for each in trace.runs if each.run_id in event.run_ids]
    assert (event.event_id, event.tenant, len(event.run_ids)) == (first.result, name, 1)
    assert (second.app, second.trace_id) == (f"{name}-named", first.trace_id)
    assert second.result == [f"app:{name}", "made.a *>", {"n": 8202522731445525542}]


def test_a_retried_run_emits_once_per_key(run, server, name):
    code = """
    from runner.sdk import Retry, emit, step
    def handler(payload):
        step("s", lambda: emit("made", "in a step"))
        ids = [emit("made", 1), emit("made", 2), emit("made", 3, key="k"), emit("made", 4, key="k")]
        if payload.meta.attempt == 1:
            raise Retry(after=0)
        return [*ids, emit("last")]
    """
    result = run(code, START)

    eventually(lambda: any(event.type == "last" for event in emitted(server, result)))
    bodies = [server.client.event_body(event.number) for event in emitted(server, result)]
    assert bodies == [b'"in a step"', b"1", b"2", b"3", b"null"]
    assert (result.attempt, result.result[2]) == (2, result.result[3])


def test_a_delayed_event_comes_when_it_is_due(server, name, listen):
    listen("named", f'sources = ["app:{name}"]')
    code = """
    from datetime import timedelta
    from runner.sdk import emit
    def handler(payload):
        emit("made.later", delay=timedelta(days=3))
        emit("made.soon", "é", delay=1)
    """
    server.setup(name, code, START)

    trace = server.wait(server.client.send(name, "test", {}).correlation_id, count=2)

    assert [event.type for event in trace.events] == ["test", "made.soon"]
    assert [f"app:{name}", "made.soon", "é"] in [run.result for run in trace.runs]


@pytest.mark.parametrize("delay", [None, 0.01])
def test_a_loop_of_events_is_stopped(server, name, delay):
    code = f"from runner.sdk import emit\ndef handler(payload):\n    emit('again', delay={delay})"
    server.setup(name, code, f'[[on]]\nsources = ["platform", "app:{name}"]')
    sent = server.client.send(name, "test", {})

    trace = server.wait(sent.correlation_id, ["failed"], seconds=90)

    [error] = [run.error for run in trace.runs if run.error]
    assert (error.kind, "loop of events" in error.message) == ("policy", True)
    assert len(trace.events) == MAX_DEPTH + 1


def test_a_secret_does_not_travel_in_an_event(run, server):
    code = "from runner.sdk import emit\ndef handler(payload):\n    emit('made', payload.iparams)"

    result = run(code, START + '[iparams.key]\ntype = "secret"', iparams={"key": "hunter-two"})

    [event] = eventually(lambda: emitted(server, result))
    assert server.client.event_body(event.number) == b'{"key":"***"}'


@pytest.mark.parametrize(
    ("call", "told"),
    [
        ("emit('')", "type: "),
        (f"emit('a', 'x' * {MAX_DATA})", "512KiB"),
        ("emit('a', delay=-1)", "zero or more seconds"),
        ("emit('a', delay=1e9)", "delay: "),
        ("emit('a', float('nan'))", "data"),
    ],
)
def test_a_bad_emit_says_what_is_wrong_and_sends_nothing(run, server, call, told):
    result = run(f"from runner.sdk import emit\ndef handler(payload):\n    {call}", START)

    assert told in result.error.message
    assert emitted(server, result) == []
