import json
from contextlib import contextmanager
from itertools import islice

import pytest

from tests.web.api.parties import Party


def events_in(lines):
    event = {}
    for line in lines:
        if line and not line.startswith(":"):
            name, _, value = line.partition(": ")
            event[name] = json.loads(value) if name == "data" else value
        elif event:
            yield event
            event = {}


@contextmanager
def listening(party, role, **headers):
    headers["authorization"] = f"Bearer {party.token(role)}"
    with party.server.http.stream("GET", "/v1/stream", headers=headers) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        yield events_in(response.iter_lines())


@pytest.mark.parametrize("role", ["tenant", "developer"])
def test_the_stream_has_ones_own_results_and_logs_and_no_others(server, role):
    ours, theirs = Party(server, "streamed"), Party(server, "streamed")
    assert ours.trace
    with listening(ours, role) as events:
        assert theirs.trace
        sent = ours.send()
        seen = {each["event"]: each["data"] for each in islice(events, 2)}
    assert {each["correlation_id"] for each in seen.values()} == {sent.correlation_id}
    assert seen["result"]["result"] == {"of": ours.mark}
    assert ours.mark in seen["log"]["entries"][0]["message"]


def test_a_stream_goes_on_from_its_last_event_id(server):
    party = Party(server, "streamed")
    with listening(party, "tenant") as events:
        party.send()
        _, last = islice(events, 2)
    missed = server.wait(party.send().correlation_id)
    with listening(party, "tenant", **{"last-event-id": last["id"]}) as events:
        seen = [each["data"]["correlation_id"] for each in islice(events, 2)]
    assert seen == [missed.correlation_id] * 2


def test_a_stream_gives_nothing_more_once_its_token_is_revoked(server):
    party = Party(server, "streamed")
    with listening(party, "tenant") as events:
        server.client.revoke_token(party.do("tenant", "GET", "/me")["id"])
        assert party.trace
        assert list(events) == []
