import pytest

from runner.client import Client, InvalidInput, NotFound, Unauthorized
from tests.harness import app_files, eventually

CODE = "def handler(payload): ...\n"


def test_a_token_is_shown_once_and_works_until_it_is_revoked(server, name):
    made = server.client.create_token("viewer", name=name, expires_in="90d")
    listed = server.http.get("/v1/tokens?limit=1000").text
    assert made.id in listed
    assert made.token not in listed
    with Client(server.url, made.token) as client:
        assert (client.me().name, client.me().role) == (name, "viewer")
        server.client.revoke_token(made.id)
        with pytest.raises(Unauthorized, match="revoked"):
            client.me()


def test_a_token_expires(server):
    token = server.client.create_token("viewer", expires_in="200ms").token

    def refusal():
        return server.http.get("/v1/me", headers={"authorization": f"Bearer {token}"}).json()

    assert "expired" in eventually(lambda: refusal().get("detail"))


@pytest.mark.parametrize(
    ("role", "options", "message"),
    [
        ("tenant", {}, "give it for the role tenant"),
        ("viewer", {"tenant": "acme"}, "and for no other"),
        ("admin", {}, "'operator'"),
        ("viewer", {"expires_in": "soon"}, "write it like"),
        ("viewer", {"expires_in": 0}, "greater than 0"),
    ],
)
def test_a_token_that_makes_no_sense_is_refused(server, role, options, message):
    with pytest.raises(InvalidInput, match=message):
        server.client.create_token(role, **options)


def test_revoking_an_unknown_token_says_so(server):
    with pytest.raises(NotFound, match="token list"):
        server.client.revoke_token("tok_0")


def test_the_audit_log_says_who_changed_what(server, name):
    developer = server.client.create_token("developer", name=f"{name}-dev")
    tenant = server.client.create_token("tenant", tenant=name)
    with Client(server.url, developer.token) as client:
        client.deploy(app_files(name, CODE, "[iparams.note]"))
    with Client(server.url, tenant.token) as client:
        client.install(name, name, {"note": "not for the log"})
        client.put_source(name, "in", "github", ["not for the log"])
    server.client.replay(server.run(name).run_id)
    server.client.revoke_token(tenant.id)

    first = server.client.audit(tenant=name, limit=3)
    entries = first.items + server.client.audit(tenant=name, cursor=first.next).items
    assert [(each.actor, each.action) for each in reversed(entries)] == [
        ("operator", "create_token"),
        (name, "install"),
        (name, "put_source"),
        ("operator", "replay"),
        ("operator", "revoke_token"),
    ]
    [deploy] = [x for x in server.client.audit().items if (x.action, x.app) == ("deploy", name)]
    assert (deploy.token_id, deploy.details["version"]) == (developer.id, 1)
    assert "not for the log" not in repr(entries)
