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
routes = router("events", LeanRoute)  # a route here is open until it authenticates
_Optional = Annotated[str | None, Header()]


def _headers(request: Request) -> dict[str, str]:
    return {name: header_text(value) for name, value in request.headers.items()}


async def _observed(
    request: Request, route: str, answer: Callable[[], Awaitable[Response]]
) -> Response:
    parent = valid_traceparent(request.headers.get("traceparent"))
    with span(f"{request.method} {route}", "server", parent=parent) as serving:
        try:
            response = await answer()
        except HookrunnerError as error:
            response = problem(error)
        status, url = response.status_code, request.scope
        serving.set(
            {"http.request.method": request.method, "http.route": route, "url.path": url["path"]}
        )
        serving.set({"url.scheme": url["scheme"], "http.response.status_code": status})
        serving.set({"correlation_id": getattr(request.state, "correlation_id", None)})
        if status >= 500:
            serving.fail(str(status))
    request.app.state.metrics.record("deliveries", 1, str(status))
    return response


def _accepted(request: Request, accepted: list[Accepted]) -> Response:
    if len(accepted) == 1:
        request.state.correlation_id = accepted[0].correlation_id
        return reply(accepted[0], 202)
    return reply((accepted[0].model_dump() if accepted else {}) | {"items": accepted}, 202)


def _public_url(request: Request) -> str:
    headers, scope = request.headers, request.scope
    scheme = headers.get("x-forwarded-proto", scope["scheme"]).partition(",")[0].strip()
    host = headers.get("x-forwarded-host", headers.get("host", "")).partition(",")[0].strip()
    base = operations_of(request).settings.public_url or f"{scheme}://{host}"
    query = scope["query_string"].decode("latin-1")
    return base.rstrip("/") + quote(scope["path"]) + (f"?{query}" if query else "")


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
                url, headers = _public_url(request), _headers(request)
                delivery = Delivery(request.method, url, headers, body, sent)
                taken = await intake.deliver(found, delivery)
        except HookrunnerError as error:
            await intake.note_refusal(found, error)
            return problem(error, SCHEMES[found.scheme].challenge)
        if isinstance(taken, Handshake):
            return Response(
                taken.body, headers={k: quote(v, " ,/+=*:") for k, v in taken.headers.items()}
            )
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
    idempotency_key: _Optional = None,
    x_correlation_id: _Optional = None,
    traceparent: _Optional = None,
) -> Response:
    """Send an event. 202 means that it is stored."""
    operations = operations_of(request)

    async def answer() -> Response:
        actor = await operations.authenticate(bearer_token(request))
        actor.require("send", tenant=tenant)  # before a body is read
        async with read_body(request) as (body, _):
            accepted = await operations.sending.send(actor, tenant, type, body, _headers(request))
        return _accepted(request, [accepted])

    return await _observed(request, "/v1/tenants/{tenant}/events/{type}", answer)
