"""What the routes share: the token, limits on the body, and exact JSON."""

import functools
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Annotated, Any, get_args

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.convertors import PathConvertor, register_url_convertor

from runner.errors import InvalidInput
from runner.guest.body import decode, parse_json
from runner.guest.exceptions import EventError
from runner.ingress.bodies import BodyReader
from runner.model.events import MAX_BODY
from runner.model.nesting import check_nesting
from runner.model.text import dumps
from runner.model.views import Problem
from runner.operations.access import Actor
from runner.operations.registry import Operations

PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {
        "description": "A problem. Its `detail` names the cause and the fix.",
        "content": {"application/problem+json": {"schema": Problem.model_json_schema()}},
    }
    for status in ("4XX", "5XX")
}
RAW_BODY = {"requestBody": {"content": {"*/*": {"schema": {"type": "string", "format": "binary"}}}}}
DOWNLOAD = {"Content-Disposition": "attachment", "X-Content-Type-Options": "nosniff"}
MAX_REQUEST_NESTING = 64


class _AnyText(PathConvertor):
    """`{name:text}` is the rest of the path. Unlike `{name:path}`, it keeps line breaks."""

    regex = r"[\s\S]*"


register_url_convertor("text", _AnyText())


def reply(value: object, status: int = 200) -> Response:
    return Response(dumps(value), status, media_type="application/json")


def bearer_token(request: Request) -> str:
    kind, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if kind.lower() == "bearer" else ""


def operations_of(request: Request) -> Operations:
    operations: Operations = request.app.state.operations
    return operations


def read_body(
    request: Request, limit: int = MAX_BODY
) -> AbstractAsyncContextManager[tuple[bytes, bytes]]:
    reader: BodyReader = request.app.state.bodies
    return reader.read(request.stream(), request.headers, limit)


def _json_of(body: bytes) -> Any:
    """Parses a body more strictly than FastAPI, which takes a NaN that we would store as null."""
    try:
        check_nesting(body, limit=MAX_REQUEST_NESTING)
        return parse_json(decode(body)) if body else None
    except EventError as error:
        raise InvalidInput(str(error).replace("event", "request")) from None
    except ValueError as error:
        raise InvalidInput(f"The body is not valid JSON: {error}.") from None


def _build_body_model(endpoint: Callable[..., Any]) -> None:
    """Builds the model of the endpoint's `body` now, since FastAPI warns of one built late."""
    annotation = endpoint.__annotations__.get("body")
    if annotation is None:
        return
    union_members = get_args(annotation)  # an optional body is `Model | None`
    model = union_members[0] if union_members else annotation
    model.model_config["defer_build"] = False
    model.model_rebuild()


class Route(APIRoute):
    """Checks the token before it reads the body, and writes replies with our own JSON."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        status = options.get("status_code") or 200

        @functools.wraps(endpoint)
        async def replying(**arguments: Any) -> Response:
            value = await endpoint(**arguments)
            if isinstance(value, Response):
                return value
            return Response(status_code=status) if status == 204 else reply(value, status)

        _build_body_model(endpoint)
        super().__init__(path, replying, **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            request.state.actor = await operations_of(request).authenticate(bearer_token(request))
            if self.body_field is None:
                return await handle(request)
            async with read_body(request) as (body, _):
                # Starlette caches the body and its JSON here, so FastAPI uses ours.
                request._body = body
                request._json = _json_of(body)
                return await handle(request)

        return guarded


class LeanRoute(APIRoute):
    """A route that checks no token, and gives its endpoint only the request and path parameters.

    It skips FastAPI's dependencies and validation, which are much of the cost of taking an event.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        async def handle(request: Request) -> Response:
            response: Response = await self.endpoint(request, **request.path_params)
            return response

        return handle


def router(tag: str, route_class: type[APIRoute] = Route) -> APIRouter:
    return APIRouter(
        prefix="/v1",
        tags=[tag],
        route_class=route_class,
        responses=PROBLEMS,
        dependencies=[Depends(HTTPBearer(auto_error=False))],
        generate_unique_id_function=lambda route: route.name,
    )


async def _actor(request: Request) -> Any:
    return request.state.actor


async def _operations(request: Request) -> Operations:
    return operations_of(request)


async def _base_url(request: Request) -> str:
    return str(request.base_url)


Who = Annotated[Actor, Depends(_actor)]
"""The authenticated caller."""
Do = Annotated[Operations, Depends(_operations)]
"""The operations that a route calls."""
Base = Annotated[str, Depends(_base_url)]
"""The service's URL, as the request gave it."""
Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[str | None, Query(description="The `next` of the page before.")]


def content(media_type: str) -> dict[int | str, dict[str, Any]]:
    """The OpenAPI `responses` of a route that answers with this media type, and not JSON."""
    return {200: {"content": {media_type: {"schema": {"type": "string"}}}}}
