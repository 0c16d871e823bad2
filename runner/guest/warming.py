"""Has a snapshot use its libraries, so that no fork pays for what they set up on first use.

They load modules and fill caches then, and the interpreter adapts the code that it has run often.
"""

from __future__ import annotations

import os
import sys

from runner.guest import calls

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from runner.guest.messages import ReplyPart

_URL = "https://example.com"
_VALUES = {"id": "a", "count": 1, "share": 0.5, "note": None}
_REPLY: ReplyPart = {
    "head": (200, b"OK", [(b"Content-Type", b"application/json"), (b"Content-Length", b"2")]),
    "body": b"{}",
    "has_more": False,
    "fault": None,
}
_BOTOCORE_DATA = ("endpoints", "partitions", "sdk-default-configuration", "_retry")
_BOTO3_MODULES = ("boto3.s3.inject", "boto3.dynamodb.transform", "boto3.dynamodb.table")


def _use_pydantic(pydantic: Any, times: int) -> None:
    for _ in range(times):
        fields = {"id": str, "count": int, "share": float, "note": str | None}
        item = type("Item", (pydantic.BaseModel,), {"__annotations__": fields})
        items = list.__class_getitem__(item)
        whole = pydantic.create_model("Whole", items=(items, ...), extra=(dict, {}))
        whole.model_validate({"items": [_VALUES]}).model_dump(mode="json")


def _use_httpx(httpx: Any, times: int) -> None:
    ask_host = calls.http_request
    vars(calls)["http_request"] = lambda *_: _REPLY
    try:
        for _ in range(times):
            with httpx.Client(base_url=_URL, timeout=5, headers={"Authorization": "a"}) as client:
                client.post("/a", json=_VALUES).raise_for_status().json()
                _ = client.get(f"{_URL}/a", params=_VALUES).text
    finally:
        vars(calls)["http_request"] = ask_host
    _keep_a_context_ready(httpx._transports.default)


def _keep_a_context_ready(transports: Any) -> None:
    """A fork's first client gets one that is made now. That is most of the cost of a client."""
    create = transports.create_ssl_context
    usual = {"verify": True, "cert": None, "trust_env": True}
    ready = [create(**usual)]

    def create_or_take(**options: Any) -> Any:
        names_authorities = {"SSL_CERT_FILE", "SSL_CERT_DIR"} & os.environ.keys()
        if options == usual and not names_authorities:
            try:
                return ready.pop()
            except IndexError:
                pass
        return create(**options)

    transports.create_ssl_context = create_or_take


def _use_requests(requests: Any, times: int) -> None:
    for _ in range(times):
        with requests.Session() as session:
            session.prepare_request(requests.Request("POST", _URL, params=_VALUES, json=_VALUES))


def _use_botocore(botocore: Any, times: int) -> None:
    """Each session reads and parses the same large files. A fork's first finds them parsed."""
    loaders: Any = __import__("botocore.loaders", fromlist=["_"])
    load = loaders.JSONFileLoader.load_file
    paths = [f"{loaders.Loader.BUILTIN_DATA_PATH}/{name}" for name in _BOTOCORE_DATA]
    ready = {path: load(loaders.JSONFileLoader(), path) for path in paths}
    loaders.JSONFileLoader.load_file = lambda self, path: ready.pop(path, None) or load(self, path)
    if "boto3" in sys.modules:
        for name in _BOTO3_MODULES:
            __import__(name)


_USES = {
    "pydantic": _use_pydantic,
    "httpx": _use_httpx,
    "requests": _use_requests,
    "botocore": _use_botocore,
}


def warm_libraries(times: int) -> None:
    for name, use in _USES.items():
        if name in sys.modules:
            try:
                use(sys.modules[name], times)
            except Exception:
                continue  # an app may bring another version, which then only starts colder
