import os

import pytest

from runner.sandbox import folders

pytestmark = pytest.mark.quick


def test_usage_counts_the_bytes_and_entries_beneath_a_folder(tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "file").write_bytes(b"12345")

    assert folders.usage([str(tmp_path)]) == (5, 2)


def test_folders_too_deep_to_list_count_as_over_the_limit(tmp_path):
    fd = os.open(tmp_path, os.O_RDONLY)
    for _ in range(25):
        os.mkdir("d" * 200, dir_fd=fd)
        outer = fd
        fd = os.open("d" * 200, os.O_RDONLY, dir_fd=outer)
        os.close(outer)
    os.close(fd)

    assert folders.usage([str(tmp_path)])[1] > folders.MAX_FILES
