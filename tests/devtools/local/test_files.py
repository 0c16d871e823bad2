import pytest

from runner.devtools.local import files
from runner.errors import InvalidInput
from runner.model.bundles import Bundle

pytestmark = pytest.mark.quick

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16"]


def write(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_files_from_windows_editors_are_read(tmp_path, encoding):
    texts = {
        "App.TOML": 'name = "a"\r\ndescription = "Café"\r\n',
        "Handler.PY": "def handler(payload):\r\n    pass\r\n",
        "iparams.json": '{\r\n"name": "Café"\r\n}\r\n',
    }
    write(tmp_path, {name: text.encode(encoding) for name, text in texts.items()})

    bundle = Bundle.of(files.read_app(tmp_path))

    assert bundle.manifest.description == "Café"
    assert bundle.files["handler.py"] == "def handler(payload):\n    pass\n"
    assert files.read_iparams(tmp_path / "iparams.json") == {"name": "Café"}


def test_an_app_is_its_modules_and_not_its_tests_or_environments(tmp_path):
    kept = ["app.toml", "handler.py", "lib/__init__.py", "lib/tests/rules.py"]
    left = ["test_a.py", "conftest.py", "tests/a.py", ".venv/a.py", "env/a.py", "env/pyvenv.cfg"]
    write(tmp_path, dict.fromkeys([*kept, *left, "iparams.json", "handler (copy).py"], ""))

    assert sorted(files.read_app(tmp_path)) == kept


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (b'{\n"a": 1,\n}', "line [23]: this is not valid JSON"),
        ('{\n"a": "Café"}'.encode("cp1252"), "line 2: this is not UTF-8"),
        (b'\n\n{"a": x}', "line 3: this is not valid JSON"),
        ('{"a":\u00a01}'.encode(), "line 1: .*a no-break space"),
        (b'{"a": NaN}', "NaN is not JSON"),
    ],
)
@pytest.mark.parametrize("read", [files.read_event, files.read_iparams])
def test_an_unreadable_file_is_named_with_its_line(tmp_path, read, content, told):
    write(tmp_path, {"given.json": content})

    with pytest.raises(InvalidInput, match=rf"given\.json.*{told}"):
        read(tmp_path / "given.json")


@pytest.mark.parametrize(
    ("manifest", "told"),
    [
        ('name = "a"\n[[network]]\nhots = "a.example"', "line 3: .*Did you mean 'host'"),
        ('name = "a"\n\n[limits]\ntimeout = "soon"', r"line 4: limits\.timeout"),
        ('name = "a"\ndescription = “b”', "line 2: this is not valid TOML.*curly quote"),
        ('name = "a"\n[[on]]\ncall = "other:run"', r"line 3: the app has no other\.py"),
    ],
)
def test_a_fault_in_the_manifest_is_named_with_its_line(manifest, told):
    with pytest.raises(InvalidInput, match=told):
        Bundle.of({"app.toml": manifest, "handler.py": ""})
