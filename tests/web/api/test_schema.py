"""Requests made from the schema, valid and not."""

import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

from tests.web.api.parties import Party
from tests.web.api.test_roles import EXPECTED, ROUTES

ODD_TEXTS = ["\ud800", "\0", "a b", "*", "a.>", "٣", "9" * 5000]


def test_schemathesis_finds_no_server_error_and_no_undeclared_reply(own_server, tmp_path):
    party = Party(own_server, "real")
    known = {"tenant": party.tenant, "app": party.installed, "source": party.source}
    (tmp_path / "schemathesis.toml").write_text(
        "[parameters]\n" + "".join(f'"path.{name}" = "{value}"\n' for name, value in known.items())
    )
    checks = "not_a_server_error,content_type_conformance,response_schema_conformance"
    options = {
        "--header": f"Authorization: Bearer {own_server.token}",
        "--checks": checks,
        "--phases": "fuzzing",
        "--max-examples": "5",
        "--seed": "1",
        "--generation-database": "none",
        "--suppress-health-check": "all",
        "--request-timeout": "120",
        # The first never ends, and the others would leave the rest nothing to work on.
        "--exclude-operation-id-regex": "^(stream|erase_tenant|delete_app|uninstall|revoke_token)$",
    }
    command = [Path(sys.executable).with_name("schemathesis"), "run", "--no-shrink"]
    command += [f"{name}={value}" for name, value in options.items()]
    done = subprocess.run(
        [*command, f"{own_server.url}/openapi.json"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Tested: {len(ROUTES) - 5}" in done.stdout


def odd_bodies(body, fields):
    for field in fields:
        for text in ("\ud800", "\0"):
            for value in (text, [text], {text: text}):
                yield json.dumps(body | {field: value})
        for number in ("NaN", "1e999", "9" * 400, '"0001-01-01T00:00:00+23:00"'):
            yield json.dumps(body | {field: "HERE"}).replace('"HERE"', number)


def test_text_and_numbers_that_no_schema_foresees_are_never_a_server_error(own_server):
    party, failures = Party(own_server, "real"), set()
    models = own_server.http.get("/openapi.json").json()["components"]["schemas"]
    real = {"tenant": party.tenant, "app": party.installed, "name": party.source, "version": 1}
    ids = {"runs": party.run, "sandboxes": party.sandbox, "budgets": party.budget}

    def attempt(name, url, body):
        headers = {"content-type": "application/json"}
        reply = own_server.http.request(ROUTES[name][0], url, content=body, headers=headers)
        if reply.status_code >= 500:
            failures.add(f"{name} {url[:100]} {body[:200]}")

    for name, allow in EXPECTED.items():
        _, path, route = ROUTES[name]
        if name in ("stream", "complete_sandbox", "fail_sandbox"):
            continue
        body = (allow.body(party) if callable(allow.body) else allow.body) or {}
        places = {x["name"]: x["in"] for x in route.get("parameters", ()) if x["in"] != "header"}
        usual = dict.fromkeys(places, "1") | real | {"id": ids.get(path.split("/")[2], "1")}
        for parameter, place in places.items():
            for text in (quote(each, safe="", errors="surrogatepass") for each in ODD_TEXTS):
                url = path.format(**usual | {parameter: text} if place == "path" else usual)
                attempt(name, url + f"?{parameter}={text}" * (place == "query"), json.dumps(body))
        for model, schema in models.items():
            if f"/{model}'" in str(route.get("requestBody")):
                for each in odd_bodies(body, schema["properties"]):
                    attempt(name, path.format(**usual), each)
    for name in ("apps", "installations", "sources", "tokens", "audit", "budgets", "sandboxes"):
        assert own_server.http.get(f"/v1/{name}?limit=1000").is_success
    assert not failures, "\n".join(sorted(failures))


def test_every_route_declares_its_token_and_its_replies():
    for name, (_, path, route) in ROUTES.items():
        replies = route["responses"]
        status = max(each for each in replies if each.startswith("2"))
        if path.startswith("/v1"):
            assert route["security"], name
            assert "application/problem+json" in replies["4XX"]["content"], name
        if status != "204" and name != "greet_sender":
            assert all(each["schema"] for each in replies[status]["content"].values()), name
