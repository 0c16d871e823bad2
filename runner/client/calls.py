"""Describes a call once, so that the sync and the async client both have it, typed."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from runner.errors import HookrunnerError, Unavailable, error_named
from runner.model.text import dumps, loads

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")
M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class Call(Generic[T]):
    method: str
    path: str
    read: Callable[[bytes], T]
    query: dict[str, Any] = field(default_factory=dict)
    content: bytes | None = None
    headers: dict[str, bytes] = field(default_factory=dict)

    def then(self, change: Callable[[T], U]) -> "Call[U]":
        return Call(
            self.method,
            self.path,
            lambda x: change(self.read(x)),
            self.query,
            self.content,
            self.headers,
        )

    def where(self, **query: Any) -> "Call[T]":
        given = {
            k: v.isoformat() if isinstance(v, datetime) else v
            for k, v in query.items()
            if v is not None
        }
        return replace(self, query=given)

    def sending(self, **fields: Any) -> "Call[T]":
        """A JSON object of the fields that are not None."""
        return self.carrying(
            dumps({name: value for name, value in fields.items() if value is not None})
        )

    def carrying(
        self, content: bytes, content_type: str = "application/json", **headers: str | None
    ) -> "Call[T]":
        given = {name.replace("_", "-"): value.encode() for name, value in headers.items() if value}
        return replace(
            self, content=content, headers={"content-type": content_type.encode(), **given}
        )

    def answer(self, response: httpx.Response) -> T:
        try:
            return self.read(check(response))
        except ValueError as error:
            raise _not_ours(response) from error

    def request(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        return http.build_request(
            self.method,
            self.path,
            params=self.query,
            content=self.content,
            headers=[(name.encode(), value) for name, value in self.headers.items()],
        )


def path_of(template: str, *parts: object) -> str:
    """Each part stays one segment, whatever it holds."""
    quoted = (quote(str(part), safe="", errors="replace") for part in parts)
    return "/v1" + template.format(
        *(part.replace(".", "%2E") if part in (".", "..") else part for part in quoted)
    )


def call(model: type[M], method: str, template: str, *parts: object) -> Call[M]:
    return Call(method, path_of(template, *parts), lambda data: model.model_validate(loads(data)))


def raw(method: str, template: str, *parts: object) -> Call[bytes]:
    return Call(method, path_of(template, *parts), bytes)


def delete(template: str, *parts: object) -> Call[None]:
    return Call("DELETE", path_of(template, *parts), lambda _: None)


def _not_ours(response: httpx.Response) -> Unavailable:
    server = response.url.copy_with(path="", query=None, userinfo=b"")
    return Unavailable(
        f"{server} answered {response.status_code}, and not as Hookrunner does. Check the URL."
    )


def check(response: httpx.Response) -> bytes:
    """The body, or the server's error raised again."""
    if response.is_success:
        return response.content
    try:
        problem = loads(response.content)
        kind, detail = error_named(problem["type"].rpartition(":")[2]), problem["detail"]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise _not_ours(response) from None
    error: HookrunnerError = kind(
        detail, **{k: v for k, v in problem.items() if k not in ("type", "title", "detail")}
    )
    raise error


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
