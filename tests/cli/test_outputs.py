"""No command's output destroys one of its inputs, and no verdict outlives its run."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from rukh.cli import main
from rukh.kfd.capture import Capture
from rukh.vgpu.machine.blueprint import describe
from tests.support.clients import rukh_run, rukh_run_command

CLEAN = '{"version": 1, "findings": [], "suppressed": 0}\n'


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("RUKH_GPU", "mi210")
    shutil.copy("/bin/true", "bin/prog")
    shutil.copy("/bin/true", "library.so")
    Path("script.sh").write_text("exit 0\n")
    Path("known.toml").write_text("version = 1\n")
    Path("soft").symlink_to("known.toml")
    Path("hard").hardlink_to("known.toml")
    Path("dangling").symlink_to("new.json")
    files = describe("mi210").topology.files()
    Capture(files).save(Path("capture.tar.gz"))
    for name, text in files.items():
        Path("tree", name).parent.mkdir(parents=True, exist_ok=True)
        Path("tree", name).write_text(text)
    Path("machine.toml").write_text('format = 1\ntopology = "capture.tar.gz"\n')
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "arguments",
    [
        "--trace bin/prog -- ./bin/prog",
        "--trace bin/prog -- prog",
        "--json bin/prog -- env prog",
        "--trace library.so -- prog",
        "--trace script.sh -- sh ./script.sh",
        "--json script.sh -- prog --input=script.sh",
        "--json script.sh -- sh -c prog<'script.sh';true",
        "--json known.toml --suppressions known.toml -- prog",
        "--json soft --suppressions known.toml -- prog",
        "--trace hard --suppressions soft -- prog",
        "--json new.json --trace ./new.json -- prog",
        "--json new.json --trace dangling -- prog",
        "--trace machine.toml --machine machine.toml -- prog",
        "--trace capture.tar.gz --machine machine.toml -- prog",
        "--json capture.tar.gz --topology capture.tar.gz -- prog",
        "--json tree/nodes/1/properties --topology tree -- prog",
        "--json tree/nodes/1/properties --topology tree/nodes -- prog",
    ],
)
def test_a_run_does_not_overwrite_what_it_uses(folder, arguments):
    before = contents(folder)
    command = [sys.executable, "-m", "rukh", "run", "--check=all", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert contents(folder) == before
    assert done.returncode == 1 and "would overwrite" in done.stderr


def test_compile_does_not_overwrite_a_module_that_it_imports(folder):
    Path("helper_of_outputs.py").write_text("SIZE = 4\n")
    Path("k.py").write_text("import helper_of_outputs, rukh\n@rukh.kernel\ndef k():\n    pass\n")
    result = CliRunner().invoke(main, ["compile", "k.py", "-o", "helper_of_outputs.py"])
    assert Path("helper_of_outputs.py").read_bytes() == b"SIZE = 4\n"
    assert result.exit_code == 1 and "would overwrite" in result.stderr


def test_earlier_outputs_are_replaced_and_the_programs_own_is_kept(folder):
    Path("tree/trace.json").write_text("[1]")
    options = ["--check=all", "--json=/dev/stdout", "--trace=tree/trace.json", "--topology=tree"]
    with open("log", "w") as log:
        command = [sys.executable, "-m", "rukh", "run", *options, "echo", "hello"]
        subprocess.run(command, stdout=log, check=True, timeout=120)
    greeting, verdict = Path("log").read_text().split("\n", 1)
    assert (greeting, json.loads(verdict)) == ("hello", json.loads(CLEAN))
    assert json.loads(Path("tree/trace.json").read_text()) == []


def test_a_killed_run_leaves_no_verdict(folder):
    Path("found.json").write_text(CLEAN)
    options = ["--check=all", "--json=found.json"]
    command = rukh_run_command("mi210", "sh", "-c", "echo started; cat", options=options)
    environment = os.environ | {"TMPDIR": str(folder)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, **pipes) as run:
        assert run.stdout.readline() == b"started\n"
        run.kill()
    assert run.returncode == -signal.SIGKILL
    assert Path("found.json").read_text() == ""


def test_a_run_that_cannot_start_leaves_no_verdict(folder):
    Path("found.json").write_text(CLEAN)
    done = rukh_run("mi210", "./missing", options=["--check=all", "--json=found.json"])
    assert (done.returncode, Path("found.json").read_text()) == (127, "")
