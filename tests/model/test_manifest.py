import pytest

from runner.errors import InvalidInput
from runner.model.documents import read_toml
from runner.model.events import Event
from runner.model.manifest import Manifest, RetryPlan
from runner.model.permissions import new_requests

pytestmark = pytest.mark.quick


def manifest(text=""):
    return read_toml(Manifest, f'name = "app"\n{text}', "app.toml")


def event(type="a", source="platform", body=b"{}"):
    return Event("acme", type, source, "1", "c", body)


@pytest.mark.parametrize(
    ("entry", "sent", "taken"),
    [
        ('events = ["invoice_*"]', event("invoice_paid"), True),
        ('events = "invoice_*"', event("Invoice_paid"), False),
        ('events = "orders/*"', event("orders/a/b"), True),
        ('events = "a[1]"', event("a[1]"), True),
        ('sources = ["github"]', event(source="tenant"), False),
        ("", event(source="app:other"), False),
        ('sources = "*"', event(source="app:other"), False),
        ('sources = "app:*"', event(source="app:other"), True),
        ('match = { "a.b" = ["x", "y"] }', event(body=b'{"a": {"b": "y"}}'), True),
        ('match = { a.0.b = "x" }', event(body=b'{"a": [{"b": "x"}]}'), True),
        ("match = { a = 1, b = 2 }", event(body=b'{"a": 1}'), False),
        ("match = { a = 1 }", event(body=b'{"a": true}'), False),
        ("match = { a = 1 }", event(body=b"[]"), False),
        ("match = { a = 1 }", event(body=b"{unreadable"), True),
    ],
)
def test_a_subscription_takes_what_it_names(entry, sent, taken):
    assert (manifest(f"[[on]]\n{entry}").subscription_for(sent) is not None) == taken


def test_the_first_entry_that_matches_is_used():
    app = manifest('[[on]]\nevents = "a"\ncall = "m:first"\n[[on]]\ncall = "m:rest"')
    assert [app.subscription_for(event(x)).call for x in "ab"] == ["m:first", "m:rest"]


def test_a_name_alone_subscribes_to_everything():
    assert manifest().subscription_for(event("any/thing")).call == "handler:handler"


def test_limits_are_written_with_units():
    limits = manifest('[limits]\ntimeout = "1.5 m"\nmemory = "64MiB"').limits
    assert (limits.timeout, limits.memory) == (90, 64 << 20)


def test_every_fault_is_named_with_its_line():
    with pytest.raises(InvalidInput) as refused:
        manifest('descripton = ""\n[[on]]\n[[on]]\ncall = "f"\n[limits]\ntimeout = "soon"')
    lines = {fault.split(":")[0]: fault for fault in refused.value.details["faults"]}
    assert "Did you mean 'description'?" in lines["app.toml, line 2"]
    assert "module:function" in lines["app.toml, line 5"]
    assert '"20s"' in lines["app.toml, line 7"]


def test_a_network_rule_cannot_name_an_undeclared_iparam():
    with pytest.raises(InvalidInput, match=r"declare it under \[iparams\]"):
        manifest('[[network]]\niparam = "url"')


def test_delays_grow_fourfold_up_to_the_most():
    plan = RetryPlan(first_delay=10, max_delay=100)
    assert 8 <= plan.delay(1) <= 12
    assert 32 <= plan.delay(2) <= 48
    assert 80 <= plan.delay(99) <= 100
    assert plan.delay(1, asked=500) == 500


def test_only_what_a_version_adds_is_a_new_request():
    old = manifest('[[on]]\nevents = "a*"\n[[network]]\nhost = "*.example.com"')
    narrower = manifest('[[on]]\nevents = "ab"\n[[network]]\nhost = "api.example.com"')
    assert new_requests(old, narrower) == {}
    assert set(new_requests(narrower, old)) == {"hosts", "events"}
