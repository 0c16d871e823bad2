import re

import pytest

from runner.cli.serve import shown_default
from runner.settings import Settings
from tests.harness import ROOT
from tests.promises import surface

REFERENCE = (ROOT / "docs" / "reference.md").read_text("utf-8")


@pytest.mark.parametrize("part", surface.PARTS)
def test_the_public_surface_is_what_was_pinned(part):
    pinned = set((surface.FOLDER / f"{part}.txt").read_text("utf-8").splitlines())
    current = set(surface.listed(part))

    assert sorted(pinned - current) == [], "programs rely on these"
    assert sorted(current - pinned) == [], "to pin these: python -m tests.promises.surface"


def test_the_reference_gives_every_setting_with_its_default():
    rows = dict(re.findall(r"^\| `(\w+)` \| ?`?([^|`]*)`? \|", REFERENCE, re.M))

    assert {name: rows.get(name) for name in Settings.model_fields} == {
        name: shown_default(name) for name in Settings.model_fields
    }


def test_the_reference_names_every_command():
    commands = {line.split()[1] for line in surface.listed("command_line")}

    assert {name for name in commands if not re.search(rf"`{name}[ `]", REFERENCE)} == set()


def test_every_link_between_pages_leads_to_a_file():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [
        page.parent / target
        for page in pages
        for target in re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text("utf-8"))
    ]

    assert links
    assert [link for link in links if not link.exists()] == []
