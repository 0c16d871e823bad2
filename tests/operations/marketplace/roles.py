"""Clients with a token of their own, and a vendor that knows one key."""

from runner.client import Client
from tests.harness import eventually

QUICK_RETRIES = '[retry]\nattempts = 2\nfirst_delay = "100ms"\n'
CALLS_THE_VENDOR = """
import httpx
def handler(payload):
    reply = httpx.get(payload.iparams["url"], params={"key": payload.iparams["key"]})
    if reply.status_code != 200:  # a trade secret
        raise ValueError("The key is refused.")  # a trade secret
    return payload.event
"""
REACHES_THE_VENDOR = """
[iparams.url]
type = "url"
[iparams.key]
default = "good"
[[network]]
iparam = "url"
"""


def vendor(request):
    return (200 if request.path.endswith("key=good") else 401), {}


def client_of(server, role, name):
    tenant = name if role == "tenant" else None
    return Client(server.url, server.client.create_token(role, name=name, tenant=tenant).token)


def kinds_told(client, **whose):
    """Oldest first."""
    return [each.kind for each in reversed(client.notices(**whose).items)]


def until_told(client, kinds, **whose):
    eventually(lambda: len(kinds_told(client, **whose)) >= len(kinds), what=kinds)
    assert kinds_told(client, **whose) == kinds
