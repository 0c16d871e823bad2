"""Fails when nats-py changes what `adapter.py` replaces: then adapt it, or drop what is mended."""

import importlib.util
import inspect

import pytest
from nats.aio.client import Client
from nats.aio.transport import TcpTransport
from nats.protocol import parser

from runner.store.nats.adapter import server_info

pytestmark = pytest.mark.quick


def test_the_client_still_calls_what_is_replaced_with_the_same_arguments():
    client = Client()
    assert list(inspect.signature(client._process_headers).parameters) == ["headers"]
    arguments = ["sid", "subject", "reply", "data", "headers"]
    assert list(inspect.signature(client._build_message).parameters) == arguments
    receiving = inspect.getsource(Client._process_msg)
    assert "await self._process_headers(" in receiving and "self._build_message(" in receiving
    assert server_info(client) == {}


def test_the_client_still_closes_at_an_error_and_can_be_made_to_reconnect_instead():
    assert "self._close(Client.CLOSED" in inspect.getsource(Client._process_err)
    assert "self._attempt_reconnect()" in inspect.getsource(Client._process_op_err)
    assert "self.nc._process_err(" in inspect.getsource(parser.Parser.parse)
    reconnecting = inspect.getsource(Client._attempt_reconnect)
    assert "self._transport.wait_closed()" in reconnecting and "self._error_cb(" in reconnecting
    assert (Client()._reconnection_task, TcpTransport()._io_writer) == (None, None)


def test_the_parser_still_stops_at_a_form_feed_and_its_groups_are_where_ours_are():
    spec = importlib.util.spec_from_file_location("untouched", parser.__file__)
    untouched = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(untouched)
    assert untouched.MSG_RE.match(b"MSG a.b 1 reply 2\r\n").groups() == (
        b"a.b",
        b"1",
        b"reply ",
        b"reply",
        b"2",
    )
    assert untouched.HMSG_RE.groups == 6
    assert untouched.MSG_RE.match(b"MSG a\x0cb 1 reply 2\r\n") is None


def test_the_client_still_fails_on_a_subject_that_is_not_utf_8():
    with pytest.raises(UnicodeDecodeError):
        Client()._build_message(1, b"\xff", b"", b"", None)
