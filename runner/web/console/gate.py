"""What every request passes through: signing in, the check of forms, and the security headers."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus

from fastapi import Request, Response

from runner.errors import HookrunnerError, NotFound, Unauthorized, Unavailable
from runner.web.api.routing import operations_of
from runner.web.console import session
from runner.web.console.section import Route, Section
from runner.web.console.visit import Visit, read_form, redirect, render

Endpoint = Callable[[Request], Awaitable[Response]]

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_MAX_FORM = 4 << 20
_MAX_SIGN_IN = 16 << 10


def guarded(endpoint: Endpoint) -> Endpoint:
    """Adds the security headers, and shows an error that no page caught on the sign-in page."""

    async def answer(request: Request) -> Response:
        try:
            response = await endpoint(request)
        except HookrunnerError as error:
            obstacle = operations_of(request).health.obstacle if error.status >= 500 else None
            response = _sign_in_page(request, error.status, obstacle or error.message)
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)
        if session.OLD_TOKEN in request.cookies:
            session.write_cookie(request, response, session.OLD_TOKEN, "")
        return response

    return answer


def signed_in(section: Section, route: Route) -> Endpoint:
    """The endpoint for a route. It checks the sign-in, and a form's proof, before the view."""

    async def answer(request: Request) -> Response:
        cookie = session.read_cookie(request, session.SESSION)
        try:
            actor = await operations_of(request).sign_ins.actor_of(cookie)
        except Unauthorized as error:
            status = 200 if request.url.path == "/" else 401
            return _sign_in_page(request, status, error.message if cookie else "")
        visit = Visit(request, actor, section.path)
        try:
            if route.method == "POST":
                visit.form = await read_form(request, _MAX_FORM)
                session.check_form(request, cookie, visit.field("proof"))
            return await _perform(route, visit)
        except HookrunnerError as error:
            return _problem_page(visit, error)

    return answer


def _problem_page(visit: Visit, error: HookrunnerError) -> Response:
    visit.problem = error
    return visit.show("problem", heading=HTTPStatus(error.status).phrase.capitalize())


async def no_such_page(request: Request) -> Response:
    error = NotFound("There is no page at this address. Check how it is spelt.")
    cookie = session.read_cookie(request, session.SESSION)
    try:
        actor = await operations_of(request).sign_ins.actor_of(cookie)
    except Unauthorized:
        return _sign_in_page(request, error.status, error.message, "/")
    return _problem_page(Visit(request, actor, ""), error)


async def _perform(route: Route, visit: Visit) -> Response:
    """Runs the view. If it refuses a form, the form's page is shown again with the reason."""
    try:
        return await route.view(visit)
    except HookrunnerError as error:
        if route.again is None:
            raise
        visit.problem = error
        return await route.again(visit)


def _sign_in_page(request: Request, status: int, problem: str, then: str = "") -> Response:
    """The sign-in form, which leads to `then` or, for a GET, to the page that was asked for."""
    if not then and request.method == "GET":
        then = request.url.path
        if request.url.query:
            then += f"?{request.url.query}"
    visitor = session.read_cookie(request, session.VISITOR) or secrets.token_urlsafe(24)
    response = render(
        request, "sign_in", status, problem=problem, then=then, proof=session.form_proof(visitor)
    )
    session.write_cookie(request, response, session.VISITOR, visitor)
    return response


async def sign_in(request: Request) -> Response:
    form = await read_form(request, _MAX_SIGN_IN)
    token = form.get("token", "").strip()
    then = session.local_path(form.get("then", ""))
    visitor = session.read_cookie(request, session.VISITOR)
    session.check_form(request, visitor, form.get("proof", ""))
    sign_ins = operations_of(request).sign_ins
    try:
        cookie = await sign_ins.begin(token)
    except Unauthorized as error:
        return _sign_in_page(request, 401, error.message if token else "Enter a token.", then)
    with suppress(Unavailable):  # it lapses by itself, and must not keep anyone out
        await sign_ins.end(session.read_cookie(request, session.SESSION))
    response = redirect(request, then)
    session.write_cookie(request, response, session.SESSION, cookie)
    return response


async def check_sign_in(request: Request) -> Response:
    """Gives a page's script the current proof for its forms, or else the form to sign in with."""
    cookie = session.read_cookie(request, session.SESSION)
    try:
        await operations_of(request).sign_ins.actor_of(cookie)
    except Unauthorized as error:
        return _sign_in_page(request, 401, error.message if cookie else "", "/")
    if "x-refresh" not in request.headers:
        return redirect(request, "/")
    return Response(status_code=204, headers={"X-Proof": session.form_proof(cookie)})


async def sign_out(request: Request) -> Response:
    """It takes no proof, so that it works from a page that is older than the sign-in."""
    session.check_site(request)
    response = redirect(request, "/")
    if cookie := session.read_cookie(request, session.SESSION):
        try:
            await operations_of(request).sign_ins.end(cookie)
        except Unavailable as error:
            problem = f"This browser is signed out, but a copy of its cookie is not. {error}"
            response = _sign_in_page(request, error.status, problem, "/")
        session.write_cookie(request, response, session.SESSION, "")
    return response
