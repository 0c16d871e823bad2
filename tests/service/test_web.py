import inspect
import socket
from urllib.parse import urlsplit

import pytest

from runner.service import web


def test_headers_that_never_end_are_cut_off(server):
    url = urlsplit(server.url)
    with socket.create_connection((url.hostname, url.port), timeout=60) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\n")
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                connection.sendall(b"x-long: %s\r\n" % (b"a" * 60_000))
    assert server.client.send("acme", "large", b"{}".ljust(3_000_000)).event_id


@pytest.mark.parametrize("ours", [web._Protocol, web._Server])
def test_uvicorn_still_has_every_method_that_is_overridden(ours):
    [theirs] = ours.__bases__
    overridden = [name for name in vars(ours) if not name.startswith("_")]
    assert overridden
    for name in overridden:
        before, after = (inspect.signature(getattr(each, name)) for each in (theirs, ours))
        assert list(before.parameters) == list(after.parameters), name
