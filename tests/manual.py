"""Reads the manual, so that tests can run its examples and follow its links."""

import re

from tests.harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^```(\w*)(?: file=(\S+))?\n(.*?)^```$", re.S | re.M)


def text_of(page, start="", end=None):
    """From one heading to another."""
    text = (ROOT / "docs" / page).read_text("utf-8")
    return text[text.index(start) : end and text.index(end)]


def blocks(text):
    """Each fenced block's language, the file that it is (if any), and its text."""
    found = _BLOCK.findall(text)
    assert found, "this part of the manual has no example"
    return found


def anchors(text):
    headings = re.findall(r"^#+ (.+)$", _BLOCK.sub("", text), re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}
