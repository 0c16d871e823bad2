"""Seeded damage to genuine deliveries. `benchmarks/bodies.py` measures the costliest bodies."""

import json
import random
from contextlib import suppress

import pytest

from runner.errors import InvalidInput, Unauthorized
from runner.guest.body import FORM, JSON_LINES, parse
from runner.guest.exceptions import EventError
from runner.guest.forms import parse_form
from runner.ingress.delivery import Delivery
from runner.ingress.schemes import SCHEMES
from runner.ingress.verification import verify
from runner.model.catalog import Source, SourceOptions
from tests.guest.test_forms import MULTIPART, multipart
from tests.ingress import test_certified as certified
from tests.ingress.senders import SECRET, SENDERS

PIECES = [
    *(bytes([byte]) for byte in b'\0\r\n"\\%;=,.&{}[]-*\xff\xe9 '),
    *(b"9" * 400, b"[" * 1200, b"\\ud800", b"%ED%A0%80", b"NaN", b"1e999", b"null", b"\r\n--b"),
    *(b"; charset=" + name for name in (b"utf-7", b"utf-32", b"idna", b"undefined", b"rot13")),
    *(b"&charset=" + name + b"&" for name in (b"utf-7", b"unicode_escape", b"cp037", b"mbcs")),
    b"; filename*=utf-16''%00",
    b"0000-00-00T00:00:00Z",
    b"0001-01-01T00:00:00+23:59",
]
BODIES = [
    (b'{"kind": "a", "id": [1, {"b": "\\u00e9"}]}\n{"kind": 2}', "application/json"),
    (b'{"kind": "a"}\n[]', JSON_LINES),
    (b'{"kind": "a", "id": 1}', "text/plain; charset=utf-8"),
    (b"kind=a&charset=windows-1252&id=Ren%E9e", FORM),
    (b"payload=%7B%22kind%22%3A1%7D", FORM),
    (
        multipart(
            (b'name="kind"\r\nContent-Transfer-Encoding: base64', b"YQ=="),
            (b'name="charsets"', b'{"kind": "utf-8"}'),
            (b"name=f; filename*=UTF-8''a\r\nContent-Type: image/png", b"\xff"),
        ),
        MULTIPART,
    ),
]


def damaged(data, chance):
    for _ in range(chance.randint(1, 3)):
        at = chance.randint(0, len(data))
        data = data[:at] + chance.choice([b"", *PIECES]) + data[at + chance.choice([0, 0, 1, 9]) :]
    return data


def damaged_header(text, chance):
    """With nothing that HTTP itself would refuse."""
    return damaged(text.encode(), chance).translate(None, b"\0\r\n").strip()


def damaged_text(text, chance):
    return damaged_header(text, chance).decode("latin-1")


def test_a_damaged_body_is_read_or_is_an_event_error():
    chance, outcomes = random.Random(1), set()
    for _ in range(20_000):
        body, content_type = chance.choice(BODIES)
        if chance.random() < 0.3:
            content_type = damaged_text(content_type, chance)
        body = damaged(body, chance)
        for read in (parse, parse_form):
            try:
                outcomes.add(type(read(body, content_type)))
            except EventError:
                outcomes.add(EventError)
    assert outcomes >= {dict, list, str, bytes, tuple, EventError}


def genuine_deliveries(url):
    for scheme, options, sign in SENDERS.values():
        secret = f"user:{SECRET}" if scheme in ("basic", "chargebee") else SECRET
        sent = sign(url, secret, "id-1")
        yield scheme, options, secret, url + sent.query, sent.headers, sent.body
    yield "token", {"echo": "challenge"}, SECRET, f"{url}?token={SECRET}", {"a": "b"}, b"{}"
    for message in (certified.sns_message(), certified.confirmation()):
        yield "sns", {}, certified.TOPIC, url, {"a": "b"}, json.dumps(message).encode()
    headers = {"id": "1", "time": certified.ago(0), "sig": certified.signature_of("")}
    headers = {f"paypal-transmission-{name}": value for name, value in headers.items()}
    yield "paypal", {}, "WH-1", url, headers | {"paypal-cert-url": f"{certified.PAYPAL}/C"}, b"{}"


def test_a_damaged_delivery_is_verified_or_refused_by_every_scheme():
    chance, tried = random.Random(2), set()
    for scheme, options, secret, url, headers, body in genuine_deliveries("https://example.com/in"):
        source = Source.model_construct(scheme=scheme, options=SourceOptions(**options))
        for _ in range(600):
            delivery = Delivery(
                "POST", url, dict(headers), body, body, headers.get("content-type", "")
            )
            delivery.public_key = certified.KEY.public_key()
            match chance.randrange(4):
                case 0:
                    delivery.body = delivery.sent = damaged(body, chance)
                case 1:
                    delivery.url = damaged_text(url, chance)
                case _:
                    name = chance.choice(list(headers))
                    delivery.headers[name] = damaged_text(headers[name], chance)
            with suppress(Unauthorized, InvalidInput):
                if find_url := SCHEMES[scheme].certificate_url:
                    find_url(delivery, [secret])
                verify(source, [secret], delivery)
        tried.add(scheme)
    assert tried == set(SCHEMES)


@pytest.mark.parametrize("sender", SENDERS)
def test_damaged_headers_get_no_500_from_a_server(server, name, web, sender):
    chance = random.Random(3)
    scheme, options, sign = SENDERS[sender]
    secret = f"user:{SECRET}" if scheme in ("basic", "chargebee") else SECRET
    url = server.client.put_source(name, "in", scheme, [secret], **options).url
    sent, statuses = sign(url, secret, "id-1"), set()
    for _ in range(40):
        headers = {key: value.encode() for key, value in sent.headers.items()}
        key = chance.choice(list(headers))
        headers[key] = damaged_header(sent.headers[key], chance)
        statuses.add(web.post(url + sent.query, content=sent.body, headers=headers).status_code)
    assert 401 in statuses and statuses <= {200, 202, 400, 401}


def test_damaged_bodies_get_no_500_from_a_server(server, name, web):
    chance, statuses = random.Random(4), set()
    for parse_json in (False, True):
        options = {"type_from": "kind", "id_from": "id", "echo": "kind.0", "parse_json": parse_json}
        url = server.client.put_source(name, "in", "token", ["t"], **options).url
        for _ in range(400):
            body, content_type = chance.choice(BODIES)
            if chance.random() < 0.3:
                content_type = damaged_header(content_type, chance)
            query = "".join(f"%{byte:02x}" for byte in chance.choice(PIECES))
            sent = {"content": damaged(body, chance), "headers": {"content-type": content_type}}
            statuses.add(web.post(f"{url}?token=t&q={query}", **sent).status_code)
    assert statuses == {200, 400}
    assert server.client.events(tenant=name, limit=1000).items
