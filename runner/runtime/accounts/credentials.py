"""A transport that adds an app's credentials to its calls, and keeps them from its handler."""

import base64
from collections.abc import AsyncIterator
from dataclasses import replace
from urllib.parse import quote, unquote_plus, urlencode

from runner.model.manifest import Manifest
from runner.model.masking import Masker, texts_in
from runner.model.network import NetworkRule, http_rules_for
from runner.model.placeholders import SECRETS, TOKEN, all_filled, filled, fillings_of
from runner.runtime.accounts import echoes
from runner.runtime.accounts.supplies import Supplies
from runner.runtime.capabilities.http_replies import has_body
from runner.runtime.iparams import Iparams
from runner.runtime.network.messages import Destination, Outgoing, ReplyHead, Server, Transport
from runner.runtime.network.stream import Stream
from runner.sandbox.job import Interruption

_MAX_RESENT = 4 << 20


class Credentials:
    """Those of one attempt. `shown` is the masker of all that the attempt puts out."""

    def __init__(
        self,
        transport: Transport,
        manifest: Manifest,
        iparams: Iparams,
        supplies: Supplies,
        shown: Masker,
    ) -> None:
        self.inner = transport
        self._network = manifest.network
        self._iparams = iparams.values
        self._fillings = fillings_of(iparams.values | iparams.withheld, supplies.secrets)
        self._tokens = supplies.tokens
        self._shown = shown
        self.withheld = Masker()
        """Of what must not enter the sandbox."""
        self._has_refreshed_in_vain: set[str] = set()
        added = [name for entry in manifest.network for name in entry.placeholders]
        secrets = [self._fillings.get(name) for name in added if name.startswith(SECRETS)]
        self._withhold(
            [*texts_in([iparams.withheld, iparams.once_withheld, secrets]), *self._tokens.known()]
        )

    def _withhold(self, texts: list[str]) -> None:
        # A header is sent as UTF-8, which many servers read, and so echo, as Latin-1.
        texts = [*texts, *map(_as_header_text, texts)]
        self.withheld.add(texts)
        self._shown.add(texts)

    def masked(self, body: bytes) -> bytes:
        """An event's body, in which a vendor's webhook may quote a key."""
        return echoes.ByteMasker(self.withheld).whole(body)

    async def open(self, method: str, to: Destination, confidential: bool = False) -> "_Call":
        entries = http_rules_for(self._network, self._iparams, to.host, to.port)
        entry = next((each for each in entries if each.adds_to_calls and each.allows(method)), None)
        token = await self._token(entry.connection) if entry and entry.connection else None
        server = await self.inner.open(method, to, confidential=entry is not None)
        return _Call(self, server, entry, token)

    async def open_raw(self, host: str, port: int) -> Stream:
        return await self.inner.open_raw(host, port)

    async def _token(self, connection: str, rejected: str | None = None) -> str:
        token = await self._tokens.access_token(connection, rejected)
        self._withhold([token, *self._tokens.known()])
        return token

    async def token_after_401(self, connection: str, rejected: str) -> str | None:
        """Another to try. Once a new token has had a 401 too, the token is not the cause."""
        if connection in self._has_refreshed_in_vain:
            return None
        token = await self._token(connection, rejected)
        return None if token == rejected else token

    def note_second_401(self, connection: str) -> None:
        self._has_refreshed_in_vain.add(connection)

    def added_to(self, request: Outgoing, entry: NetworkRule, token: str | None) -> Outgoing:
        fillings = self._fillings if token is None else self._fillings | {TOKEN: token}
        headers = all_filled(entry.headers, fillings)
        if entry.adds_bearer_token:
            headers["Authorization"] = f"Bearer {token}"
        if entry.basic_auth is not None:
            login = filled(f"{entry.basic_auth.username}:{entry.basic_auth.password}", fillings)
            if login is not None:
                encoded = base64.b64encode(login.encode("utf-8", "replace")).decode()
                self._withhold([encoded])
                headers["Authorization"] = f"Basic {encoded}"
        for name, value in headers.items():
            if not value.isprintable():
                message = (
                    f"The value for the header {name} has a line break or a control character."
                )
                raise Interruption("iparams", f"{message} Set it again.")
        replaced = set(map(str.lower, headers))
        kept = [(name, value) for name, value in request.headers if name.lower() not in replaced]
        added = [(name, _as_header_text(value.strip())) for name, value in headers.items()]
        to = _with_query(request.to, all_filled(entry.query, fillings))
        return replace(request, to=to, headers=kept + added)


def _as_header_text(text: str) -> str:
    return text.encode("utf-8", "replace").decode("latin-1")


def _with_query(to: Destination, added: dict[str, str]) -> Destination:
    """The rest of the query stays as the handler spelled it."""
    if not added:
        return to
    start, _, query = to.url.partition("?")
    pairs = filter(None, query.split("&"))
    kept = [pair for pair in pairs if unquote_plus(pair.partition("=")[0]) not in added]
    kept.append(urlencode(added, quote_via=quote, errors="replace"))
    return to._replace(url=f"{start}?{'&'.join(kept)}")


class _KeptBody:
    """A request's body, which can be read again from its start unless it is large."""

    def __init__(self, parts: AsyncIterator[bytes]) -> None:
        self._parts = parts
        self._kept: list[bytes] = []
        self._size = 0

    @property
    def can_be_resent(self) -> bool:
        return self._size <= _MAX_RESENT

    async def read(self) -> AsyncIterator[bytes]:
        for data in list(self._kept):
            yield data
        async for data in self._parts:
            self._size += len(data)
            if self.can_be_resent:
                self._kept.append(data)
            yield data


class _Call:
    """One call, as a Server. `entry` is the one that adds to it, if any does."""

    def __init__(
        self, credentials: Credentials, server: Server, entry: NetworkRule | None, token: str | None
    ) -> None:
        self._credentials = credentials
        self._server = server
        self._is_open = True
        self._entry = entry
        self._token = token
        self._body: AsyncIterator[bytes] | None = None

    async def send(self, request: Outgoing) -> ReplyHead:
        # Any host's reply is masked, since one host may tell what another was sent.
        masker = self._credentials.withheld
        if masker:
            request = replace(request, headers=echoes.with_readable_encoding(request.headers))
        head = await self._send_with_credentials(request)
        if masker and has_body(request.method, head.status):
            head, self._body = await echoes.masked_reply(head, self._server, masker)
            return head
        return echoes.masked_head(head, masker)

    async def _send_with_credentials(self, request: Outgoing) -> ReplyHead:
        credentials = self._credentials
        entry = self._entry
        if entry is None:
            return await self._server.send(request)
        if entry.connection is None or self._token is None:
            return await self._server.send(credentials.added_to(request, entry, None))
        body = _KeptBody(request.body) if request.body else None

        async def send_with(token: str) -> ReplyHead:
            again = replace(request, body=body.read() if body else None)
            return await self._server.send(credentials.added_to(again, entry, token))

        head = await send_with(self._token)
        if head.status != 401:
            return head
        token = await credentials.token_after_401(entry.connection, self._token)
        if token is None or (body is not None and not body.can_be_resent):
            return head
        self.release()
        self._server = await credentials.inner.open(request.method, request.to, confidential=True)
        self._is_open = True
        head = await send_with(token)
        if head.status == 401:
            credentials.note_second_401(entry.connection)
        return head

    async def read(self) -> bytes:
        return await (anext(self._body, b"") if self._body else self._server.read())

    def release(self) -> None:
        if self._is_open:
            self._is_open = False
            self._server.release()
