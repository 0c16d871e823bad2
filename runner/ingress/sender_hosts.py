"""The only calls that taking an event makes: for a certificate, and to confirm a subscription.

Each URL has been checked by its scheme to be the sender's own. No redirect is followed.
"""

import asyncio
import ssl
from datetime import timedelta
from functools import cached_property
from urllib.parse import urlsplit

import httpx
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey

from runner.clock import Clock
from runner.errors import HookrunnerError, Unauthorized, Unavailable
from runner.ingress.buckets import Buckets
from runner.model.catalog import Source

_CALL_SECONDS = 8
_MAX_REPLY = 64 << 10
_KEPT_FOR = timedelta(days=1)
_MAX_KEPT = 100
_FETCHES_A_SECOND = 1
_FETCHES_BURST = 10


class SenderHosts:
    """Keeps certificates for a day. Deliveries that want the same one share its fetch."""

    def __init__(self, proxy: str | None, clock: Clock) -> None:
        self._proxy = proxy
        self._clock = clock
        self._kept: dict[str, tuple[x509.Certificate, float]] = {}
        self._fetching: dict[str, asyncio.Task[x509.Certificate | HookrunnerError]] = {}
        self._buckets = Buckets()

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    async def confirm(self, url: str) -> None:
        status, _ = await self._get(url)
        if status != 200:
            raise Unavailable(f"{urlsplit(url).hostname} answered {status} to our confirmation.")

    async def public_key(self, source: Source, url: str) -> RSAPublicKey:
        certificate = await self._certificate(source, url)
        now = self._clock.utc()
        if not certificate.not_valid_before_utc <= now <= certificate.not_valid_after_utc:
            raise Unauthorized("The sender's certificate has expired, or is not valid yet.")
        try:
            key = certificate.public_key()
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, RSAPublicKey):
            raise Unauthorized("The sender's certificate has no RSA key.")
        return key

    async def _certificate(self, source: Source, url: str) -> x509.Certificate:
        if url in self._kept and self._clock.now() < self._kept[url][1]:
            return self._kept[url][0]
        if url not in self._fetching:
            # The delivery is not verified yet, so a stranger may be naming one URL after another.
            key = (source.tenant, source.name)
            if not self._buckets.take(key, _FETCHES_A_SECOND, _FETCHES_BURST):
                raise Unavailable("This source has asked for too many certificates. Try again.")
            self._fetching[url] = asyncio.create_task(self._fetch_and_keep(url))
        fetched = await asyncio.shield(self._fetching[url])
        if isinstance(fetched, HookrunnerError):
            raise type(fetched)(fetched.message)
        return fetched

    async def _fetch_and_keep(self, url: str) -> x509.Certificate | HookrunnerError:
        """An error is returned, since every delivery that waited for it may have gone."""
        try:
            certificate = await self._fetch(url)
        except HookrunnerError as error:
            return error
        finally:
            del self._fetching[url]
        self._kept.pop(url, None)
        self._kept[url] = (certificate, self._clock.now() + _KEPT_FOR.total_seconds())
        if len(self._kept) > _MAX_KEPT:
            del self._kept[next(iter(self._kept))]
        return certificate

    async def _fetch(self, url: str) -> x509.Certificate:
        status, body = await self._get(url)
        answered = f"{urlsplit(url).hostname} answered {status}"
        if status == 429 or status >= 500:
            raise Unavailable(f"{answered} when it was asked for the certificate.")
        try:
            if status == 200:
                return x509.load_pem_x509_certificate(body)
        except (ValueError, x509.InvalidVersion):
            pass
        raise Unauthorized(f"{answered}, and gave no certificate for this delivery.")

    async def _get(self, url: str) -> tuple[int, bytes]:
        body = b""
        try:
            async with (
                asyncio.timeout(_CALL_SECONDS),
                httpx.AsyncClient(proxy=self._proxy, verify=self._tls, timeout=None) as http,
                http.stream("GET", url) as reply,
            ):
                async for chunk in reply.aiter_bytes():
                    body += chunk
                    if len(body) > _MAX_REPLY:
                        break
                return reply.status_code, body
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            # The error's own text may have the URL, and so a subscription's token.
            raise Unavailable(
                f"{urlsplit(url).hostname} cannot be reached ({type(error).__name__}). The "
                "service needs to call it, directly or through `egress_proxy`."
            ) from None
