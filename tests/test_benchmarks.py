"""The benchmarks still run. Their figures are not judged here."""

import json
import subprocess
import sys

from tests.harness import ROOT, clean_environment


def test_a_tiny_run_prints_and_saves_its_figures_and_leaves_nothing_behind(tmp_path):
    file, temporary = tmp_path / "figures.json", tmp_path / "temporary"
    temporary.mkdir()
    arguments = ["workbench", "--scale", "0.01", "--rounds", "2", "--json", file]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", *arguments],
        cwd=ROOT,
        env=clean_environment() | {"TMPDIR": str(temporary)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    figures = json.loads(file.read_text())["figures"]
    assert figures
    for figure in figures:
        assert len(figure["values"]) == 2
        assert f"| workbench | {figure['name']} |" in done.stdout
    assert not list(temporary.iterdir())
