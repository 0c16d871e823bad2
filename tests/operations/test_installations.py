import base64

import pytest

from runner.client import InvalidInput, NotFound, TooLarge
from tests.harness import Server, app_files, eventually

ECHO = "def handler(payload):\n    return payload.iparams\n"
REVERSE = "def handler(payload):\n    return payload.iparams['key'][::-1]\n"
SECRET = "correct-horse-battery"
KEY = '[iparams.key]\ntype = "secret"\nrequired = true\n[iparams.note]\n'


def test_every_fault_in_the_iparams_is_named_at_once(server, name):
    server.deploy(name, ECHO, KEY + '[iparams.size]\ntype = "integer"\n[iparams.to]\ntype = "url"')
    with pytest.raises(InvalidInput) as refused:
        server.client.install(name, name, {"size": "3", "to": "example.com", "nite": "x"})
    assert refused.value.details["faults"] == [
        "'nite' is not an iparam of this app. Did you mean 'note'?",
        "key is required.",
        "size must be an integer.",
        "to must be an http or https URL.",
    ]
    assert server.client.installations(tenant=name).items == []


def test_the_next_event_sees_each_update(server, name):
    server.setup(name, ECHO, '[iparams.a]\ntype = "integer"\ndefault = 0\n[iparams.b]')
    for change, expected in (
        ({}, {"a": 0}),
        ({"iparams": {"a": 1, "b": "x"}}, {"a": 1, "b": "x"}),
        ({"set": {"a": "2"}}, {"a": 2, "b": "x"}),
        ({"iparams": {"b": "y"}}, {"a": 0, "b": "y"}),
    ):
        server.client.install(name, name, **change)
        assert server.run(name).result == expected


def test_an_update_keeps_a_secret_that_is_left_out_or_sent_back_masked(server, name):
    server.setup(name, REVERSE, KEY, {"key": SECRET})
    shown = server.client.install(name, name, {"note": "a"}).iparams
    assert shown == {"key": "***", "note": "a"}
    server.client.install(name, name, shown)
    assert server.run(name).result == SECRET[::-1]
    with pytest.raises(InvalidInput, match="key is required"):
        server.client.install(name, name, {"key": None})


@pytest.mark.parametrize("later", ["[iparams.key]\n[iparams.note]", "[iparams.note]", None])
def test_a_stored_secret_is_never_sent_back_whatever_later_versions_declare(server, name, later):
    code = "def handler(payload):\n    print(payload.iparams)\n    return payload.iparams\n"
    server.setup(name, code, KEY, {"key": SECRET})
    server.client.deploy({f"{name}.py": code} if later is None else app_files(name, code, later))
    server.client.install(name, name, set={"note": "changed"})
    server.client.install(name, name, server.client.installation(name, name).iparams)
    for _ in range(2):
        run = server.run(name)
        for path in (
            f"installations?tenant={name}",
            f"tenants/{name}/installations/{name}",
            f"tenants/{name}/installations/{name}/explain",
            f"traces/{run.correlation_id}",
            f"runs/{run.run_id}/fixture",
            f"audit?tenant={name}",
        ):
            assert SECRET not in server.http.get(f"/v1/{path}").raise_for_status().text, path
        server.deploy(name, code, '[iparams.key]\ntype = "json"\n[iparams.note]')


def test_a_pinned_installation_stays_on_its_version(server, name):
    server.setup(name, ECHO)
    server.client.install(name, name, version=1)
    server.deploy(name, ECHO, "[iparams.a]\nrequired = true")
    assert server.client.install(name, name, {}).pinned
    assert server.run(name).version == 1
    with pytest.raises(InvalidInput, match="a is required"):
        server.client.install(name, name, version="live")
    with pytest.raises(NotFound, match="version 7"):
        server.client.install(name, name, version=7)
    server.client.install(name, name, {"a": "x"}, version="live")
    assert server.run(name).version == 2


def test_an_installation_gets_no_event_from_before_it_or_after_it(server, name):
    server.deploy(name, ECHO)
    before = server.client.send(name, "before", {})
    server.client.install(name, name)
    assert server.run(name).status == "completed"
    server.client.uninstall(name, name)
    after = server.client.send(name, "after", {})
    for id in (before.correlation_id, after.correlation_id):
        eventually(lambda id=id: server.client.trace(id).events[0].status == "unsubscribed")
    with pytest.raises(NotFound, match="not installed"):
        server.client.uninstall(name, name)


def test_iparams_past_the_limit_are_refused(server, name):
    server.deploy(name, ECHO, "[iparams.note]")
    with pytest.raises(TooLarge, match="256KiB"):
        server.client.install(name, name, {"note": "x" * 300_000})


def test_installations_are_listed_page_by_page(server, name):
    server.deploy(name, ECHO)
    tenants = [server.client.install(f"{name}-{number}", name).tenant for number in range(4)]
    first = server.client.installations(app=name, limit=2)
    second = server.client.installations(app=name, limit=2, cursor=first.next)
    assert [each.tenant for each in first.items + second.items] == tenants
    assert second.next is None


def test_secrets_are_encrypted_at_rest_and_outlive_the_old_key(tmp_path):
    hidden = {"key": SECRET, "note": "a-note-that-is-no-secret"}
    with Server(tmp_path) as server:
        server.setup("acme", REVERSE, KEY, hidden)
        server.client.put_source("acme", "in", "bearer", ["the-senders-password"])
        token = server.client.create_token("viewer").token
        assert server.client.rotate_key().resealed == 2
        assert server.run("acme").result == SECRET[::-1]
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    stored = b"".join(file.read_bytes() for file in files)
    assert SECRET[::-1].encode() in stored  # so what is not encrypted can be found this way
    for text in (*hidden.values(), "the-senders-password", token):
        assert text.encode() not in stored
        assert base64.b64encode(text.encode())[:20] not in stored

    newest, _ = (server.data / "keys").read_text().split()
    (server.data / "keys").write_text(newest)
    with Server(tmp_path) as server:
        headers = {"authorization": "Bearer the-senders-password"}
        sent = server.http.post("/hooks/acme/in", json={}, headers=headers).json()
        assert server.wait(sent["correlation_id"]).runs[0].result == SECRET[::-1]
