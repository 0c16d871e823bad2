"""One request to the console: who is asking, what they sent, and the ways to answer."""

import re
from dataclasses import dataclass, field
from html import escape
from typing import Any, Literal, NamedTuple, TypeVar, get_args
from urllib.parse import parse_qsl

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import BaseModel
from starlette.datastructures import ImmutableMultiDict

from runner.errors import HookrunnerError, InvalidInput
from runner.model.documents import validated
from runner.model.text import printable
from runner.model.views import InstallationView
from runner.operations.access import Actor
from runner.operations.registry import Operations
from runner.web.api.prefix import prefix_of
from runner.web.api.routing import operations_of, read_body
from runner.web.console import session
from runner.web.console.display import clip

M = TypeVar("M", bound=BaseModel)
Form = ImmutableMultiDict[str, str]
Tone = Literal["good", "warn"]
PAGE_SIZE = 50
_MAX_FIELDS = 5000
_MAX_DIGITS = 15
_MAX_NOTICE_LENGTH = 400
_OWN_LINK = re.compile(r'\s(?:href|src|action|formaction|data-load)="(?=/(?!/))')
"""Where a prefix goes. Users' text has its quotes escaped, so only a template can write this."""


class Notice(NamedTuple):
    tone: str
    text: str


async def read_form(request: Request, limit: int) -> Form:
    async with read_body(request, limit) as (body, _):
        try:
            fields = parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=_MAX_FIELDS)
        except ValueError:
            raise InvalidInput("The form cannot be read. Reload the page.") from None
    return ImmutableMultiDict([(name, value.replace("\r\n", "\n")) for name, value in fields])


def render(request: Request, template: str, status: int, /, **values: Any) -> Response:
    """Renders a page, with every control character and lone surrogate on it spelled out."""
    html = request.app.state.templates.get_template(f"{template}.html").render(values)
    if prefix := prefix_of(request):
        html = _OWN_LINK.sub(lambda found: found[0] + escape(prefix), html)
    return HTMLResponse(printable(html), status)


def redirect(request: Request, path: str) -> Response:
    return RedirectResponse(prefix_of(request) + path, 303)


def whole_number(text: str | None, name: str) -> int | None:
    if not text:
        return None
    if not (text.isascii() and text.isdigit() and len(text) <= _MAX_DIGITS):
        raise InvalidInput(f"{name}: {text[:40]!r} is not a whole number.")
    return int(text)


@dataclass
class Visit:
    """A signed-in request, which is all that a view is given."""

    request: Request
    actor: Actor
    place: str
    """The path of the menu's section that the page is in."""
    form: Form = field(default_factory=ImmutableMultiDict)
    problem: HookrunnerError | None = None
    """Why the form was refused, when its page is shown again."""

    @property
    def do(self) -> Operations:
        return operations_of(self.request)

    @property
    def base(self) -> str:
        """The service's URL, as the request gave it."""
        return str(self.request.base_url)

    @property
    def cursor(self) -> str | None:
        return self.query("cursor")

    def query(self, name: str) -> str | None:
        return self.request.query_params.get(name, "").strip() or None

    def path(self, name: str) -> str:
        return str(self.request.path_params[name])

    def number(self, name: str) -> int:
        return whole_number(self.path(name), name) or 0

    def field(self, name: str) -> str:
        return self.form.get(name, "").strip()

    def filled(self, model: type[M], *names: str, **more: Any) -> M:
        """A request made of these fields of the form. A blank one is left to its default."""
        given = {name: self.field(name) for name in names if self.field(name)}
        return validated(model, given | more, "The form")

    def show(self, template: str, /, **values: Any) -> Response:
        request = self.request
        # A page that refreshes itself must not use up the notice that is meant for the next one.
        refreshing = "x-refresh" in request.headers
        notice = "" if refreshing else session.read_cookie(request, session.NOTICE)
        tone, _, text = notice.partition(":")
        response = render(
            request,
            template,
            self.problem.status if self.problem else 200,
            visit=self,
            actor=self.actor,
            notice=Notice(tone, text) if tone in get_args(Tone) else None,
            troubles=self._troubles(),
            proof=session.form_proof(session.read_cookie(request, session.SESSION)),
            **values,
        )
        if notice:
            session.write_cookie(request, response, session.NOTICE, "")
        return response

    def _troubles(self) -> list[str]:
        """Only those who see the whole service are told what is wrong with its machines."""
        return self.do.health.everyones if self.actor.role in ("operator", "viewer") else []

    def go(self, path: str, notice: str, tone: Tone = "good") -> Response:
        """Redirects to `path`, whose page shows the notice once.

        The tone is good only if all that was asked for has come about.
        """
        response = redirect(self.request, path)
        cookie = f"{tone}:{clip(notice, _MAX_NOTICE_LENGTH)}"
        session.write_cookie(self.request, response, session.NOTICE, cookie)
        return response

    def go_if_it_runs(self, path: str, notice: str, installation: InstallationView) -> Response:
        """As `go`, for news that is good only if the installation's runs can start."""
        if installation.suspended or installation.paused or installation.on_hold:
            obstacle = "until it is resumed"
        elif installation.missing_secrets:
            obstacle = f"for its developer to set {', '.join(installation.missing_secrets)}"
        elif installation.health == "needs_connection":
            obstacle = "for a connection"
        else:
            return self.go(path, notice)
        return self.go(path, f"{notice} Its runs wait {obstacle}.", "warn")


def download(data: bytes, name: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(data, headers=headers, media_type="application/octet-stream")
