"""Each attempt has a folder that is empty, its own, bounded, and gone afterwards."""

import asyncio
import os
import tempfile
from pathlib import Path

import pytest

from runner.sandbox.layers import missing_layers
from tests.apps import EXTENDED, messages, packages_in, running_apps
from tests.harness import eventually

pytestmark = pytest.mark.skipif(bool(missing_layers()), reason=f"missing: {missing_layers()}")

DATA = {"map.json": b'{"a": 1}', "templates/mail.html": "Hé\r\n".encode("cp1252")}
WITH_DATA = 'files = ["map.json", "templates/*"]\n'


def test_the_everyday_uses_of_files_work(apps):
    code = """
    import os, shelve, shutil, sqlite3, tempfile
    from pathlib import Path
    def handler(payload):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "a")
            file.touch()
            os.utime(file, (0, 0))
            shutil.copy2(file, "b")
            shutil.make_archive("packed", "gztar", folder)
        shutil.unpack_archive("packed.tar.gz", "out")
        with sqlite3.connect("db") as db:
            db.execute("create table t(a)")
        with tempfile.TemporaryFile() as unnamed, open(os.devnull, "w") as nowhere:
            unnamed.write(b"a")
            nowhere.write("a")
        return sorted(os.listdir()), os.listdir("out"), Path.home() == Path.cwd()
    """
    assert apps.result(code, EXTENDED) == [["b", "db", "out", "packed.tar.gz"], ["a"], True]


@pytest.mark.parametrize("ending", ["pass", "1 / 0", "os._exit(1)", "time.sleep(60)"])
def test_the_folder_is_gone_however_the_attempt_ends(apps, way, ending):
    code = f"""
    import os, time
    def handler(payload):
        print(os.getcwd())
        os.mkdir("locked", 0o300)
        open("locked/a", "w").close()
        {ending}
    """
    run = apps.run(code, EXTENDED + '[limits]\ntimeout = "2s"')

    folder = messages(run)[0]
    if way == "rewound":  # the process kept the folder, emptied, until it was ended
        assert not os.path.exists(f"{folder}/locked")
        eventually(lambda: not os.path.exists(folder))
    assert not os.path.exists(folder)


def test_a_folder_too_deep_to_name_is_removed_too(unguarded_apps):
    code = """
    import os
    def handler(payload):
        print(os.getcwd())
        for _ in range(1500):
            os.mkdir("deeper")
            os.chdir("deeper")
    """
    run = unguarded_apps.run(code, EXTENDED)

    assert (run.error.kind, os.path.exists(messages(run)[0])) == ("output", False)


def test_each_attempt_finds_it_empty_under_a_new_name(apps):
    code = """
    import os
    def handler(payload):
        found = os.listdir()
        if payload.event:
            open("left", "w").close()
        return found, os.getcwd()
    """
    results = [apps.result(code, EXTENDED, writes) for writes in (0, 0, 1, 0, 1, 1, 0)]

    assert [found for found, _ in results] == [[]] * 7
    assert len({path for _, path in results}) == 7


def test_with_no_language_layer_a_run_cannot_reach_anothers_folder_or_data(unguarded_apps):
    holder = """
    import os
    from runner.sdk import tools
    def handler(payload):
        open("mine", "w").close()
        tools.pause(scratch=os.getcwd(), data=os.path.dirname(__file__))
        return sorted(os.listdir())
    """
    prober = """
    import os
    from runner.sdk import tools
    def denied(act, names):
        try:
            exec(act, globals(), names)
        except PermissionError:
            return True
        return False
    def handler(payload):
        acts, names = payload.event
        return [act for act in acts if not denied(act, names)]
    """
    acts = [
        "os.listdir(scratch)",
        "os.listdir('..')",
        "open(scratch + '/mine')",
        "open(scratch + '/new', 'w')",
        "open('../new', 'w')",
        "os.unlink(scratch + '/mine')",
        "os.rename(scratch + '/mine', 'taken')",
        "os.link(scratch + '/mine', 'taken')",
        "os.symlink(scratch, 'way')",
        "os.chmod(scratch, 0o777)",
        "os.rmdir(os.getcwd())",
        "open(data + '/map.json')",
        "os.open('.', os.O_TMPFILE | os.O_WRONLY)",
    ]

    async def both():
        places = asyncio.Queue()
        resume = asyncio.Event()

        async def pause(scratch: str, data: str) -> None:
            places.put_nowait({"scratch": scratch, "data": data})
            await resume.wait()

        manifest = EXTENDED + WITH_DATA + 'tools = ["pause"]'
        holding = asyncio.create_task(
            unguarded_apps.attempt(holder, manifest, files=DATA, tools={"pause": pause})
        )
        names = await places.get()
        probed = await unguarded_apps.attempt(prober, EXTENDED, [acts, names])
        resume.set()
        return names, probed, await holding

    names, probed, held = unguarded_apps.wait(both())

    assert probed.result == []
    assert held.result == [".tmp", "handler.py", "map.json", "mine", "templates"]
    own = unguarded_apps.result(
        prober.replace("return [", "return os.getcwd(), ["), EXTENDED, [[], {}]
    )
    assert Path(own[0]).parent == Path(names["scratch"]).parent  # so they shared a snapshot


@pytest.mark.parametrize(
    ("fill", "told"),
    [
        ("for n in range(9): open(str(n), 'w').truncate(100 << 20)", "512MiB"),
        ("open('a', 'w').truncate(600 << 20)", "512MiB"),
        ("for n in range(10_001): open(str(n), 'w')", "10,000 files"),
        ("kept = [hidden() for _ in range(9)]; time.sleep(60)", "512MiB"),
        ("map_only(hidden()); time.sleep(60)", "512MiB"),
        (r"map_only(hidden('a\rb')); time.sleep(60)", "512MiB"),
        (r"map_only(hidden('a\nb')); time.sleep(60)", "512MiB"),
    ],
)
def test_with_no_language_layer_the_disk_is_bounded(unguarded_apps, fill, told):
    code = f"""
    import ctypes, os, time
    def hidden(name="hidden"):
        file = open(name, "w+b")
        os.unlink(name)
        file.truncate(100 << 20)
        return file
    def map_only(file):
        ctypes.CDLL(None).mmap(None, 4096, 1, 1, file.fileno(), 0)
        file.close()
    def handler(payload):
        {fill}
    """
    assert told in unguarded_apps.run(code, EXTENDED).error.message


def test_data_files_are_read_as_they_were_saved_in_each_usual_way(apps):
    code = """
    import importlib.resources, json, os, pkgutil, tempfile
    from pathlib import Path
    import lib.names
    def handler(payload):
        return [
            json.load(open("map.json")),
            (Path(__file__).parent / "templates" / "mail.html").read_text("cp1252"),
            Path(lib.names.__file__).with_name("names.txt").read_text(),
            importlib.resources.files("lib").joinpath("names.txt").read_text(),
            pkgutil.get_data("lib.names", "names.txt"),
            os.listdir(tempfile.gettempdir()),
        ]
    """
    manifest = EXTENDED + 'files = ["map.json", "templates", "**/*.txt"]'
    files = DATA | {"lib/names.py": "", "lib/names.txt": "n"}
    assert apps.result(code, manifest, files=files) == [{"a": 1}, "Hé\n", "n", "n", "n", []]


@pytest.mark.parametrize(
    "act", ["open('map.json', 'w')", "open('templates/new', 'w')", "os.unlink(__file__)"]
)
def test_with_no_language_layer_data_files_are_read_only(unguarded_apps, act):
    run = unguarded_apps.run(f"import os\ndef handler(payload): {act}", WITH_DATA, files=DATA)
    assert run.error.message.startswith("PermissionError")


def test_a_link_that_one_run_removed_is_there_for_the_next(unguarded_apps):
    code = "import os\ndef handler(payload): open('map.json').close(); os.unlink('map.json')"
    assert [unguarded_apps.run(code, WITH_DATA, files=DATA).error for _ in range(3)] == [None] * 3


@pytest.mark.parametrize(
    ("act", "manifest", "told"),
    [
        ("open('a.json')", "", 'files = ["name"]'),
        ("open('a.json', 'w')", "", 'stdlib = "extended"'),
        ("Path('a').write_text('a')", "", 'stdlib = "extended"'),
        ("Path('a.json').read_text()", EXTENDED, 'files = ["name"]'),
        ("Path('/a').write_text('a')", EXTENDED, "its working folder"),
    ],
)
def test_a_refused_file_says_what_would_allow_it(apps, act, manifest, told):
    run = apps.run(f"from pathlib import Path\ndef handler(payload): {act}", manifest)
    assert told in run.error.message


def test_a_package_that_probes_the_system_finds_no_file_that_it_cannot_read(apps, tmp_path):
    probe = """
import ctypes, os, pathlib
def look(name):
    try:
        open(name)
    except FileNotFoundError:
        natively = ctypes.CDLL(None).access(name.encode(), 0) == 0
        return os.path.exists(name) or pathlib.Path(name).is_file() or natively
"""
    code = "import probe\ndef handler(payload): return list(map(probe.look, payload.event))"
    names = ["/etc/passwd", "/proc/self/maps"]
    assert (
        apps.result(code, "", names, packages=packages_in(tmp_path, {"probe": probe}))
        == [False] * 2
    )


def test_nothing_is_left_by_a_service_that_stopped_or_was_killed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr("runner.sandbox.libraries.open_to_all", lambda path: path == str(tmp_path))
    abandoned = tmp_path / "hookrunner-scratch-abandoned"
    (abandoned / "folder").mkdir(parents=True)

    with running_apps() as own:
        used = own.result("import os\ndef handler(payload): return os.getcwd()", EXTENDED)

    assert Path(used).is_relative_to(tmp_path)
    assert os.listdir(tmp_path) == []


def test_with_no_temporary_folder_a_run_goes_on_and_is_told(tmp_path, monkeypatch):
    monkeypatch.setattr("runner.sandbox.scratch._parent_of_roots", lambda: str(tmp_path / "none"))

    with running_apps() as own:
        without_files = own.run("def handler(payload): return 1", EXTENDED)
        with_files = own.run("def handler(payload): return 1", WITH_DATA, files=DATA)

    assert (without_files.result, "no scratch folder" in messages(without_files)[0]) == (1, True)
    assert with_files.error.kind == "internal"


def test_a_file_is_truncated_by_its_name_and_an_attachment_has_its_type(apps):
    code = """
    import mimetypes, os, pathlib
    def handler(payload):
        (file := pathlib.Path("a.ics")).write_text("abc")
        os.truncate(file, 1)
        return file.read_text(), mimetypes.guess_type(file)[0]
    """
    assert apps.result(code, EXTENDED) == ["a", "text/calendar"]
