import httpx
import pytest

from tests.ingress.senders import SECRET, github_headers

ECHO = """
import hashlib

def handler(payload):
    event = payload.event
    return {
        "event": event if len(payload.body) < 100_000 and not isinstance(event, bytes) else None,
        "kind": type(event).__name__,
        "sha256": hashlib.sha256(payload.body).hexdigest(),
        "meta": dict(payload.meta),
        "form": payload.form if len(payload.body) < 100_000 else None,
        "files": [[x.field, x.name, x.type, x.bytes.hex()] for x in payload.files],
    }
"""


@pytest.fixture(scope="session")
def echo_app(server):
    return server.deploy("ingress-echo", ECHO).app


@pytest.fixture(scope="session")
def web():
    """A sender's HTTP client, which has no token."""
    with httpx.Client(timeout=120, trust_env=False, verify=False) as client:
        yield client


@pytest.fixture
def tenant(server, echo_app, name):
    server.client.install(name, echo_app)
    return name


@pytest.fixture
def url(server, tenant):
    return server.client.put_source(tenant, "github", "github", [SECRET]).url


@pytest.fixture
def post(web, url):
    """Deliver a body as GitHub would."""

    def post(body, content_type="application/json", *, wire=None, headers=(), **about):
        headers = github_headers(body, **about) | {"content-type": content_type} | dict(headers)
        return web.post(url, content=body if wire is None else wire, headers=headers)

    return post


@pytest.fixture
def ran(server):
    """What the handler returned for a delivery."""

    def ran(response, status=202):
        assert response.status_code == status, response.text
        [run] = server.wait(response.json()["correlation_id"], seconds=90).runs
        assert run.status == "completed", run.error
        return run.result

    return ran


@pytest.fixture
def add(server, tenant):
    """Add a source with SECRET, and give its URL."""

    def add(scheme, **options):
        return server.client.put_source(tenant, "in", scheme, [SECRET], **options).url

    return add


@pytest.fixture
def stored(server, tenant):
    return lambda: server.client.events(tenant=tenant).items
