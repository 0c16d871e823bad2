"""The forms, sent as a browser with no script would send them."""

import httpx

from runner.client import Client
from tests.harness import app_files

ECHO = "def handler(payload):\n    return payload.iparams"


def test_an_app_is_rolled_back_and_an_installation_pinned_and_removed(server, name, submit):
    server.setup(name, ECHO)
    server.deploy(name, ECHO + "\n")
    assert "Version 1 is live." in submit(f"/apps/{name}/rollback", version=1).text
    assert server.client.app(name).version == 1

    here = f"/installations/{name}/{name}"
    assert "pinned to version 2" in submit(f"{here}?version=2").text
    assert "pinned to version 2" in submit(here).text
    assert "on the live version 1" in submit(f"{here}?version=live").text
    assert "already installed" in submit(f"/apps/{name}/install", tenant=name).text
    submit(f"{here}/uninstall")
    assert server.client.installations(tenant=name).items == []


def test_a_lone_files_iparams_are_json_that_is_never_shown_again(server, name, submit):
    server.client.deploy({f"{name}.py": ECHO})
    assert submit(f"/apps/{name}/install", tenant=name, iparams="[]").status_code == 400
    reply = submit(f"/apps/{name}/install", tenant=name, iparams='{"key": "open sesame"}')
    assert reply.status_code == 200 and "open sesame" not in reply.text
    submit(f"/installations/{name}/{name}", iparams='{"key": "***", "more": 1}')
    assert server.run(name).result == {"key": "open sesame", "more": 1}


def test_an_iparam_that_was_not_touched_keeps_its_exact_value(server, name, submit):
    manifest = '[iparams.separator]\n[iparams.key]\ntype = "secret"'
    server.setup(name, ECHO, manifest, {"separator": "\x1f", "key": "open sesame"})
    submit(f"/installations/{name}/{name}", **{"iparam.separator": r"\x1f", "clear.key": "on"})
    assert server.run(name).result == {"separator": "\x1f"}


def test_a_source_is_added_rotated_and_removed(server, name, submit):
    def deliver(secret):
        headers = {"authorization": f"Bearer {secret}"}
        url = f"{server.url}/hooks/{name}/shop"
        return httpx.post(url, json={"type": "sale"}, headers=headers).status_code

    reply = submit("/sources", tenant=name, name="shop", scheme="bearer", secret="first secret")
    assert f"/hooks/{name}/shop" in reply.text and "first secret" not in reply.text
    assert (deliver("first secret"), deliver("second secret")) == (202, 401)
    submit(f"/sources/{name}/shop/rotate", secret="second secret")
    assert (deliver("first secret"), deliver("second secret")) == (202, 202)
    submit(f"/sources/{name}/shop/remove")
    assert server.client.sources(tenant=name).items == []


def test_a_budget_is_added_changed_and_deleted(server, name, submit):
    refused = submit("/budgets", id=name, limit="-1")
    assert refused.status_code == 400 and f'value="{name}"' in refused.text
    submit("/budgets", id=name, limit="5.00", tenant=name, period="day")
    submit("/budgets/limit", id=name, limit="7.25")
    budget = server.client.budget_status(name)
    assert (str(budget.limit), budget.tenant, budget.period) == ("7.25", name, "day")
    submit("/budgets/delete", id=name)
    assert server.http.get(f"/v1/budgets/{name}").status_code == 404


def test_a_deploy_shows_what_is_new_in_it_and_can_be_denied(server, name, submit):
    with Client(server.url, server.client.create_token("developer").token) as developer:
        held = developer.deploy(app_files(name, ECHO, '[[network]]\nhost = "api.example.com"'))
    reply = submit(f"/approvals/{held.approval_id}", decision="deny")
    assert "+ hosts: " in reply.text and "api.example.com" in reply.text
    assert server.client.approval(held.approval_id).status == "denied"
    assert submit(f"/approvals/{held.approval_id}", decision="approve").status_code == 409


def test_a_refused_limit_leads_back_to_the_budgets(server, name, submit):
    server.client.create_budget(name, 5)
    refused = submit("/budgets/limit", id=name, limit="1,5")
    assert refused.status_code == 400 and "Add a budget" in refused.text


def test_an_audience_is_what_was_typed_or_is_refused(server, name, submit):
    server.deploy(name, ECHO)
    here = f"/apps/{name}/audience"
    assert submit(here, audience="everyone", tenants="acme", was="null").status_code == 400
    assert submit(here, audience="named", tenants="a", was="null").status_code == 200
    stale = submit(here, audience="named", tenants="b", was="null")
    assert stale.status_code == 409 and 'name="tenants" value="a"' in stale.text
    assert server.client.app(name).audience == ["a"]
    assert "for everyone" in submit(here, audience="everyone", tenants="a", was='["a"]').text


def test_adding_a_source_that_exists_says_so(name, submit):
    form = {"tenant": name, "name": "shop", "scheme": "bearer", "secret": "s"}
    assert "such a source already" not in submit("/sources", **form).text
    assert "such a source already" in submit("/sources", **form).text


def test_run_now_runs_once_for_one_form_and_says_what_holds_it_up(server, name, submit):
    server.setup(name, ECHO, '[[schedule]]\nname = "daily"\ncron = "0 0 1 1 *"')
    server.client.pause(name, name)
    form = {"tenant": name, "app": name, "name": "daily", "once": "form_1"}
    replies = [submit("/pending/schedules/run", **form) for _ in range(2)]
    assert replies[0].url == replies[1].url
    assert "Its runs wait until it is resumed." in replies[0].text
    assert len(server.client.events(tenant=name).items) == 1


def test_good_news_says_when_the_runs_will_still_wait(server, name, submit):
    server.deploy(name, ECHO, 'secrets = ["signing"]')
    assert "its developer to set signing" in submit(f"/apps/{name}/install", tenant=name).text

    server.deploy(name, "def handler(payload):\n    1 / 0", '[retry]\nfirst_delay = "1h"')
    server.run(name, statuses=["retrying"])
    server.client.pause(name, name)
    assert "1 of them must wait" in submit("/retries", app=name).text
