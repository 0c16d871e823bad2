"""The ways to send an event: signed, by token, and to one installation for its answer."""

from collections.abc import Awaitable, Callable
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, FastAPI, Header, Request, Response
from fastapi import Query as InQuery
from starlette.requests import ClientDisconnect

from runner.errors import HookrunnerError, InvalidInput, MethodNotAllowed, NotFound
from runner.ingress.delivery import Delivery, Handshake
from runner.ingress.intake import Taken
from runner.ingress.schemes import SCHEMES
from runner.model.catalog import Source
from runner.model.events import valid_traceparent
from runner.model.queries import Query
from runner.model.runs import Result
from runner.model.text import header_text
from runner.model.views import Accepted
from runner.operations.sending import event_sent_by
from runner.telemetry.spans import span
from runner.web.api import to_senders
from runner.web.api.problems import CUT_SHORT, problem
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
_SOURCE = "/hooks/{tenant}/{source}"
_TAKEN_METHODS = ["POST", "GET", "HEAD", "OPTIONS"]


def _headers(request: Request) -> dict[str, str]:
    return {name: header_text(value) for name, value in request.headers.items()}


def _query_text(request: Request) -> str:
    text: str = request.scope["query_string"].decode("latin-1")
    return text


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
        # What follows a source's name may be a secret that was put in the wrong place.
        path = request.scope["path"].removesuffix(request.path_params.get("rest", ""))
        serving.set(
            {
                "http.request.method": request.method,
                "http.route": route,
                "url.path": path,
                "url.scheme": request.scope["scheme"],
                "http.response.status_code": status,
                "correlation_id": getattr(request.state, "correlation_id", None),
            }
        )
        if status >= 500:
            serving.fail(str(status))
    request.app.state.metrics.record("deliveries", 1, str(status))
    return response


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
    query = _query_text(request)
    return f"{url}?{query}" if query else url


async def _deliver(request: Request, source: Source) -> Handshake | list[Taken]:
    if request.path_params.get("rest", "").strip("/"):
        raise NotFound("The URL goes on past the source's name. Put anything more in its query.")
    if request.method not in _TAKEN_METHODS:
        raise MethodNotAllowed(f"A source does not take {request.method}. Send events with POST.")
    if request.method == "HEAD":  # some senders try a URL so, before they use it
        return Handshake()
    headers = _headers(request)
    content_type = headers.get("content-type", "")
    try:
        async with read_body(request) as (body, sent):
            url = _public_url(request)
            delivery = Delivery(request.method, url, headers, body, sent, content_type)
            return await operations_of(request).intake.deliver(source, delivery)
    except ClientDisconnect:
        raise InvalidInput(CUT_SHORT) from None


@hooks.options(_SOURCE, name="greet_sender", response_class=Response)
@hooks.post(
    _SOURCE,
    status_code=202,
    response_model=Accepted,
    responses={200: {"description": "The answer to a handshake, or the one that the source sets."}},
    openapi_extra=RAW_BODY,
)
async def receive_webhook(request: Request, tenant: str, source: str) -> Response:
    """Take a signed webhook, or answer its sender's handshake. 202 means that it is stored.

    The answer to a batch of CloudEvents also has `items`, with one such answer for each. A source
    may set another status and content type, or have an app's handler answer.
    """
    operations = operations_of(request)

    async def answer() -> Response:
        arrived = operations.clock.now()
        found = await operations.intake.source(tenant, source)
        try:
            taken = await _deliver(request, found)
        except HookrunnerError as error:
            await operations.intake.troubles.note_refusal(found, error)
            refusal = problem(error, SCHEMES[found.scheme].challenge)
            if isinstance(error, MethodNotAllowed):
                refusal.headers["allow"] = ", ".join(_TAKEN_METHODS)
            return refusal
        if isinstance(taken, Handshake):
            return to_senders.handshake_answer(taken)
        receipts = [each.receipt for each in taken]
        if len(taken) == 1:
            request.state.correlation_id = receipts[0].correlation_id
        if len(taken) != 1 or found.options.reply_from is None:
            return to_senders.receipt(found, receipts)
        handlers = await operations.answers.for_sender(found, taken[0].event, arrived)
        return to_senders.handlers_answer(found, receipts[0], handlers)

    return await _observed(request, _SOURCE, answer)


async def _receive_anything_else(request: Request) -> Response:
    """Any other method, or a longer URL, so that what is refused is listed as that."""
    names = request.path_params
    return await receive_webhook(request, names["tenant"], names["source"])


def add_hooks(app: FastAPI) -> None:
    app.include_router(hooks)
    for path in (_SOURCE, _SOURCE + "/{rest:text}"):
        app.add_route(path, _receive_anything_else, methods=[], include_in_schema=False)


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
            query = Query(_query_text(request))
            event = event_sent_by(actor, tenant, type, body, _headers(request), query)
            accepted = await operations.sending.send(actor, event)
        request.state.correlation_id = accepted.correlation_id
        return reply(accepted, 202)

    return await _observed(request, "/v1/tenants/{tenant}/events/{type}", answer)


@routes.post(
    "/tenants/{tenant}/installations/{app}/invoke/{type:text}",
    response_model=Result,
    openapi_extra=RAW_BODY,
)
async def invoke(
    request: Request,
    tenant: str,
    app: str,
    type: str,
    # These four are here for the schema.
    timeout: Annotated[str | None, InQuery(description='Such as "2s".')] = None,
    idempotency_key: _OptionalHeader = None,
    x_correlation_id: _OptionalHeader = None,
    traceparent: _OptionalHeader = None,
) -> Response:
    """Store an event for this installation alone, make one attempt at once, and give its record.

    409 means that the installation is paused, and 429 that it is busy. The handler then never runs.
    """
    operations = operations_of(request)

    async def answer() -> Response:
        actor = await operations.authenticate(bearer_token(request))
        actor.require("send", tenant=tenant, app=app)
        async with read_body(request) as (body, _):
            query = Query(_query_text(request))
            event = event_sent_by(actor, tenant, type, body, _headers(request), query)
            event.query.pop("timeout", None)
            result = await operations.answers.invoke(actor, app, event, query.get("timeout"))
        request.state.correlation_id = result.correlation_id
        return reply(result)

    route = "/v1/tenants/{tenant}/installations/{app}/invoke/{type}"
    return await _observed(request, route, answer)
