import pytest

from tests.harness import app_files


@pytest.fixture
def write_app(tmp_path):
    def write_app(name, code, manifest=""):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        for file, text in app_files(name, code, manifest).items():
            (folder / file).write_text(text)
        return folder

    return write_app
