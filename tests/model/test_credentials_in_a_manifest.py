"""What app.toml may say of credentials and of iparams' bounds, and what then needs a review."""

import pytest

from runner.errors import InvalidInput
from runner.model.bundles import Bundle
from runner.model.iparams import checked
from runner.model.manifest_forms import read_stored, stored_form
from runner.model.permissions import new_requests
from tests.harness import app_files

pytestmark = pytest.mark.quick

START = """secrets = ["own"]
[iparams.url]
[iparams.key]
type = "secret"
readable = false
"""
CRM = """[connections.crm]
authorize_url = "https://login.crm.example/authorize"
token_url = "https://login.crm.example/token"
client_id = "abc"
client_secret = "own"
"""
BY_ITSELF = CRM.replace("authorize_url", "revoke_url")
TO = '[[network]]\nhost = "api.crm.example"\n'
TO_THE_TENANTS = '[[network]]\niparam = "url"\n'
OWN = 'headers = { X-Key = "{secrets.own}" }\n'
KEY = 'headers = { X-Key = "{iparams.key}" }\n'


def manifest(text, start=START):
    return Bundle.of(app_files("a", "def handler(payload): pass", start + text)).manifest


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (TO_THE_TENANTS + OWN, "line 9: this would send the app's own secret"),
        (TO_THE_TENANTS + 'query = { k = "{secrets.own}" }', "a tenant can choose"),
        (TO_THE_TENANTS + 'basic_auth = { password = "{secrets.own}" }', "a tenant can choose"),
        ('[[network]]\nhost = "*"\n' + OWN, "a tenant can choose"),
        ('[[network]]\nhost = "*.com"\n' + OWN, "a tenant can choose"),
        (BY_ITSELF + TO_THE_TENANTS + 'connection = "crm"', "a tenant can choose"),
        (CRM.replace("login.crm.example/token", "{iparams.url}/token"), "may not choose the host"),
        (CRM.replace("login.crm.example/token", "{iparams.url}.com./"), "may not choose the host"),
        (CRM.replace("example/token", "example{iparams.url}"), "may not choose the host"),
        (CRM.replace("https://login.crm.example/token", "{iparams.url}"), "write a URL"),
        (CRM.replace("https://login.crm.example/authorize", "javascript:a()"), "write a URL"),
        (CRM + 'authorize_params = { k = "{secrets.own}" }', "cannot hold a secret"),
        (CRM.replace('"abc"', '"{iparams.key}"'), "cannot hold a secret"),
        (CRM + 'authorize_params = { redirect_uri = "https://a.example" }', "sets redirect_uri"),
        (CRM + 'account = ["authed_user.access_token"]', "looks like a credential"),
        (CRM.replace('"own"', '"sk-pasted-value"'), "never its value"),
        (CRM + TO + 'connection = "cmr"', "Did you mean 'crm'"),
        (CRM + TO + 'connection = "crm"\nheaders.Authorization = "x"', "Keep one"),
        (TO + 'headers.X-Key = "{iparams.kye}"', "Did you mean 'key'"),
        (TO + 'headers.X-Key = "{key}"', "write {iparams.NAME}"),
        (TO + 'headers.X-Key = "{token}"', "needs a `connection`"),
        (TO + 'headers.Host = "other.example"', "sets Host itself"),
        (TO + 'headers."X Key" = "a"', "a header's name"),
        (TO + "tcp = 587\n" + KEY, "raw connections"),
        ('[[network]]\niparam = "key"', "must read key"),
        ('[hooks]\ninstall = "setup:install"', "line 8: the app has no setup.py"),
        ('[hooks]\ninstal = "handler:handler"', "Did you mean 'install'"),
        ("[iparams.a]\nreadable = false", 'type = "secret"'),
        ("[iparams.a]\nmin = 5\nmax = 4", "no more than"),
        ('[iparams.a]\ntype = "date"\nmin = 5', "must each be a date"),
        ('[iparams.a]\nmax = 2\ndefault = "abc"', "the default must have at most 2"),
        ("[iparams.a]\npattern = '(a'", "not a pattern"),
        ("[iparams.a]\npattern = '(?=a)'", "no lookarounds"),
        ("[iparams.a]\npattern = '.{900}'", "too large"),
    ],
)
def test_it_is_refused_with_its_cause(text, complaint):
    with pytest.raises(InvalidInput) as raised:
        manifest(text)
    assert complaint in raised.value.message and "sk-pasted" not in raised.value.message


@pytest.mark.parametrize(
    "text",
    [
        TO_THE_TENANTS + KEY,
        CRM + TO_THE_TENANTS + 'connection = "crm"',
        '[[network]]\nhost = "*.shops.example"\n' + OWN,
        CRM.replace("//login.", "//{iparams.url}.")
        + TO
        + 'connection = "crm"\nquery.t = "{token}"',
        BY_ITSELF.replace('"own"', '"{iparams.key}"') + TO_THE_TENANTS + 'connection = "crm"',
        '[hooks]\nupdate = "handler:handler"\n[iparams.a]\ntype = "date"\nmin = 2026-01-31',
    ],
)
def test_it_is_taken_and_stored_whole(text):
    written = manifest(text)
    read, unknown = read_stored(stored_form(written))
    assert (read.model_dump(), unknown) == (written.model_dump(), [])


TWO = TO + KEY + '[[network]]\nhost = "other.example"\n'


@pytest.mark.parametrize(
    ("old", "new", "asked"),
    [
        (START + TWO, START + TWO + KEY, "send key to other.example"),
        (START, START.replace("false", "true"), "no longer hide key from the app's code"),
        (START, "", "no longer hide key from the app's code"),
        (
            START + TO_THE_TENANTS + KEY,
            START.replace("url]", 'url]\ndefault = "other.example"') + TO_THE_TENANTS + KEY,
            "send key to the host of iparam url",
        ),
        (
            START + CRM + TO,
            START + CRM + TO + 'connection = "crm"',
            "send the token of crm to api.crm.example",
        ),
        (
            START + CRM,
            START + CRM + 'revoke_url = "https://other.example/"',
            "send the token of crm to other.example",
        ),
        (START + CRM, START + CRM + 'scopes = ["admin"]', "ask crm for the scopes admin"),
    ],
)
def test_a_new_use_of_a_credential_is_a_wider_permission(old, new, asked):
    assert new_requests(manifest(old, ""), manifest(new, "")) == {"credentials": [asked]}
    assert new_requests(manifest(new, ""), manifest(new, "")) == {}


@pytest.mark.parametrize(
    ("keys", "good", "bad", "message"),
    [
        ('type = "integer"\nmin = 1', 1, 0, "a must be at least 1."),
        ('type = "number"\nmax = 2.5', 2.5, 3, "a must be at most 2.5."),
        (
            'type = "date"\nmin = 2026-01-31',
            "2026-01-31",
            "2026-01-30",
            "a must be 2026-01-31 or later.",
        ),
        ('type = "secret"\nmin = 3', "äöü", "äö", "a must have at least 3 characters."),
        (
            'type = "choices"\noptions = [1, 2]\nmax = 1',
            [1],
            [1, 2],
            "a must have at most 1 choice.",
        ),
        ('pattern = "[A-Z]{3}"', "EUR", "EURO", "a must match the pattern [A-Z]{3}."),
        ('pattern = "^[a-z]+$"', "abc", "abc\n", "a must match the pattern ^[a-z]+$."),
        ('pattern = "^sk_"', "sk_1", "pk_\ud800", "a must match the pattern ^sk_."),
        ('pattern = "(a+)+b"', "aab", "a" * 4000, "a must match the pattern (a+)+b."),
        ('pattern = "a*"', "a" * 4096, "a" * 4097, "a must have at most 4,096 characters."),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_value_is_held_to_its_bounds(keys, good, bad, message):
    declared = manifest(f"[iparams.a]\n{keys}", "").declared
    assert checked("", declared, {"a": good}, {}) == {"a": good}
    with pytest.raises(InvalidInput) as raised:
        checked("", declared, {"a": bad}, {})
    assert raised.value.details == {"faults": [message], "fields": {"a": message}}
