"""The host trusts nothing that a guest sends, and masks what it keeps."""

import pytest

from runner.model.masking import Masker
from runner.model.outcome import Outcome
from runner.sandbox.transcript import Transcript

SECRET = "sk_live/9f+Q &é"
WRITE = """
import os, time
from runner.guest import channel
def handler(payload):
    with open(channel.fd, "wb", closefd=False) as socket:
        socket.write(payload.body)
    time.sleep(60)
"""


def frame(text: bytes, attachment: bytes = b"") -> bytes:
    return len(text).to_bytes(4) + len(attachment).to_bytes(4) + text + attachment


def error_with(field: bytes) -> bytes:
    return frame(b'["error",0,{"kind":"retry","message":"","traceback":"",%b}]' % field)


GARBAGE = {
    "a huge length": b"\xff" * 64,
    "empty": frame(b""),
    "not JSON": frame(b"\x80\x04pickle"),
    "unknown": frame(b'["hello"]'),
    "wrong types": frame(b'["log",1,2,3]'),
    "deep": frame(b"[" * 100_000),
    "deep fields": frame(b'["log","info","",%b]' % (b'{"a":' * 180 + b"0" + b"}" * 180)),
    "a result that is not JSON": frame(b'["done",0,null]', b"NaN"),
    "a deep result with a false size": frame(b'["done",0,1]', b"[" * 180 + b"]" * 180),
    "an endless delay": error_with(b'"after":"inf"'),
    "an odd exit code": error_with(b'"exit_code":[]'),
}


@pytest.mark.parametrize("name", GARBAGE)
def test_a_garbage_frame_fails_that_run_alone(unguarded, name):
    error = unguarded.run(WRITE, body=GARBAGE[name]).error
    assert (error.kind, "not a valid frame" in error.message) == ("security", True)
    assert unguarded.run(WRITE, body=frame(b'["done",0,null]', b"7")).result == 7


def test_a_guest_cannot_understate_the_size_of_its_result(unguarded):
    body = frame(b'["done",0,1]', b'"%b"' % (b"x" * 600_000))
    assert unguarded.run(WRITE, body=body).error.kind == "output"


def test_the_host_keeps_the_log_limit_when_the_guest_does_not(unguarded):
    body = frame(b'["print","stdout","x\\n"]') * 1500 + frame(b'["done",0,null]', b"0")
    outcome = unguarded.run(WRITE, body=body)
    assert (len(outcome.logs), outcome.dropped) == (1000, 500)


def test_a_secret_is_masked_in_logs_output_results_errors_and_tracebacks(box):
    body = """
        import logging
        key = payload.iparams["key"]
        print(key[:5], end=""); print(key[5:])
        logging.info("%r", key, extra={"key": [key]})
        if payload.event: raise ValueError(key)
        return {key: f"<{key}>"}
    """
    options = {"iparams": {"key": SECRET}, "secrets": [SECRET]}
    returned = box.call(body, body=b"false", **options)
    raised = box.call(body, body=b"true", **options)
    assert (returned.result, returned.stdout) == ({"***": "<***>"}, "***\n")
    logs = [(entry.message, entry.fields) for entry in returned.logs]
    assert logs == [("***", {}), ("'***'", {"key": ["***"]})]
    assert raised.error.message == "ValueError: ***"
    assert raised.error.traceback.endswith("ValueError: ***\n")


@pytest.mark.parametrize(
    "body",
    [
        "print('.' * (128 * 1024 - 10) + key)",
        "print(key * 20_000)",
        "import logging; logging.info(key * 20_000)",
        "raise ValueError('.' * (32 * 1024 - 10) + key)",
        "raise ValueError(key * 20_000)",
    ],
)
def test_cutting_a_long_text_leaves_no_half_of_a_secret(box, body):
    key = "sk_live_0123456789abcde"
    outcome = box.call(f"key = payload.iparams['key']\n{body}", iparams={"key": key}, secrets=[key])
    assert outcome.logs or outcome.error.kind == "runtime"
    assert key[:5] not in repr(outcome)


def test_a_value_that_becomes_secret_after_it_was_logged_is_masked():
    transcript = Transcript(Masker())
    outcome = Outcome()
    transcript.log("info", "a message", {"a": "message"})
    transcript.masker.add(["message"])
    transcript.finish(outcome, 0)
    assert [(entry.message, entry.fields) for entry in outcome.logs] == [("a ***", {"a": "***"})]
