import os
import subprocess
import sys

import pytest

import rukh
from rukh import demo
from rukh.demo.picture import draw


@pytest.mark.parametrize("name", ["mi210", "rx7900xtx"])
def test_demo_passes_its_check(name):
    assert f"virtual {name}.\nAll 259,584 pixels match NumPy exactly" in demo.run(name, False)


def test_command_writes_only_to_the_cache(tmp_path):
    environment = os.environ | {"HOME": str(tmp_path), "TMPDIR": str(tmp_path), "RUKH_GPU": ""}
    command = [sys.executable, "-m", "rukh", "demo"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "virtual mi300x" in done.stdout and "@@@" in done.stdout and "\x1b" not in done.stdout
    assert list(tmp_path.iterdir()) == []


def test_command_needs_no_writable_home(tmp_path):
    (tmp_path / "file").touch()  # nothing can be made below a file, even by root
    environment = {"HOME": str(tmp_path / "file"), "PATH": ""}
    command = [sys.executable, "-m", "rukh", "demo"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "pixels match NumPy exactly" in done.stdout


def test_one_wrong_pixel_fails(monkeypatch):
    steps, seconds = demo.with_numpy()
    steps[5, 5] += 1
    monkeypatch.setattr(demo, "on_gpu", lambda gpu: (steps, seconds))
    with pytest.raises(rukh.RukhError, match="1 of 259584 pixels differ"):
        demo.run("gfx90a", False)


def test_colour_picture_fits_a_terminal():
    lines = draw(demo.with_numpy()[0], demo.LIMIT, colour=True).splitlines()
    assert [line.count("\N{UPPER HALF BLOCK}") for line in lines] == [78] * 26
    assert all(line.endswith("\x1b[0m") for line in lines)
