"""What a sender is answered: a receipt, a handshake's answer, or its handler's reply.

The last two hold a stranger's text, and come from the console's origin. So they are made inert.
"""

from urllib.parse import quote

from fastapi import Response

from runner.guest.body import is_json, media_type
from runner.ingress.delivery import Handshake
from runner.ingress.schemes import SCHEMES
from runner.model.catalog import Source
from runner.model.replies import StoredReply
from runner.model.text import dumps
from runner.model.views import Accepted
from runner.operations.answers import Answer

INERT = {
    "content-security-policy": "sandbox; default-src 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}
_WITHOUT_A_BODY = (204, 205, 304)


def _response(body: bytes, status: int, headers: dict[str, str]) -> Response:
    # A header's text goes out as UTF-8, and Starlette writes each character as one byte.
    encoded = {name: value.encode().decode("latin-1") for name, value in headers.items()}
    return Response(b"" if status in _WITHOUT_A_BODY else body, status, encoded)


def _content_type_of(source: Source) -> str | None:
    options = source.options
    default = SCHEMES[source.scheme].reply_type if options.reply_from else None
    return options.content_type or default


def receipt(source: Source, accepted: list[Accepted], fallback: str | None = None) -> Response:
    options = source.options
    status = options.status or (200 if options.reply_from else SCHEMES[source.scheme].status)
    content_type = _content_type_of(source) or "application/json"
    headers = {"content-type": content_type}
    fields = accepted[0].model_dump() if accepted else {}
    if len(accepted) != 1:
        fields["items"] = accepted
    if fallback is not None:
        fields["fallback"] = headers["hookrunner-fallback"] = fallback
    if is_json(content_type):
        return _response(dumps(fields), status, headers)
    is_xml = media_type(content_type).endswith("xml")
    return _response(b"<Response/>" if is_xml else b"", status, headers)


def handlers_answer(source: Source, accepted: Accepted, answer: Answer) -> Response:
    result = answer.result
    if result is None or result.result is None:
        response = receipt(source, [accepted], answer.fallback)
    elif result.is_reply:
        reply = StoredReply.model_validate(result.result).without_withheld()
        text_type = media_type(_content_type_of(source) or "text/plain")
        if not is_json(text_type):
            text_type += "; charset=utf-8"
        body, content_type = reply.content(text_type)
        response = _response(body, reply.status, reply.headers | {"content-type": content_type})
    else:
        response = Response(dumps(result.result), media_type="application/json")
    response.headers.update(INERT)
    return response


def handshake_answer(handshake: Handshake) -> Response:
    # A value may echo the sender's own text, so what a header cannot carry is escaped.
    headers = {
        name: quote(value, safe=" ,/+=*:;", errors="replace")
        for name, value in handshake.headers.items()
    }
    return Response(handshake.body, headers=headers | INERT)
