import base64

import pytest

from runner.client import Conflict, Forbidden, InvalidInput, LimitReached, TooLarge
from tests.devtools.workbench.scripts import FINE, WAITS_FOR_GO, error_of, printed, run, waiting
from tests.harness import eventually


def test_the_first_line_arrives_while_the_code_is_still_running(sandbox):
    lines = waiting(sandbox)
    assert sandbox.get().status == "running"
    sandbox.upload("go", "")
    assert list(lines) == [{"text": "done\n"}, FINE]


def test_an_error_comes_after_the_output_and_leaves_the_sandbox_usable(sandbox):
    text, error, last = run(sandbox, "print('é\\u2028')\n1 / 0")
    assert text == {"text": "é\u2028\n"} and last == {"exit_code": 1, "timed_out": False}
    assert error["error"].startswith("ZeroDivisionError") and "line 2" in error["traceback"]
    assert printed(sandbox, "print('again', end='')") == "again"


@pytest.mark.parametrize(("code", "kind"), [("def (", "syntax"), ("import subprocess", "security")])
def test_refused_code_is_an_error_line(sandbox, code, kind):
    error, last = run(sandbox, code)
    assert error["kind"] == kind and "line 1" in error["error"] and last["exit_code"] == 1


def test_an_exit_gives_its_code_and_its_message(sandbox):
    assert run(sandbox, "raise SystemExit") == [FINE]
    assert run(sandbox, "raise SystemExit(3)") == [{"exit_code": 3, "timed_out": False}]
    assert "no input" in error_of(sandbox, "raise SystemExit('no input')")


def test_code_past_its_timeout_is_stopped(sandbox):
    assert run(sandbox, "while True: pass", timeout=0.2)[-1] == {
        "exit_code": 124,
        "timed_out": True,
    }


def test_files_persist_between_calls_and_variables_do_not(sandbox):
    printed(sandbox, "kept = 1\nopen('kept.txt', 'w').write('here')")
    assert printed(sandbox, "print(open('kept.txt').read())") == "here"
    assert error_of(sandbox, "kept").startswith("NameError")


def test_a_picture_is_sent_by_the_call_that_wrote_it(sandbox):
    sandbox.upload("uploaded.png", b"old")
    image, last = run(sandbox, "open('plot.png', 'wb').write(b'\\x89PNG')")
    assert base64.b64decode(image["image"]) == b"\x89PNG" and last == FINE
    assert (image["path"], image["media_type"]) == ("plot.png", "image/png")
    assert run(sandbox, "pass") == [FINE]


def test_a_file_whose_name_is_not_text_breaks_nothing(sandbox):
    assert run(sandbox, "open('\\udcff.png', 'w').write('x')")[-1] == FINE
    assert [each.size for each in sandbox.files()] == [1]


def test_output_past_the_limit_is_counted(sandbox):
    *_, note, last = run(sandbox, "for _ in range(3000): print('x' * 1000)")
    assert "lines were dropped" in note["text"] and last == FINE


def test_a_handler_runs_on_a_sample_or_on_a_past_event(bench, name):
    code = "def handler(payload): return [payload.event, payload.iparams]"
    bench.setup(name, code)
    bench.run(name, {"past": True})
    [event] = bench.client.events(tenant=name).items
    with bench.client.sandbox() as sandbox:
        lines = run(sandbox, code, event={"n": 1}, iparams={"a": 2})
        assert lines == [{"result": [{"n": 1}, {"a": 2}]}, FINE]
        request = {"code": code, "event_number": event.number}
        reply = bench.http.post(f"/v1/sandboxes/{sandbox.id}/execute", json=request)
    assert reply.headers["content-type"] == "application/x-ndjson"
    assert reply.text.startswith('{"result":[{"past":true},{}]}\n')


def test_what_cannot_start_is_a_status_and_not_a_line(sandbox):
    with pytest.raises(InvalidInput, match="timeout"):
        run(sandbox, "pass", timeout="2h")
    with pytest.raises(TooLarge, match="iparams"):
        run(sandbox, "pass", event={}, iparams={"a": "x" * (2 << 20)})
    running = [waiting(sandbox) for _ in range(8)]
    with pytest.raises(LimitReached, match="8 executions"):
        run(sandbox, "pass")
    sandbox.complete()
    assert all(list(lines)[-1]["exit_code"] == 1 for lines in running)
    with pytest.raises(Conflict, match="completed"):
        run(sandbox, "pass")


def test_hanging_up_stops_that_execution_alone(bench, sandbox):
    def admits_another():
        try:
            return run(sandbox, "pass")
        except LimitReached:
            return None

    others = [waiting(sandbox) for _ in range(7)]
    request = {"code": WAITS_FOR_GO, "timeout": 120}
    with bench.http.stream("POST", f"/v1/sandboxes/{sandbox.id}/execute", json=request) as reply:
        assert reply.status_code == 200 and not admits_another()
    eventually(admits_another)
    sandbox.upload("go", "")
    assert all(list(lines)[-1] == FINE for lines in others)


def test_an_allowed_package_is_installed_in_one_sandbox_only(client, sandbox):
    code = "import greeter\nprint(greeter.WORD)"
    assert sandbox.install("greeter").packages == ["greeter"]
    assert printed(sandbox, code) == "hello"
    with client.sandbox() as other:
        assert "greeter" in error_of(other, code)
    with client.sandbox(template="greeting") as from_template:
        assert printed(from_template, code) == "hello"


def test_other_packages_are_refused(bench, client, sandbox):
    for package in ("other", "greeter @ file:///greeter.whl", "--index-url=x"):
        with pytest.raises(InvalidInput):
            sandbox.install(package)
    sandbox.apply_permissions(capabilities=[])
    with pytest.raises(Forbidden, match="install_packages"):
        sandbox.install("greeter")
    with pytest.raises(InvalidInput, match="allow-list"):
        client.create_sandbox(template="forbidden")
    [failed] = client.sandboxes(status="failed").items
    eventually(lambda: not list(bench.data.glob(f"sandboxes/*/{failed.id}")))
