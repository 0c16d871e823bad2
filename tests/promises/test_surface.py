import re

import pytest

from runner.cli.serve import shown_default
from runner.settings import Settings
from tests.manual import text_of
from tests.promises import surface

REFERENCE = text_of("reference.md")


@pytest.mark.parametrize("part", surface.PARTS)
def test_the_public_surface_is_what_was_pinned(part):
    pinned = set((surface.FOLDER / f"{part}.txt").read_text("utf-8").splitlines())
    current = set(surface.listed(part))

    assert sorted(pinned - current) == [], "programs rely on these"
    assert sorted(current - pinned) == [], "to pin these: python -m tests.promises.surface"


def test_the_reference_gives_every_setting_with_its_default():
    table = text_of("reference.md", "## Settings")
    rows = dict(re.findall(r"^\| `(\w+)` \| ?`?([^|`]*)`? \|", table, re.M))

    assert {name: rows.get(name) for name in Settings.model_fields} == {
        name: shown_default(name) for name in Settings.model_fields
    }


def test_the_reference_names_every_command():
    commands = {line.split()[1] for line in surface.listed("command_line")}

    assert {name for name in commands if not re.search(rf"`{name}[ `]", REFERENCE)} == set()
