from ipaddress import ip_network

import pytest
from pydantic import ValidationError

from runner.model.network import NetworkRule, address_allowed, call_refusal

pytestmark = pytest.mark.quick

NOT_PUBLIC = """
127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 100.64.0.1 100.100.100.200
169.254.169.254 168.63.129.16 192.0.0.192 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
:: ::1 fe80::1 fe80::1%eth0 fc00::1 fd00:ec2::254 fec0::1 ff02::1 2001:db8::1 2001::1
::ffff:127.0.0.1 ::ffff:169.254.169.254 ::10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1::
"""


def allows(rule, host, port=443, method="GET", **iparams):
    return call_refusal([NetworkRule(**rule)], iparams, method, host, port) is None


def test_no_private_loopback_link_local_or_metadata_address_is_allowed():
    assert [address for address in NOT_PUBLIC.split() if address_allowed(address)] == []


@pytest.mark.parametrize(
    "address", ["8.8.8.8", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::8.8.8.8"]
)
def test_a_public_address_is_allowed(address):
    assert address_allowed(address)


def test_the_operator_opens_one_range_and_no_other():
    opened = [ip_network("10.1.0.0/16")]
    asked = ["10.1.2.3", "::ffff:10.1.2.3", "10.2.0.1", "127.0.0.1", "::1"]

    assert [address_allowed(each, opened) for each in asked] == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("pattern", "host", "allowed"),
    [
        ("api.example.com", "api.example.com", True),
        (" API.Example.com. ", "api.EXAMPLE.com.", True),
        ("api.example.com", "api.example.com.other.example", False),
        ("example.com", "api.example.com", False),
        ("*.example.com", "a.b.example.com", True),
        ("*.example.com", "example.com", False),
        ("*.example.com", "badexample.com", False),
        ("bücher.example", "xn--bcher-kva.example", True),
        ("example.com:443", "example.com", True),
        ("example.com:8443", "example.com", False),
        ("[2001:db8::1]", "2001:db8::1", True),
        ("*", "any.example", True),
    ],
)
def test_a_rule_covers_the_hosts_that_it_names(pattern, host, allowed):
    assert allows({"host": pattern}, host) == allowed


@pytest.mark.parametrize(
    ("value", "allowed"),
    [
        ("https://crm.example.com/api", True),
        ("crm.example.com", True),
        ("https://crm.example.com:8443", False),
        ("https://crm.example.com@other.example/", False),
        ("https://*.example.com", False),
        ("*", False),
        ("https://[", False),
        ("", False),
        (None, False),
    ],
)
def test_an_iparam_opens_one_host_and_never_a_pattern(value, allowed):
    assert allows({"iparam": "url"}, "crm.example.com", url=value) == allowed


def test_methods_are_limited_in_any_letter_case():
    rule = {"host": "example.com", "methods": ["get"]}

    assert [allows(rule, "example.com", method=x) for x in ("GET", "POST")] == [True, False]


@pytest.mark.parametrize(
    "rule",
    [
        {},
        {"host": "a.example", "iparam": "url"},
        {"host": "https://a.example"},
        {"host": "a.example/path"},
        {"host": "api.*.example"},
        {"host": "a.example", "methods": ["CONNECT"]},
    ],
)
def test_a_rule_that_is_not_clear_is_refused(rule):
    with pytest.raises(ValidationError):
        NetworkRule(**rule)
