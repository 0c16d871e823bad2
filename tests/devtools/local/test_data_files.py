import os

import pytest

from runner.devtools.local.data_files import left_out_warnings
from runner.devtools.local.files import read_app
from runner.errors import InvalidInput

pytestmark = pytest.mark.quick


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def data_in(upload):
    return sorted(name for name, content in upload.items() if isinstance(content, bytes))


def test_a_wildcard_takes_no_secrets_and_no_tools_files(tmp_path):
    left = [
        "iparams.json",
        ".env",
        "t/.DS_Store",
        "env/pyvenv.cfg",
        "__pycache__/a.pyc",
        "test_a.py",
    ]
    write(tmp_path, dict.fromkeys([*left, "handler.py", "t/a.html"], ""))
    write(tmp_path, {"app.toml": 'files = ["*"]'})

    assert data_in(read_app(tmp_path)) == ["t/a.html"]


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: os.symlink(__file__, path)])
def test_what_is_not_a_file_of_the_app_is_refused(tmp_path, make):
    write(tmp_path, {"app.toml": 'files = ["*.txt"]'})
    make(tmp_path / "a.txt")

    with pytest.raises(InvalidInput, match=r"a\.txt is not a plain file"):
        read_app(tmp_path)


@pytest.mark.parametrize(
    ("code", "files", "warned"),
    [
        ('open("./map.json")', "[]", ["map.json"]),
        ('open("map.json")', '["map.json"]', []),
        ('HERE / "templates" / "mail.html"', "[]", ["templates/mail.html"]),
        ('open(f"templates/{name}.html")', "[]", ["templates/mail.html"]),
        ('loader("templates")', '["templates/*"]', []),
        ('event["templates"], {"templates": 1}, log("events"), "other.json"', "[]", []),
        ("def (", "[]", []),
    ],
)
def test_a_file_that_the_code_names_and_the_manifest_does_not_is_told(
    tmp_path, code, files, warned
):
    write(tmp_path, dict.fromkeys(["map.json", "templates/mail.html", "events/a.json"], ""))
    write(tmp_path, {"app.toml": f"files = {files}", "handler.py": f"\n{code}"})

    warnings = left_out_warnings(tmp_path, read_app(tmp_path))

    assert [warning.split()[3] for warning in warnings] == warned
    assert all(warning.startswith("handler.py, line 2: ") for warning in warnings)
