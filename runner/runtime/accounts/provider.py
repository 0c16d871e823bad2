"""Speaks OAuth 2 to one provider. Authlib writes the requests, and our own transport sends them."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from runner.guest.body import FORM
from runner.model.connections import ClientAuth, Connection
from runner.model.masking import Masker
from runner.model.names import digest
from runner.model.placeholders import all_filled, filled, placeholders_in
from runner.model.text import dumps
from runner.runtime.accounts.replies import ProviderError, Reply
from runner.runtime.network.messages import Outgoing, Server, Transport, destination
from runner.sandbox.job import Refusal

CALL_SECONDS = 20
_MAX_REPLY = 256 << 10
_FITS_A_URL = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
_HEADERS = {"Accept": "application/json", "Accept-Encoding": "identity", "User-Agent": "hookrunner"}


class Issued(NamedTuple):
    """A reply with an access token, and where the provider took the client's credentials."""

    reply: Reply
    client_auth: ClientAuth


class _Request(NamedTuple):
    method: str
    url: str
    body: str = ""
    content_type: str = FORM


class Provider:
    """One connection of one installation, with its placeholders filled."""

    def __init__(
        self, name: str, spec: Connection, fillings: Mapping[str, str], transport: Transport
    ) -> None:
        self.name = name
        self.spec = spec
        self._fillings = fillings
        self._transport = transport

    @property
    def issuer(self) -> str:
        """Changes if the tokens that it has given would go to, or stand for, someone else."""
        spec = self.spec
        templates = [spec.token_url, spec.client_id]
        if not spec.needs_the_tenant:
            templates += [spec.secret_template or "", *spec.token_params.values(), *spec.scopes]
        return digest(spec.needs_the_tenant, [filled(each, self._fillings) for each in templates])

    def _fill(self, template: str) -> str:
        text = filled(template, self._fillings)
        if text is None:
            missing = [name for name in placeholders_in(template) if name not in self._fillings]
            raise ProviderError(f"{missing[0]} has no value. Set it first.")
        return text

    def _url(self, template: str) -> str:
        """A tenant's value must not change which part of a URL is the host."""
        url = self._fill(template)
        for name in placeholders_in(template):
            if not _FITS_A_URL.fullmatch(self._fillings[name]):
                raise ProviderError(f"{name} may hold only letters, digits, '.', '_' and '-'.")
        return url

    def _extras(self, templates: Mapping[str, str]) -> list[tuple[str, str]]:
        return list(all_filled(templates, self._fillings).items())

    @property
    def _scope(self) -> str:
        return self.spec.scope_separator.join(self.spec.scopes)

    def authorization_url(self, redirect_uri: str, state: str, verifier: str) -> str:
        from authlib.common.urls import add_params_to_uri
        from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
        from authlib.oauth2.rfc7636 import create_s256_code_challenge

        assert self.spec.authorize_url is not None
        url = prepare_grant_uri(
            self._url(self.spec.authorize_url),
            self._fill(self.spec.client_id),
            "code",
            redirect_uri,
            self._scope,
            state,
            code_challenge=create_s256_code_challenge(verifier),
            code_challenge_method="S256",
        )
        return add_params_to_uri(url, self._extras(self.spec.authorize_params))

    async def exchange(self, code: str, redirect_uri: str, verifier: str) -> Issued:
        fields = {"code": code, "redirect_uri": redirect_uri, "code_verifier": verifier}
        return await self._ask_for_token("authorization_code", fields, [code, verifier], None)

    async def refresh(self, refresh_token: str, client_auth: ClientAuth) -> Issued:
        fields = {"refresh_token": refresh_token}
        return await self._ask_for_token("refresh_token", fields, [refresh_token], client_auth)

    async def log_in(self, client_auth: ClientAuth | None) -> Issued:
        return await self._ask_for_token(
            "client_credentials", {"scope": self._scope}, [], client_auth
        )

    async def _ask_for_token(
        self, grant: str, fields: dict[str, Any], sent: list[str], known: ClientAuth | None
    ) -> Issued:
        """`sent` is what an error must not quote."""
        from authlib.common.urls import add_params_to_qs
        from authlib.oauth2.rfc6749.parameters import prepare_token_request

        extras = add_params_to_qs("", self._extras(self.spec.token_params))
        body = prepare_token_request(grant, extras, **fields)
        request = _Request("POST", self._url(self.spec.token_url), body)
        client_auth = self.spec.client_auth or known or "body"
        reply = await self._send(request, client_auth)
        may_try_the_header = not (self.spec.client_auth or known) and self.spec.client_secret
        if reply.says_client_is_unknown and may_try_the_header:
            client_auth = "header"
            reply = await self._send(request, client_auth)
        if reply.is_success and reply.token("access_token"):
            return Issued(reply, client_auth)
        reason = reply.reason(self._masker(sent))
        message = f"The provider gave no token ({reason})."
        raise ProviderError(message, reply.says_grant_is_gone, reply.is_an_outage)

    async def revoke(self, access_token: str, refresh_token: str, client_auth: ClientAuth) -> None:
        """The refresh token, which takes the grant with it, and then the access token."""
        from authlib.oauth2.rfc7009.parameters import prepare_revoke_token_request

        assert self.spec.revoke_url is not None
        url = self._url(self.spec.revoke_url)
        tokens = {"refresh_token": refresh_token, "access_token": access_token}
        if self.spec.revoke_by == "json":
            body = dumps({"access_token": access_token}).decode()
            replies = [
                await self._send(_Request("DELETE", url, body, "application/json"), "header")
            ]
        elif self.spec.revoke_by == "path":
            url = f"{url.rstrip('/')}/{quote(refresh_token or access_token, safe='')}"
            replies = [await self._send(_Request("DELETE", url), None)]
        else:
            forms = [prepare_revoke_token_request(tokens[k], k)[0] for k in tokens if tokens[k]]
            replies = [await self._send(_Request("POST", url, form), client_auth) for form in forms]
        # Some providers answer with an error for a token that the first request has revoked.
        if not any(reply.is_success for reply in replies):
            reason = replies[0].reason(self._masker(list(tokens.values())))
            raise ProviderError(f"The provider did not revoke them ({reason}).")

    def _masker(self, tokens: list[str]) -> Masker:
        sent = (self._fillings.get(name, "") for name in self.spec.sent_placeholders)
        return Masker([*tokens, *sent])

    def _with_client(self, request: _Request, where: ClientAuth) -> tuple[dict[str, str], str]:
        """The headers that name the client, and the request's body."""
        from authlib.oauth2.auth import ClientAuth as Signer

        template = self.spec.secret_template
        way = "client_secret_basic" if where == "header" else "client_secret_post"
        client_id = self._fill(self.spec.client_id)
        signer = Signer(client_id, self._fill(template), way) if template else None
        signer = signer or Signer(client_id, None, "none")
        _, headers, body = signer.prepare(request.method, request.url, {}, request.body)
        return dict(headers), body

    async def _send(self, request: _Request, client_auth: ClientAuth | None) -> Reply:
        """No redirect is followed, and the address is checked as a handler's call's is."""
        headers, text = self._with_client(request, client_auth) if client_auth else ({}, "")
        headers |= _HEADERS | {"Content-Type": request.content_type}
        body = text.encode()
        try:
            to = destination(request.url)
            host = to.url.split("/")[2]
            outgoing = Outgoing(
                request.method, to, host, [*headers.items()], _once(body), len(body)
            )
            async with asyncio.timeout(CALL_SECONDS):
                server = await self._transport.open(request.method, to, confidential=True)
                try:
                    head = await server.send(outgoing)
                    return Reply.read(head.status, await _whole_body(server))
                finally:
                    server.release()
        except Refusal as refusal:
            message = f"The provider cannot be reached. {refusal.message}"
            raise ProviderError(message, is_outage=refusal.kind != "security") from None
        except TimeoutError:
            message = f"The provider did not answer in {CALL_SECONDS}s."
            raise ProviderError(message, is_outage=True) from None


async def _once(body: bytes) -> AsyncIterator[bytes]:
    yield body


async def _whole_body(server: Server) -> bytes:
    body = b""
    while data := await server.read():
        body += data
        if len(body) > _MAX_REPLY:
            raise ProviderError("The provider's reply is too large to hold a token.")
    return body
