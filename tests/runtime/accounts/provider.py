"""A strict OAuth provider for a StandIn: a refresh token works once, and reuse is counted."""

import base64
import hashlib
import secrets
import threading
import time
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx

CLIENT_SECRET = "MARKED-client-secret"
CALLS_THE_API = """
import httpx
def handler(payload):
    reply = httpx.post(payload.iparams["url"] + "/api", json=payload.event, timeout=30)
    return reply.raise_for_status().json()
"""


def manifest_for(url, connection="", more="", by_tenant=True):
    return f"""
secrets = ["client_secret"]
{more}
[iparams.url]
default = "{url}"
[connections.crm]
{f'authorize_url = "{url}/authorize"' if by_tenant else ""}
token_url = "{url}/token"
revoke_url = "{url}/revoke"
client_id = "abc"
client_secret = "client_secret"
scopes = ["contacts.write"]
{connection}
[[network]]
host = "127.0.0.1"
connection = "crm"
"""


def begin(client, tenant, app):
    """Gives the URL that the provider sends the browser back to."""
    return httpx.get(client.authorize(tenant, app, "crm").url).headers["location"]


def connect(client, tenant, app):
    reply = httpx.get(begin(client, tenant, app), timeout=60)
    assert reply.status_code == 200, reply.text


class Provider:
    def __init__(self, lifetime=3600):
        self.lifetime = lifetime
        self.delay = 0
        self.is_down = False
        self.codes, self.access, self.refresh = {}, {}, set()
        self.issued, self.revoked, self.grants = [], [], []
        self.reused = 0
        self._lock = threading.Lock()

    def __call__(self, request):
        url = urlsplit(request.path)
        fields = dict(parse_qsl(url.query or request.body.decode()))
        if url.path == "/token":
            time.sleep(self.delay)
        with self._lock:
            return getattr(self, url.path.strip("/"))(request, fields)

    def authorize(self, _, query):
        self.codes[code := secrets.token_hex(8)] = query
        back = urlencode({"code": code, "state": query["state"]})
        return 302, b"", {"Location": f"{query['redirect_uri']}?{back}"}

    def token(self, _, form):
        if self.is_down:
            return 503, {"error": "invalid_grant"}
        if (form.get("client_id"), form.get("client_secret")) != ("abc", CLIENT_SECRET):
            return 401, {"error": "invalid_client"}
        self.grants.append(form["grant_type"])
        if form["grant_type"] == "authorization_code" and not self._proves_its_code(form):
            return 400, {"error": "invalid_grant"}
        if form["grant_type"] == "refresh_token":
            if form["refresh_token"] not in self.refresh:
                self.reused += 1
                return 400, {"error": "invalid_grant", "error_description": form["refresh_token"]}
            self.refresh.remove(form["refresh_token"])
        access, refresh = (f"MARKED-{kind}-{secrets.token_hex(8)}" for kind in ("acc", "ref"))
        self.issued += [access, refresh]
        self.access[access] = time.monotonic() + self.lifetime
        self.refresh.add(refresh)
        reply = {"access_token": access, "refresh_token": refresh, "expires_in": self.lifetime}
        return 200, reply | {"instance_url": "https://acme.crm.example"}

    def _proves_its_code(self, form):
        asked = self.codes.pop(form["code"], {})
        hashed = hashlib.sha256(form["code_verifier"].encode()).digest()
        challenge = base64.urlsafe_b64encode(hashed).decode().rstrip("=")
        return (challenge, form["redirect_uri"]) == (
            asked.get("code_challenge"),
            asked.get("redirect_uri"),
        )

    def revoke(self, _, form):
        self.revoked.append(form["token"])
        return 200, b""

    def api(self, request, _):
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self.access.get(token, 0) < time.monotonic():
            return 401, {}
        return 200, {"got": request.body.decode(), "with": token}
