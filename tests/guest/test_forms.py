"""Forms, multipart bodies and lines of JSON, as senders really write them."""

from urllib.parse import parse_qsl

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

from runner.guest.body import FORM, form_fields, parse
from runner.guest.exceptions import EventError
from runner.guest.forms import MAX_PARTS, parse_form

pytestmark = pytest.mark.quick
MULTIPART = "multipart/form-data; boundary=b"


def multipart(*parts):
    """Each part is what follows `form-data; `, and its content."""
    written = [b"--b\r\nContent-Disposition: form-data; %s\r\n\r\n%s\r\n" % each for each in parts]
    return b"".join(written) + b"--b--\r\n"


@settings(derandomize=True, database=None, max_examples=200, deadline=None)
@given(
    some.dictionaries(some.from_regex(r"[a-z\[\] ;=é]{1,9}", fullmatch=True), some.text()),
    some.lists(some.binary() | some.sampled_from([b"\r\n", b"\n", b"\r", b"--", b"\r\n\r\n"])),
)
def test_what_an_http_library_writes_is_read_back(fields, pieces):
    content = b"".join(pieces)
    files = {"f": ("a; b\\c.bin", content, "image/png")}
    request = httpx.Request("POST", "http://example.com", data=fields, files=files)
    file = {"field": "f", "name": "a; b\\c.bin", "type": "image/png", "bytes": content}
    assert parse_form(request.read(), request.headers["content-type"]) == (fields, [file])


PLAIN = multipart((b'name="to"', "Zoë".encode()), (b'name="to"', b""))


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (PLAIN, 'Multipart/Form-Data; charset=utf-8; BOUNDARY="b"'),
        (PLAIN.replace(b"\r\n", b"\n"), MULTIPART),
        (PLAIN.lower().replace(b"zo", b"Zo").replace(b'"', b""), MULTIPART),
        (b"a preamble\r\n" + PLAIN.replace(b"--b\r", b"--b \r") + b"an epilogue", MULTIPART),
        (b"\xef\xbb\xbf" + PLAIN.rstrip(), MULTIPART),
        (PLAIN.replace(b"; name", b";\r\n name"), MULTIPART),
    ],
)
def test_a_multipart_body_may_be_spelled_in_many_ways(body, content_type):
    assert parse_form(body, content_type) == ({"to": ["Zoë", ""]}, [])


@pytest.mark.parametrize(
    "parts",
    [
        [(b'name="to"\r\nContent-Type: text/plain; charset=latin-1', b"Zo\xeb")],
        [(b'name="to"', b"Zo\xeb"), (b'name="_charset_"', b"windows-1252")],
        [(b'name="to"', b"Zo\xeb"), (b'name="charsets"', b'{"to": "iso-8859-1"}')],
        [(b'name="to"\r\nContent-Transfer-Encoding: base64', b"Wm/Dqw==")],
        [(b'name="to"\r\nContent-Transfer-Encoding: quoted-printable', b"Zo=C3=AB")],
    ],
)
def test_a_field_is_decoded_as_its_sender_says(parts):
    assert parse_form(multipart(*parts), MULTIPART)[0]["to"] == "Zoë"


def test_a_file_is_known_by_its_name_or_its_type_and_an_empty_input_is_none():
    body = multipart(
        (b"name=a; filename=x; filename*=UTF-8''Zo%C3%AB.txt", b"1"),
        (b"name=b\r\nContent-Type: image/jpeg", b"\xff"),
        (b'name=c; filename=""', b""),
    )
    fields, files = parse_form(body, MULTIPART)
    assert (fields, [file["name"] for file in files]) == ({}, ["Zoë.txt", ""])


@pytest.mark.parametrize(
    ("body", "content_type", "cause"),
    [
        (PLAIN, "multipart/form-data", "names no boundary"),
        (PLAIN[:-9], MULTIPART, "cut short"),
        (multipart((b'name="to"', b"Zo\xeb")), MULTIPART, "'to' is not valid utf-8"),
        (multipart((b"", b"1")), MULTIPART, "has no name"),
        (multipart((b"name=" + b"a" * 9000, b"1")), MULTIPART, "8KiB"),
        (multipart(*[(b"name=a", b"")] * (MAX_PARTS + 1)), MULTIPART, "10,000 parts"),
        (b"name=Ren%E9e", FORM, "not valid utf-8"),
        (b"name=Ren\xe9e&charset=klingon", FORM, "no other charset that is known"),
        (b"name=%81&charset=windows-1252", FORM, "not valid windows-1252"),
    ],
    ids=range(9),
)
def test_what_cannot_be_read_is_an_error_that_names_the_cause(body, content_type, cause):
    with pytest.raises(EventError, match=cause):
        parse_form(body, content_type)


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (b"name=Ren%E9e&charset=windows-1252", FORM),
        (b"_charset_=ISO-8859-1&name=Ren\xe9e", FORM),
        (b"charset=windows-1252&name=Ren%E9e", f"{FORM}; charset=UTF-8"),
        (b"charset=latin1&name=Ren%C3%A9e", f"{FORM}; charset=UTF-8"),
        (b"name=Ren%E9e", f"{FORM}; charset=latin-1"),
        (b"charset=utf-16&name=Ren%C3%A9e", FORM),
        (b"charset=us-ascii&name=Ren%C3%A9e", FORM),
        (b"charset=utf-7&name=Ren%C3%A9e", FORM),
        (b"charset=hex&name=Ren%C3%A9e", FORM),
    ],
)
def test_a_form_is_read_in_the_charset_that_it_names(body, content_type):
    assert parse(body, content_type)["name"] == "Renée"


@pytest.mark.parametrize("content_type", ["", "application/json", "application/vnd.x+json"])
def test_lines_of_json_are_a_list(content_type):
    text = '{"a": "\u2028"}\r\n\r\n[2]\n3\n'
    for body in (text.encode(), text.encode("utf-8-sig"), text.encode("utf-16")):
        assert parse(body, content_type) == [{"a": "\u2028"}, [2], 3]
    for body, cause in ((b'{"a": 1}\n{"a": \n', "line 2"), (b"{} {}", "Extra data")):
        with pytest.raises(EventError, match=cause):
            parse(body, content_type)


@settings(derandomize=True, database=None, max_examples=300, deadline=None)
@given(some.lists(some.sampled_from([*"k=&+% 4;é", "%C3%A9", "%2B", "%26"])), some.integers(0, 8))
def test_a_form_is_read_as_the_standard_library_reads_it_however_long(pieces, offset):
    short = "".join(pieces)
    for text in (short, "k=" + "x" * (65_530 + offset) + short):
        expected = parse_qsl(text, keep_blank_values=True)
        assert form_fields(text.encode(), FORM) == expected
        assert form_fields(text.encode("utf-16"), FORM) == expected
