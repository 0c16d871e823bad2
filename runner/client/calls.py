"""Describes a call once, so that the sync and the async client both have it, typed."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from runner.errors import Unavailable, error_named
from runner.model.text import dumps, loads

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")
M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class Call(Generic[T]):
    """An HTTP request that has not been sent, and how to read its answer as a T."""

    method: str
    path: str
    read: Callable[[bytes], T]
    query: dict[str, Any] = field(default_factory=dict)
    content: bytes | None = None
    headers: dict[str, bytes] = field(default_factory=dict)

    def then(self, change: Callable[[T], U]) -> "Call[U]":
        """The same request, with `change` applied to what it returns."""
        return Call(
            self.method,
            self.path,
            lambda body: change(self.read(body)),
            self.query,
            self.content,
            self.headers,
        )

    def where(self, **query: Any) -> "Call[T]":
        """The same call, with a query of the parameters that are not None."""
        given = {
            name: value.isoformat() if isinstance(value, datetime) else value
            for name, value in query.items()
            if value is not None
        }
        return replace(self, query=given)

    def sending(self, **fields: Any) -> "Call[T]":
        """The same call, with a JSON body of the fields that are not None."""
        given = {name: value for name, value in fields.items() if value is not None}
        return self.carrying(dumps(given))

    def carrying(
        self, content: bytes, content_type: str = "application/json", **headers: str | None
    ) -> "Call[T]":
        """The same call, with this body and the headers that have a value."""
        given = {name.replace("_", "-"): value.encode() for name, value in headers.items() if value}
        return replace(
            self, content=content, headers={"content-type": content_type.encode(), **given}
        )

    def read_response(self, response: httpx.Response) -> T:
        try:
            return self.read(checked_body(response))
        except ValueError as error:
            raise _not_ours(response) from error

    def build_request(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        return http.build_request(
            self.method,
            self.path,
            params=self.query,
            content=self.content,
            headers=[(name.encode(), value) for name, value in self.headers.items()],
        )


def _segment(part: object) -> str:
    """Quote a value so that it stays one segment of a path, whatever it holds."""
    quoted = quote(str(part), safe="", errors="replace")
    if quoted in (".", ".."):
        return quoted.replace(".", "%2E")
    return quoted


def _path(template: str, *parts: object) -> str:
    return "/v1" + template.format(*map(_segment, parts))


def call(model: type[M], method: str, template: str, *parts: object) -> Call[M]:
    """A call that returns a `model`. `parts` fill the `{}` in the path's template."""
    return Call(method, _path(template, *parts), lambda body: model.model_validate(loads(body)))


def raw(method: str, template: str, *parts: object) -> Call[bytes]:
    """A call that returns the answer's body as it is."""
    return Call(method, _path(template, *parts), bytes)


def delete(template: str, *parts: object) -> Call[None]:
    return Call("DELETE", _path(template, *parts), lambda _: None)


def _not_ours(response: httpx.Response) -> Unavailable:
    server = response.url.copy_with(path="", query=None, userinfo=b"")
    return Unavailable(
        f"{server} answered {response.status_code}, and not as Hookrunner does. Check the URL."
    )


def checked_body(response: httpx.Response) -> bytes:
    """The body, or the server's error raised again."""
    if response.is_success:
        return response.content
    try:
        problem = loads(response.content)
        error_name = problem["type"].rpartition(":")[2]
        error_class = error_named(error_name)
        message = problem["detail"]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise _not_ours(response) from None
    details = {
        name: value for name, value in problem.items() if name not in ("type", "title", "detail")
    }
    raise error_class(message, **details)


class Blocking:
    """Makes calls and waits for their answers, so its endpoints are plain methods."""

    def _perform(self, call: Call[T]) -> T:
        raise NotImplementedError

    def _stream_lines(self, call: Call[bytes]) -> Iterator[bytes]:
        """The lines of the answer as they arrive. The call is made once iteration starts."""
        raise NotImplementedError


class Awaiting:
    """As Blocking, with endpoints that are awaited."""

    def _perform(self, call: Call[T]) -> Awaitable[T]:
        raise NotImplementedError

    def _stream_lines(self, call: Call[bytes]) -> AsyncIterator[bytes]:
        raise NotImplementedError


class endpoint(Generic[P, T]):
    """Turns a method that describes a call into one that makes it."""

    def __init__(self, describe: Callable[Concatenate[Any, P], Call[T]]) -> None:
        self.describe = describe

    @overload
    def __get__(self, client: Blocking, owner: Any = None) -> Callable[P, T]: ...

    @overload
    def __get__(
        self, client: Awaiting, owner: Any = None
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...

    @overload
    def __get__(self, client: Any, owner: Any = None) -> Any: ...

    def __get__(self, client: Any, owner: Any = None) -> Any:
        if client is None:
            return self.describe

        @functools.wraps(self.describe.__get__(client))
        def perform(*arguments: P.args, **named: P.kwargs) -> Any:
            return client._perform(self.describe(client, *arguments, **named))

        return perform
