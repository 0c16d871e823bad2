"""The guest's list of calls and the host's agree."""

import inspect

import pytest

from runner.guest import calls, channel
from runner.guest.messages import ConnectRequest
from runner.runtime.capabilities.registry import CAPABILITIES
from runner.runtime.network.guest_end import Connect

pytestmark = pytest.mark.quick


def test_the_guest_makes_exactly_the_calls_that_the_host_answers_with_their_arguments(monkeypatch):
    made = {}
    monkeypatch.setattr(
        channel, "call", lambda name, arguments, *_: made.update({name: {*arguments}})
    )
    for name, function in inspect.getmembers(calls, inspect.isfunction):
        if function.__module__ == calls.__name__ and not name.startswith(("_", "socket", "http")):
            function(*inspect.signature(function).parameters)
    assert made == {name: {*each.request_type.model_fields} for name, each in CAPABILITIES.items()}


def test_the_guest_asks_for_a_socket_with_the_fields_that_the_host_reads():
    assert {*ConnectRequest.__annotations__} == {*Connect.model_fields}
