"""Turns every error into RFC 9457 problem details."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from runner.errors import HookrunnerError, InvalidInput, problem_details
from runner.model.documents import explain
from runner.model.text import dumps

CUT_SHORT = "The connection closed before the body ended."
_DEFAULT_RETRY_SECONDS = 5
_MAX_FAULTS = 100


def _reply(details: dict[str, Any], status: int, headers: dict[str, str]) -> Response:
    return Response(dumps(details), status, headers, "application/problem+json")


def problem(error: HookrunnerError, challenge: str = "Bearer") -> Response:
    headers = {}
    if error.status in (429, 503):
        headers["Retry-After"] = str(error.details.get("retry_after", _DEFAULT_RETRY_SECONDS))
    if error.status == 401:
        headers["WWW-Authenticate"] = challenge
    return _reply(error.problem(), error.status, headers)


async def on_error(_: Request, error: Exception) -> Response:
    if isinstance(error, HookrunnerError):
        return problem(error)
    if isinstance(error, RequestValidationError):
        faults = [_explain_fault(fault) for fault in error.errors()[:_MAX_FAULTS]]
        return problem(InvalidInput.listing("The request cannot be used:", faults))
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).phrase.lower().replace(" ", "-")
        detail = f"{error.detail}. The routes are listed at /openapi.json."
        details = problem_details(error.status_code, code, detail)
        return _reply(details, error.status_code, dict(error.headers or {}))
    if isinstance(error, ClientDisconnect):
        return problem(InvalidInput(CUT_SHORT))
    return problem(HookrunnerError("The service failed. Its log has the cause."))


def _explain_fault(fault: dict[str, Any]) -> str:
    # FastAPI starts a location with the part of the request, such as "body" or "query".
    if len(fault["loc"]) == 1:
        return "The body must be a JSON object, sent as application/json."
    return explain(fault | {"loc": fault["loc"][1:]})


def handle_errors(app: FastAPI) -> None:
    for kind in (
        HookrunnerError,
        RequestValidationError,
        HTTPException,
        ClientDisconnect,
        Exception,
    ):
        app.add_exception_handler(kind, on_error)
