"""The page that a provider sends the tenant's browser back to. Nobody need be signed in."""

from urllib.parse import urlencode, urlsplit

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from runner.errors import HookrunnerError
from runner.web.api.routing import operations_of
from runner.web.console.visit import render

_NO_REFERRER = {"Referrer-Policy": "no-referrer"}
"""This page's own URL holds a code."""


async def finish_connecting(request: Request) -> Response:
    query = request.query_params
    refusal = ", ".join(filter(None, (query.get("error"), query.get("error_description"))))
    connections = operations_of(request).connections
    try:
        answered = await connections.answer(query.get("state", ""), query.get("code", ""), refusal)
    except HookrunnerError as error:
        return render(request, "connected", error.status, answered=None, problem=error.message)
    if answered.return_url is not None:
        added = (
            {"error": answered.problem} if answered.problem else {"connected": answered.connection}
        )
        url = urlsplit(answered.return_url)
        query_text = "&".join(filter(None, (url.query, urlencode(added))))
        return RedirectResponse(url._replace(query=query_text).geturl(), 303, _NO_REFERRER)
    status = 400 if answered.problem else 200
    response = render(request, "connected", status, answered=answered, problem=answered.problem)
    response.headers.update(_NO_REFERRER)
    return response
