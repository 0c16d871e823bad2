import pytest

JSON = {"content-type": "application/json"}


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("GET", "/v1/nothing", None, 404, "/openapi.json"),
        ("PATCH", "/v1/apps", None, 405, "/openapi.json"),
        ("GET", "/v1/runs?limit=0", None, 400, "limit"),
        ("GET", "/v1/runs?status=done", None, 400, "'completed'"),
        ("GET", "/v1/events?cursor=x", None, 400, "`next`"),
        ("POST", "/v1/tokens", b"{", 400, "not valid JSON"),
        ("POST", "/v1/tokens", b'{"role": "\xff"}', 400, "not valid JSON"),
        ("POST", "/v1/tokens", b'{"role": "viewer", "name": NaN}', 400, "NaN is not JSON"),
        ("POST", "/v1/tokens", b"[]", 400, "a JSON object"),
        ("POST", "/v1/tokens", b"[" * 100, 400, "64 levels"),
        ("POST", "/v1/tokens", b'{"rol": "viewer"}', 400, "role is required"),
        ("POST", "/v1/tenants/a.b/events/x", b"{}", 400, "not a tenant name"),
        ("POST", "/v1/tenants/acme/events/", b"{}", 400, "has no type"),
        ("POST", "/hooks/nobody/nothing", b"{}", 404, "source add"),
    ],
)
def test_an_error_is_a_problem_that_names_the_cause(server, method, path, body, status, words):
    response = server.http.request(method, path, content=body, headers=JSON)
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert response.status_code == problem["status"] == status
    assert problem["type"].startswith("urn:hookrunner:")
    assert words in problem["detail"]


def test_a_body_may_start_with_a_byte_order_mark(server, name):
    body = '{"record": false}'.encode("utf-8-sig")
    assert server.http.put(f"/v1/tenants/{name}", content=body, headers=JSON).is_success


def test_a_fault_does_not_repeat_the_value(server, name):
    body = {"scheme": "github", "secrets": "hunter2-secret", "secret": "hunter2-secret"}
    response = server.http.put(f"/v1/tenants/{name}/sources/in", json=body)
    assert len(response.json()["faults"]) == 2
    assert "hunter2" not in response.text


@pytest.mark.parametrize("credentials", [b"", b"Bearer", b"Basic abc", "Bearer é😊".encode()])
def test_bad_credentials_are_401(server, credentials):
    response = server.http.get("/v1/me", headers={"authorization": credentials})
    assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
