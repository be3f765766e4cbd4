"""Runs each block of shell commands in the manual, among stand-ins for the reader's own files."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from rukh.cli import main
from tests.support.clients import PATIENCE, build_hip
from tests.support.toolchain import compile_opencl

HERE, ROOT = Path(__file__).parent, Path(__file__).parents[2]
PAGES = {page.name: page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}

BLOCK = re.compile(r"^```(\w*)\n((?s:.*?))^```|(?<=\n\n)((?: {4}.*\n)+)", re.MULTILINE)
COMMAND = re.compile(r"(\$|[A-Z_]+=\S+|rukh|make|pip|pytest|python|clang\S*|hipcc|\S*/\S+) ")
SYNOPSIS = re.compile(r"rukh (\w+) (\[|[A-Z]|--gpu [A-Z])")
# What runs these tests, takes many minutes, or needs an NVIDIA GPU.
NOT_RUN = re.compile(
    r"make (demo|test|conformance|compat)|bin/pytest|piglit\.py|--engine cuda|-m bench"
)
NEEDS_CLIENTS = re.compile(r"train\.py|pyopencl")

PYOPENCL = """
import numpy as np, pyopencl as cl, pyopencl.array
(platform,) = (p for p in cl.get_platforms() if p.name == "Rukh")
x = cl.array.to_device(cl.CommandQueue(cl.Context(platform.get_devices())), np.float32([1, 2]))
assert (x + x).get().tolist() == [2, 4]
"""
USES_OCML = """
float __ocml_sin_f32(float);
kernel void sine(global float *x) { *x = __ocml_sin_f32(*x); }
"""


def fenced(page, language):
    return re.search(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)[1]


def blocks():
    for page, text in sorted(PAGES.items()):
        for language, inside, indented in BLOCK.findall(text):
            block = inside if language == "sh" else re.sub(r"(?m)^ {4}", "", indented)
            if COMMAND.match(block):
                yield page, block


def cases(synopses):
    return [
        pytest.param(
            page,
            block,
            id=f"{page}: {block.splitlines()[0][:50]}",
            marks=[pytest.mark.conformance] * bool(NEEDS_CLIENTS.search(block)),
        )
        for page, block in blocks()
        if bool(SYNOPSIS.match(block)) == synopses and not NOT_RUN.search(block)
    ]


@pytest.fixture
def folder(tmp_path):
    files = {
        "saxpy.cl": fenced("python.md", "c"),
        "test_double.py": fenced("testing.md", "python"),
        "saxpy.hip": (HERE / "saxpy.hip").read_text(),
        "kernels.cl": USES_OCML,
        "Makefile": "check:\n\t./program\n",
        "my_pyopencl_program.py": PYOPENCL,
        "train.py": (ROOT / "tests/run/programs/train.py").read_text(),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for name in "program", "my_hip_tests":
        (tmp_path / name).symlink_to(build_hip(HERE / "saxpy.hip", "5.2.3", "gfx90a"))
    (tmp_path / "saxpy.hsaco").write_bytes(compile_opencl(files["saxpy.cl"], "gfx942"))
    return tmp_path


def shell(script, folder, **more):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "HIP_PLATFORM": "amd", "PYTEST_ADDOPTS": "", **more}
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.parametrize(("page", "block"), cases(synopses=False))
def test_commands_work_and_print_what_is_shown(folder, page, block):
    script, shown = block, []
    if block.startswith("$ "):
        script = "\n".join(re.findall(r"(?m)^\$ (.*)", block))
        shown = [line for line in block.splitlines() if not line.startswith("$ ")]
    script = script.replace("rukh capture", "rukh run --gpu mi210 -- rukh capture")
    printed = shell(script, folder, **({"FAULT": "1"} if page == "faults.md" else {}))
    lines = [r"(?:.*\n)*" if line.strip() == "..." else re.escape(f"{line}\n") for line in shown]
    assert not shown or re.fullmatch("".join(lines), printed), printed


@pytest.mark.parametrize(("page", "block"), cases(synopses=True))
def test_a_synopsis_has_its_commands_options(page, block):
    command = SYNOPSIS.match(block)[1]
    usage = CliRunner().invoke(main, [command, "--help"]).output
    offered = [set(names.split(", ")) for names in re.findall(r"(?m)^  (-\w, \S+|-\S+)", usage)]
    named = set(re.findall(r"(?<![\w-])--?\w[\w-]*", block))
    assert named <= set().union(*offered)
    if "[OPTIONS]" in block:
        section = PAGES[page].partition(block.strip())[2].split("\n## ")[0]
        named = set(re.findall(r"--\w[\w-]*", section))
    assert [names for names in offered if not names & (named | {"--gpu", "--help"})] == []


def test_python_runs_what_clang_built(folder):
    (folder / "saxpy.hsaco").unlink()
    (folder / "example.py").write_text(example := fenced("python.md", "python"))
    printed = shell(fenced("python.md", "sh") + "python example.py", folder)
    assert printed == example.rpartition("# ")[2]


def test_the_example_files_are_taken(folder):
    (folder / "machine.toml").write_text(fenced("machines.md", "toml"))
    (folder / "known.toml").write_text(fenced("checks.md", "toml"))
    options = "--machine machine.toml --check all --suppressions known.toml"
    printed = shell(f"rukh run {options} -- ls /dev/dri", folder)
    assert printed.count("renderD") == 2
