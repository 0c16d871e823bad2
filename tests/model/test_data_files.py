import pytest

from runner.errors import InvalidInput
from runner.model.bundles import Bundle
from runner.model.data_files import MAX_DATA_BYTES, is_named_by

pytestmark = pytest.mark.quick


def bundle(patterns, files):
    return Bundle.of({"app.toml": f'name = "a"\nfiles = {patterns}', "handler.py": "", **files})


@pytest.mark.parametrize(
    ("pattern", "named", "not_named"),
    [
        ("map.json", ["map.json", "MAP.json"], ["a/map.json", "map.json5"]),
        ("*.json", ["a.json"], ["events/a.json", ".secret.json"]),
        ("templates/*", ["templates/a", "templates/de/a"], ["templates/.env", "a/templates/b"]),
        ("templates", ["templates/de/a"], ["templates2/a"]),
        ("**/*.txt", ["a.txt", "a/b/c.txt"], [".git/a.txt", "a.html"]),
        (".env", [".env"], ["a/.env"]),
        ("a[1].csv", ["a[1].csv", "a1.csv"], ["a2.csv"]),
    ],
)
def test_a_pattern_names_files_as_a_shell_would(pattern, named, not_named):
    assert [name for name in named + not_named if is_named_by(name, pattern)] == named


@pytest.mark.parametrize("typed", ['" t/* "', '["./t/"]', "['t\\*']", '["T/A.TXT"]'])
def test_a_pattern_may_be_typed_as_people_do(typed):
    assert list(bundle(typed, {"t/a.txt": b""}).data) == ["t/a.txt"]


def test_data_keeps_its_bytes_where_source_is_cleaned():
    text = "\ufeffa\r\n"
    built = bundle('["*"]', {"a.csv": text, "b.png": b"\xff", "c.py": text.encode()})

    assert built.data == {"a.csv": text.encode(), "b.png": b"\xff"}
    assert built.files["c.py"] == "a\n"


@pytest.mark.parametrize(
    ("patterns", "files", "told"),
    [
        ('["../a"]', {}, "line 2.*inside the app's folder"),
        ('["/etc/a"]', {}, "inside the app's folder"),
        ('["map.json"]', {}, "line 2: the app has no file that fits 'map.json'"),
        ("[]", {"a.csv": b""}, "add it to `files`"),
        ('["**"]', {"a/../../b": b""}, "Rename it"),
        ('["**"]', {"a\0": b""}, "Rename it"),
        ('["**"]', {"é" * 200: b""}, "Rename it"),
        ('["**"]', {"\ud800": b""}, "Rename it"),
        ('["**"]', {"a": b"", "a/b": b""}, "both a file and a folder"),
        ('["**"]', {"handler.py/a": b""}, "both a file and a folder"),
        ('["**"]', {"a": bytes(MAX_DATA_BYTES + 1)}, "16MiB"),
    ],
)
def test_a_fault_in_the_data_files_is_named(patterns, files, told):
    with pytest.raises(InvalidInput, match=told):
        bundle(patterns, files)
