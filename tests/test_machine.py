import pytest

from runner import machine

pytestmark = pytest.mark.quick

LIMIT = 64 << 20


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": LIMIT}),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": LIMIT}),
        ("0::/a/b", {"a/b/memory.max": LIMIT, "a/memory.max": 2 * LIMIT}),
        ("3:cpu:/x\n2:memory:/docker/abc", {"memory/memory.limit_in_bytes": LIMIT}),
    ],
)
def test_the_lowest_limit_of_the_cgroups_counts(tmp_path, groups, files):
    paths = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in (paths | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert machine.memory(tmp_path) == LIMIT


def test_with_no_cgroup_it_is_the_machines(tmp_path):
    assert LIMIT < machine.memory(tmp_path) < 1 << 50
