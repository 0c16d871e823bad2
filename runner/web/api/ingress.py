"""The two ways to send an event: signed, and by token."""

from collections.abc import Awaitable, Callable
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Header, Request, Response

from runner.errors import HookrunnerError
from runner.ingress.delivery import Delivery, Handshake
from runner.ingress.schemes import SCHEMES
from runner.model.events import valid_traceparent
from runner.model.text import header_text
from runner.model.views import Accepted
from runner.telemetry.spans import span
from runner.web.api.problems import problem
from runner.web.api.routing import (
    PROBLEMS,
    RAW_BODY,
    LeanRoute,
    bearer_token,
    operations_of,
    read_body,
    reply,
    router,
)

hooks = APIRouter(tags=["events"], route_class=LeanRoute, responses=PROBLEMS)
# LeanRoute checks no token, so each route on this router must authenticate its caller itself.
routes = router("events", LeanRoute)
_OptionalHeader = Annotated[str | None, Header()]


def _headers(request: Request) -> dict[str, str]:
    return {name: header_text(value) for name, value in request.headers.items()}


async def _observed(
    request: Request, route: str, answer: Callable[[], Awaitable[Response]]
) -> Response:
    """Runs `answer` in a server span, and counts the delivery by its status."""
    parent = valid_traceparent(request.headers.get("traceparent"))
    with span(f"{request.method} {route}", "server", parent=parent) as serving:
        try:
            response = await answer()
        except HookrunnerError as error:
            response = problem(error)
        status = response.status_code
        serving.set(
            {
                "http.request.method": request.method,
                "http.route": route,
                "url.path": request.scope["path"],
                "url.scheme": request.scope["scheme"],
                "http.response.status_code": status,
                "correlation_id": getattr(request.state, "correlation_id", None),
            }
        )
        if status >= 500:
            serving.fail(str(status))
    request.app.state.metrics.record("deliveries", 1, str(status))
    return response


def _accepted(request: Request, accepted: list[Accepted]) -> Response:
    if len(accepted) == 1:
        request.state.correlation_id = accepted[0].correlation_id
        return reply(accepted[0], 202)
    first = accepted[0].model_dump() if accepted else {}
    return reply(first | {"items": accepted}, 202)


def _handshake_reply(handshake: Handshake) -> Response:
    # A value may echo the sender's own text, so what a header cannot carry is escaped.
    headers = {name: quote(value, safe=" ,/+=*:") for name, value in handshake.headers.items()}
    return Response(handshake.body, headers=headers)


def _first_hop(forwarded: str) -> str:
    """The first value of an X-Forwarded header, to which each proxy may add its own."""
    return forwarded.partition(",")[0].strip()


def _public_url(request: Request) -> str:
    """The URL that the sender used, which some schemes sign."""
    headers = request.headers
    scheme = _first_hop(headers.get("x-forwarded-proto", request.scope["scheme"]))
    host = _first_hop(headers.get("x-forwarded-host", headers.get("host", "")))
    base = operations_of(request).settings.public_url or f"{scheme}://{host}"
    url = base.rstrip("/") + quote(request.scope["path"])
    query = request.scope["query_string"].decode("latin-1")
    return f"{url}?{query}" if query else url


@hooks.options("/hooks/{tenant}/{source}", name="greet_sender", response_class=Response)
@hooks.get("/hooks/{tenant}/{source}", include_in_schema=False)
@hooks.post(
    "/hooks/{tenant}/{source}",
    status_code=202,
    response_model=Accepted,
    responses={200: {"description": "The answer to a handshake."}},
    openapi_extra=RAW_BODY,
)
async def receive_webhook(request: Request, tenant: str, source: str) -> Response:
    """Take a signed webhook, or answer its sender's handshake. 202 means that it is stored.

    The answer to a batch of CloudEvents also has `items`, with one such answer for each.
    """
    intake = operations_of(request).intake

    async def answer() -> Response:
        found = await intake.source(tenant, source)
        try:
            async with read_body(request) as (body, sent):
                url = _public_url(request)
                delivery = Delivery(request.method, url, _headers(request), body, sent)
                taken = await intake.deliver(found, delivery)
        except HookrunnerError as error:
            await intake.note_refusal(found, error)
            return problem(error, SCHEMES[found.scheme].challenge)
        if isinstance(taken, Handshake):
            return _handshake_reply(taken)
        return _accepted(request, taken)

    return await _observed(request, "/hooks/{tenant}/{source}", answer)


@routes.post(
    "/tenants/{tenant}/events/{type:text}",
    status_code=202,
    response_model=Accepted,
    openapi_extra=RAW_BODY,
)
async def send_event(
    request: Request,
    tenant: str,
    type: str,
    # These three are here for the schema. They are read with the other headers.
    idempotency_key: _OptionalHeader = None,
    x_correlation_id: _OptionalHeader = None,
    traceparent: _OptionalHeader = None,
) -> Response:
    """Send an event. 202 means that it is stored."""
    operations = operations_of(request)

    async def answer() -> Response:
        actor = await operations.authenticate(bearer_token(request))
        actor.require("send", tenant=tenant)  # so that a refused caller's body is never read
        async with read_body(request) as (body, _):
            accepted = await operations.sending.send(actor, tenant, type, body, _headers(request))
        return _accepted(request, [accepted])

    return await _observed(request, "/v1/tenants/{tenant}/events/{type}", answer)
