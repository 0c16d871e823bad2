"""`tcp` in the manifest, in a version's review, and in the operator's rules."""

import pytest
from pydantic import ValidationError

from runner.model.manifest import Manifest
from runner.model.network import NetworkRule, allows_raw, call_refusal
from runner.model.permissions import new_requests
from runner.model.rules import decide, read_rules

pytestmark = pytest.mark.quick

HTTP = {"host": "a.example"}
RAW = {"host": "a.example", "tcp": [25, 587]}


@pytest.mark.parametrize(
    ("had", "wants", "is_new"),
    [
        (HTTP, RAW, True),
        ({"host": "*"}, RAW, True),
        (RAW, HTTP, True),
        (RAW, RAW | {"tcp": [25, 465]}, True),
        (RAW, RAW | {"tcp": 587}, False),
        (RAW | {"host": "*.example"}, RAW, False),
    ],
)
def test_a_review_sees_each_new_raw_port(had, wants, is_new):
    asked = new_requests(Manifest(name="a", network=[had]), Manifest(name="a", network=[wants]))
    assert asked == ({"hosts": [NetworkRule(**wants).describe()]} if is_new else {})


def test_a_raw_entry_allows_no_http_call():
    assert call_refusal([NetworkRule(**RAW)], {}, "GET", "a.example", 25)


@pytest.mark.parametrize(
    "value", ["db.example", "DB.example:5432", "postgresql://me:word@db.example:5432/shop"]
)
def test_the_host_may_come_from_an_iparam(value):
    rules = [NetworkRule(iparam="db", tcp=[5432])]

    assert allows_raw(rules, {"db": value}, "db.example", 5432)
    assert not allows_raw(rules, {"db": value}, "db.example", 22)


@pytest.mark.parametrize(
    "change", [{"methods": ["GET"]}, {"host": "a.example:25"}, {"tcp": []}, {"tcp": [70000]}]
)
def test_an_unclear_entry_is_refused(change):
    with pytest.raises(ValidationError):
        NetworkRule(**RAW | change)


@pytest.mark.parametrize(
    ("effect", "conditions", "applies"),
    [
        ("deny", 'match.method = "DELETE"', True),
        ("deny", 'search.url = "admin"', True),
        ("require_approval", 'match = { host = "a.*", path = "/pay*" }', True),
        ("deny", 'match = { host = "b.*", path = "/pay*" }', False),
        ("deny", 'match.protocol = "tcp"', True),
        ("allow", 'match.method = "GET"', False),
        ("allow", "match.port = 25", True),
    ],
)
def test_a_rule_cannot_be_gone_round_by_a_raw_connection(effect, conditions, applies):
    text = f'[[rule]]\nname = "r"\naction = "network_access"\neffect = "{effect}"\n{conditions}'
    context = {"host": "a.example", "port": 25, "protocol": "tcp"}

    decision = decide(read_rules(text), "network_access", "t", "a", context)

    assert (decision.rule == "r") == applies
