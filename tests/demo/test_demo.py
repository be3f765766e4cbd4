import os
import subprocess
import sys
from pathlib import Path

import pytest

import rukh
from rukh import demo
from rukh.codeobj.binary import code_objects_for, units
from rukh.codeobj.code_object import CodeObject
from rukh.codeobj.target_id import TargetId
from rukh.demo.picture import draw
from rukh.targets import TARGETS

SHIPPED = Path(demo.__file__).with_name("mandelbrot.hsaco").read_bytes()


def loaded_bytes(bundle):
    """Without the comment section, which names the exact build of the compiler."""
    (entries,) = units(bundle)
    return {
        str(entry.target): [bytes(s.data) for s in CodeObject(bytes(entry.data)).segments]
        for entry in entries
    }


def test_the_bundle_is_what_the_script_builds(tmp_path):
    script = Path(__file__).parents[2] / "scripts" / "build_demo.py"
    subprocess.run([sys.executable, script, tmp_path / "built"], check=True)
    assert loaded_bytes((tmp_path / "built").read_bytes()) == loaded_bytes(SHIPPED)


def test_the_bundle_has_code_for_every_target():
    for name in TARGETS:
        (code,) = code_objects_for(SHIPPED, TargetId(name))
        assert list(code.kernel_names) == ["mandelbrot"]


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
