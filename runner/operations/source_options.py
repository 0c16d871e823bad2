"""A source's options: from a request, and back into what a person would give."""

from typing import Any

from runner.errors import Conflict, InvalidInput
from runner.ingress.schemes import SCHEMES, SIGNING_OPTIONS
from runner.ingress.senders.described import check_description
from runner.model.catalog import Source, SourceOptions
from runner.model.queries import names_a_credential
from runner.model.requests import PutSource


def chosen_options(scheme: str, options: SourceOptions) -> dict[str, Any]:
    """Those that are not the scheme's defaults."""
    known = SCHEMES.get(scheme)  # a later release may have stored another
    defaults = SourceOptions(tolerance=known.tolerance) if known else SourceOptions()
    return {name: value for name, value in options if value != getattr(defaults, name, None)}


def left_out(old: Source, request: PutSource) -> dict[str, Any]:
    """The options that a source has, and of which the request that replaces it says nothing."""
    chosen = chosen_options(old.scheme, old.options)
    return {name: value for name, value in chosen.items() if name not in request.model_fields_set}


def keeping_options(old: Source, request: PutSource) -> PutSource:
    if old.scheme != request.scheme:
        raise Conflict(
            f"{old.tenant} has a source {old.name} already, with the scheme {old.scheme}. "
            "Choose that scheme or another name, or edit that source."
        )
    return request.model_copy(update=left_out(old, request))


def options_of(request: PutSource) -> SourceOptions:
    scheme = SCHEMES[request.scheme]
    for option in SIGNING_OPTIONS:
        given = getattr(request, option) != PutSource.model_fields[option].default
        if given and option not in scheme.takes:
            raise InvalidInput(
                f"{option}: the scheme {request.scheme} has its own. Leave it out, or use hmac."
            )
    if request.reply_timeout is not None and request.reply_from is None:
        raise InvalidInput("reply_timeout: give it with reply_from, the app that answers.")
    for option in ("type_from", "id_from"):
        kind, _, name = (getattr(request, option) or "").partition(":")
        if kind.lower() == "query" and names_a_credential(name.strip()):
            raise InvalidInput(f"{option}: {name} may be a credential, and would be stored.")
    fields = request.model_dump()
    if "tolerance" not in request.model_fields_set:
        fields["tolerance"] = scheme.tolerance
    options = SourceOptions(**fields)
    check_description(options)
    return options
