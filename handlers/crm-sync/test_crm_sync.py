CONTACTS = "https://api.crm.example/acme/synced-contacts"
DIRECTORY = "https://login.crm.example/workspaces"


def test_a_contact_is_sent_with_the_tenants_token(app):
    app.http.respond("PUT", CONTACTS, json={"synced": "c_1001"})

    run = app.run("contact_updated")

    [call] = app.http.calls
    assert (run.result, call.json["email"]) == ({"synced": "c_1001"}, "cafe@example.com")
    assert call.headers["authorization"] == "Bearer fake-crm-token"


def test_runs_wait_until_the_tenant_connects(app):
    del app.connections["crm"]

    assert app.run("contact_updated").waiting_for.kind == "connection"
    assert app.uninstall().success
    assert app.http.calls == []


def test_a_workspace_that_does_not_exist_is_refused(app):
    app.http.respond("GET", f"{DIRECTORY}/acme", json={})
    app.http.respond("GET", f"{DIRECTORY}/acne", status=404)

    assert app.install().success
    assert app.update({"workspace": "acne"}).fields == {
        "workspace": "The CRM has no workspace named acne."
    }


def test_uninstalling_removes_what_was_synced(app):
    app.http.respond("DELETE", CONTACTS, status=204)

    assert app.uninstall().success
    assert [call.method for call in app.http.calls] == ["DELETE"]
