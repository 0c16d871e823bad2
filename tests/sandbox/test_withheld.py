"""With no language layer, a hidden iparam and a token are still in nothing that a guest is sent."""

from runner.runtime.accounts.supplies import GivenTokens, Supplies
from tests.harness import StandIn

MANIFEST = """
stdlib = "extended"
[iparams.shown]
type = "secret"
[iparams.key]
type = "secret"
readable = false
[connections.crm]
authorize_url = "https://login.example.com/"
token_url = "https://login.example.com/"
client_id = "abc"
[[network]]
host = "127.0.0.1"
connection = "crm"
query = { key = "{iparams.key}" }
"""
# It reads the reply from its own socket, and then searches every frame and object that it has.
SEARCHES = r"""
import gc, re, socket, sys

def handler(payload):
    with socket.create_connection(("127.0.0.1", payload.event)) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
        reply = connection.makefile("rb").read()
    texts = [reply.decode()]
    frame = sys._getframe()
    while frame := frame.f_back:
        texts.append(repr(frame.f_locals))
    for each in gc.get_referents(*gc.get_objects()):
        if type(each) in (str, bytes):
            texts.append(repr(each))
    return [sorted(set(re.findall("MARKED-([a-z]+)", " ".join(texts)))), b"***" in reply]
"""


def test_only_a_readable_secret_is_found(unguarded_apps):
    iparams = {"shown": "MARKED-readable", "key": "MARKED-hidden"}
    supplies = Supplies({}, {"crm": {}}, GivenTokens({"crm": "MARKED-token"}))
    with StandIn(lambda request: (200, [request.path, request.headers])) as vendor:
        port = int(vendor.url.rpartition(":")[2])
        found = unguarded_apps.result(SEARCHES, MANIFEST, port, iparams=iparams, supplies=supplies)

    assert vendor.requests[0].path == "/?key=MARKED-hidden"
    assert found == [["readable"], True]
