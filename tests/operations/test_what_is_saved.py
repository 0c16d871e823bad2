"""What a request stores is what it said, or else it is refused."""

import hashlib
import hmac
import json

import httpx
import pytest

from runner.client import Conflict, InvalidInput, NotFound
from tests.harness import Server, hookrunner

SHOWS = """
def handler(payload):
    return {name: list(value) if name.endswith("key") else value
            for name, value in payload.iparams.items()}
"""
MANIFEST = """
[iparams]
title = { required = true }
key = { type = "secret" }
long_key = { type = "secret", multiline = true }
extra = { type = "json" }
"""
PEM = "-----BEGIN KEY-----\nabc\n-----END KEY-----\n"
NEVER = '[[rule]]\nname = "trials"\naction = "network_access"\neffect = "deny"\n'


def test_an_empty_required_text_is_refused_unless_it_is_stored(server, name):
    server.setup(name, SHOWS, "[iparams.title]", {"title": ""})
    server.deploy(name, SHOWS, MANIFEST)
    server.client.install(name, name, {"title": "", "extra": 1})
    assert server.run(name).result == {"title": "", "extra": 1}

    for given in ({"iparams": {"title": ""}}, {"set": {"title": " \n"}}, {"change": {"title": ""}}):
        with pytest.raises(InvalidInput, match="title is required, and cannot be empty"):
            server.client.install(f"{name}-new", name, **given)


@pytest.mark.parametrize(
    ("iparam", "given", "stored"),
    [
        ("key", "sk_live\n", "sk_live"),
        ("key", "\ufeffsk_live\r\n", "sk_live"),
        ("key", " sk live ", " sk live "),
        ("key", PEM, PEM),
        ("long_key", "one line\n", "one line\n"),
    ],
)
def test_a_one_line_secret_loses_what_a_file_adds(server, name, iparam, given, stored):
    server.setup(name, SHOWS, MANIFEST, {"title": "t", iparam: given})
    assert "".join(server.run(name).result[iparam]) == stored


def test_a_local_run_treats_iparams_alike(write_app, name):
    app = write_app(name, SHOWS, MANIFEST)
    (app / "event.json").write_text("{}")

    def run(*pairs):
        sets = [word for pair in pairs for word in ("--set", pair)]
        return hookrunner("run", app, "--event", app / "event.json", "--json", *sets)

    assert json.loads(run("title=t", "key=ab\n").stdout)["result"]["key"] == ["a", "b"]
    refused = run("title=")
    assert "cannot be empty" in refused.stdout + refused.stderr


def test_json_with_a_slip_is_refused_with_its_place(server, name):
    server.setup(name, SHOWS, MANIFEST, {"title": "t"})
    with pytest.raises(InvalidInput, match=r"Not valid JSON: .* line 2, column \d"):
        server.client.install(name, name, set={"extra": '\n {"a": 1,}'})
    plain = server.client.install(name, name, set={"extra": "a word"})
    assert plain.iparams["extra"] == "a word"


def test_a_budget_is_only_added_or_only_changed_if_the_request_says_so(server, name):
    server.setup(name, SHOWS)
    client = server.client
    client.create_budget(name, 5, tenant=name, period="day")
    with pytest.raises(Conflict, match="already"):
        client.create_budget(name, 9, tenant="another", exists=False)
    with pytest.raises(InvalidInput, match=f"Did you mean '{name}'"):
        client.create_budget("new", 9, tenant=name, app=name + "x", exists=False)
    with pytest.raises(NotFound):
        client.create_budget("new", 9, exists=True)
    assert (client.budget_status(name).tenant, client.budget_status(name).limit) == (name, 5)

    moved = server.cli("budget", "set", name, "--limit", "9", "--tenant", f"{name}-other")
    assert f"It has moved from {name}" in moved.stderr
    assert "has installed no app" in moved.stderr and "price_per_run" in moved.stderr


def test_a_budget_that_runs_can_fill_has_no_warning(tmp_path):
    with Server(tmp_path, price_per_run="0.01") as server:
        server.setup("shop", SHOWS)
        assert server.client.create_budget("b", 5, tenant="shop", app="shop").warnings == []
        [warning] = server.client.create_budget("c", 5, tenant="shop", app="shpo").warnings
        assert "has not installed shpo" in warning


def signed(source, secret):
    signature = hmac.new(secret.encode(), b"{}", hashlib.sha512).hexdigest()
    return httpx.post(source.url, content=b"{}", headers={"x-sig": f"v1 {signature}"}).status_code


def test_a_source_keeps_its_options_or_says_which_it_dropped(server, name):
    options = {"header": "X-Sig", "hash": "sha512", "prefix": "v1 ", "tolerance": "1m"}
    source = server.client.put_source(name, "in", "hmac", ["old"], **options)
    add = ("source", "add", "in", "--tenant", name, "--secret", "new")

    assert server.cli(*add, "--keep-options").returncode == 0
    assert (signed(source, "old"), signed(source, "new")) == (401, 202)
    assert server.client.sources(tenant=name).items[0].options == source.options
    with pytest.raises(Conflict, match="with the scheme hmac"):
        server.client.put_source(name, "in", "github", ["s"], keep_options=True)

    assert "header, hash, prefix, tolerance" in server.cli(*add, "--scheme", "hmac").stderr
    assert signed(source, "new") == 401
    with pytest.raises(InvalidInput, match="secrets is required"):
        server.client.put_source(name, "other", "hmac", None)


def test_an_old_secret_works_until_it_is_retired_however_often_the_new_is_sent(server, name):
    options = {"header": "X-Sig", "hash": "sha512", "prefix": "v1 "}
    source = server.client.put_source(name, "in", "hmac", ["old"], **options)
    for _ in range(2):
        server.client.rotate_source(name, "in", "new")
    assert (signed(source, "old"), signed(source, "new")) == (202, 202)
    with pytest.raises(Conflict):
        server.client.retire_secrets(name, "in", revision=source.revision)
    for _ in range(2):
        assert server.cli("source", "retire", "in", "--tenant", name).returncode == 0
    assert (signed(source, "old"), signed(source, "new")) == (401, 202)


def test_a_rule_that_can_never_hold_is_refused_unless_it_was_in_force(tmp_path):
    file = tmp_path / "rules.toml"
    file.write_text(NEVER + 'match.methods = "POST"\n')
    doctor = hookrunner("doctor", env={"HOOKRUNNER_POLICY_FILE": str(file)}, cwd=tmp_path)
    assert "match.method?" in doctor.stdout
    with Server(tmp_path, policy_file=file) as server:
        assert "line 5: match.methods" in server.log
        assert "Did you mean match.method?" in server.client.rules().warnings[0]
        assert server.cli("policy", "load", file).returncode == 0

        file.write_text(NEVER + 'tenants = "trial-*, demo-*"\n')
        refused = server.cli("policy", "load", file)
        assert refused.returncode != 0
        assert "line 5" in refused.stderr and '["trial-*", "demo-*"]' in refused.stderr
        with pytest.raises(InvalidInput, match="line 5"):
            server.client.put_rules(file.read_text())

        file.write_text(NEVER + 'match.plan = "trial"\n')
        doubted = server.cli("policy", "load", file)
        assert doubted.returncode == 0 and "line 5: match.plan" in doubted.stderr

        file.write_text("")
        assert "Removed 1 rule: trials" in server.cli("policy", "load", file).stdout
        assert server.client.rules().text == ""
