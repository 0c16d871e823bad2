"""An installation's form in a browser: the handler gets what was typed, or the page says why."""

import json
import random

import pytest
from playwright.sync_api import expect

from tests.web.console.browsing import press

# A result has its secrets masked, so these come back as code points.
SHOWS = """
def handler(payload):
    return {name: [ord(each) for each in value] if name.endswith("key") else value
            for name, value in payload.iparams.items()}
"""
ODD_OPTIONS = ["eu, west", " us ", 3, "<b>", "a\"b'c", "é"]
EVERY_TYPE = f"""
[iparams]
line = {{}}
lines = {{ multiline = true }}
key = {{ type = "secret" }}
long_key = {{ type = "secret", multiline = true }}
site = {{ type = "url" }}
count = {{ type = "integer" }}
rate = {{ type = "number" }}
loud = {{ type = "boolean", default = true }}
day = {{ type = "date" }}
plan = {{ type = "choice", options = {json.dumps(ODD_OPTIONS)} }}
regions = {{ type = "choices", options = {json.dumps(ODD_OPTIONS)}, default = [3] }}
extra = {{ type = "json" }}
"""
PIECES = [
    "a",
    "0",
    " ",
    "  ",
    "\n",
    "\t",
    "é",
    "😀",
    "\u2028",
    "\u202e",
    "\x1b",
    "\\",
    "\\x1b",
    "%0A",
]
PIECES += ["null", "***", "</textarea>", "&amp;", '"', "'", "+", "=", "{{ 1 }}", "\u00a0"]
PEM = "-----BEGIN KEY-----\nabc def\n-----END KEY-----\n"
SEEDS = 12


def field(page, name):
    return page.locator(f'[name="iparam.{name}"]')


def got_by_the_handler(server, name):
    result = server.run(name).result
    return {k: "".join(map(chr, v)) if k.endswith("key") else v for k, v in result.items()}


def save(page, label="Save"):
    with page.expect_navigation():
        press(page, label)


def odd_values(chance):
    def text():
        return "".join(chance.choices(PIECES, k=chance.randint(1, 6)))

    return {
        "line": text(),
        "lines": text(),
        "key": f"k{text()}k",
        "long_key": f"{text()}k{text()}",
        "site": chance.choice(["https://a.example/x?y=1&z=%20#é", "http://[::1]:80"]),
        "count": chance.choice([0, -1, 2**53 + 1, 10**30]),
        "rate": chance.choice([0, 0.1, -1.5e-9, 1e22, 2**70]),
        "loud": chance.random() < 0.5,
        "day": chance.choice(["0001-01-01", "2028-02-29"]),
        "plan": chance.choice(ODD_OPTIONS),
        "regions": [each for each in ODD_OPTIONS if chance.random() < 0.3],
        "extra": chance.choice([text(), "", 0, False, [], {text(): [None, 2**64, text()]}]),
    }


def type_in(page, values):
    for name, value in values.items():
        if name == "regions":
            for box, option in zip(field(page, name).all(), ODD_OPTIONS, strict=True):
                box.set_checked(option in value)
        elif name == "plan":
            field(page, name).select_option(index=1 + ODD_OPTIONS.index(value))
        elif name == "loud":
            field(page, name).select_option(json.dumps(value))
        elif name in ("count", "rate", "extra"):
            field(page, name).fill(json.dumps(value))
        else:
            field(page, name).fill(value)


def test_the_handler_gets_exactly_what_was_typed_even_after_a_refusal(page, server, name):
    server.setup(name, SHOWS, EVERY_TYPE)
    page.goto(f"{server.url}/installations/{name}/{name}")
    expected = {"loud": True, "regions": [3]}
    for seed in range(SEEDS):
        chance = random.Random(seed)
        values = odd_values(chance)
        spoilt = chance.choice(["count", "rate", "extra"])
        # Every other round leaves some fields alone, and those must keep their odd values.
        typed = {k: v for k, v in values.items() if seed % 2 == 0 or chance.random() < 0.5}
        type_in(page, typed)
        field(page, spoilt).fill("1,5")
        save(page)
        expect(field(page, spoilt)).to_have_attribute("aria-invalid", "true")

        again = {k: v for k, v in typed.items() if k.endswith("key")} | {spoilt: values[spoilt]}
        type_in(page, again)
        save(page)
        assert page.get_by_role("status").first.inner_text() == "Saved.", seed
        expected |= typed | again
        assert json.dumps(got_by_the_handler(server, name), sort_keys=True) == json.dumps(
            expected, sort_keys=True
        ), seed


@pytest.fixture
def form(page, server, name):
    server.setup(name, SHOWS, EVERY_TYPE, {"key": "old", "long_key": "older", "line": "first"})
    page.goto(f"{server.url}/installations/{name}/{name}")
    return page


def test_a_new_secret_is_asked_for_again_and_a_removal_stays_ticked(form, server, name):
    field(form, "key").fill("brand new")
    form.locator('[name="clear.long_key"]').check()
    field(form, "rate").fill("1,5")
    save(form)
    assert "brand new" not in form.content()
    expect(form.get_by_text("This secret was not saved.")).to_be_visible()

    field(form, "rate").fill("1.5")
    field(form, "key").evaluate("field => field.required = false")  # the server must insist too
    save(form)
    expect(form.get_by_role("alert")).to_contain_text("Type the new secret again")

    field(form, "key").fill("brand new")
    save(form)
    got = got_by_the_handler(server, name)
    assert (got["key"], got["rate"], "long_key" in got) == ("brand new", 1.5, False)


def test_pasted_lines_stay_lines_and_enter_still_saves(form, server, name):
    for iparam, text in (("key", PEM), ("line", "one\ntwo")):
        field(form, iparam).clear()
        form.keyboard.insert_text(text)
    with form.expect_navigation():
        form.keyboard.press("Enter")
    got = got_by_the_handler(server, name)
    assert (got["key"], got["line"]) == (PEM, "one\ntwo")


def test_choices_show_their_default_and_can_be_emptied(form, server, name):
    form.get_by_label("3", exact=True).uncheck()
    save(form)
    assert got_by_the_handler(server, name)["regions"] == []
    expect(form.get_by_label("3", exact=True)).not_to_be_checked()


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('{"a": 1,}', "line 1, column"),
        ("a word", "Not valid JSON"),
        ("null", "leave the field"),
        ("[1e400]", "Not valid JSON"),
    ],
)
def test_what_is_not_a_json_value_is_refused(form, text, fault):
    field(form, "extra").fill(text)
    save(form)
    expect(form.locator(".fault")).to_contain_text(fault)
    expect(field(form, "extra")).to_have_value(text)


def test_the_second_of_two_tabs_is_told_and_undoes_nothing(form, server, name):
    other = form.context.new_page()
    other.goto(form.url)
    field(form, "line").fill("from the first tab")
    field(form, "count").fill("1")
    save(form)

    field(other, "rate").fill("2")
    field(other, "count").fill("2")
    save(other)
    expect(other.get_by_role("alert")).to_contain_text("someone else has changed")
    expect(other.locator(".fault")).to_have_text(
        "Someone else has since saved 1. Saving replaces that."
    )
    assert "rate" not in got_by_the_handler(server, name)
    save(other)
    got = got_by_the_handler(server, name)
    assert (got["line"], got["rate"], got["count"]) == ("from the first tab", 2, 2)


def test_the_refusal_of_another_form_leaves_the_fields_filled(form):
    form.get_by_label("Event type").fill("test")
    form.locator('[name="event"]').fill("{")
    save(form, "Invoke")
    expect(form.get_by_role("alert")).to_contain_text("not valid JSON")
    expect(field(form, "line")).to_have_value("first")


@pytest.mark.parametrize("is_held", [False, True])
def test_a_pinned_installation_has_the_fields_of_its_own_version(page, server, name, is_held):
    server.deploy(name, SHOWS, "[iparams.channel]")
    server.client.install(name, name, {"channel": "a"}, version=None if is_held else 1)
    server.deploy(name, SHOWS, "[iparams.room]\nrequired = true", force=True)
    page.goto(f"{server.url}/installations/{name}/{name}")
    expect(field(page, "room")).to_have_count(0)
    field(page, "channel").fill("b")
    save(page)
    assert server.run(name).result == {"channel": "b"}

    page.get_by_role("link", name="Fill in version 2" if is_held else "Follow the live").click()
    field(page, "room").fill("c")
    save(page)
    expect(page.get_by_text("Saved. It is now on version 2.")).to_be_visible()
    assert server.run(name).result == {"room": "c"}


def test_a_form_that_a_deploy_has_outdated_saves_nothing(form, server, name):
    field(form, "line").fill("typed for version 1")
    server.deploy(name, SHOWS, "[iparams.count]")
    save(form)
    expect(form.get_by_role("alert")).to_contain_text("now the form of version 2")
