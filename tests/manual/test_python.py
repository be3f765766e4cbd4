import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from scipy import special

import rukh
from tests.manual.blocks import BLOCKS, ROOT, first

# How many blocks of Python each page has, and the tests that run them.
TESTED_BY = {
    "docs/architecture.md": (2, "tests/manual/test_python.py"),
    "docs/checks.md": (1, "tests/manual/test_python.py"),
    "docs/kernels.md": (1, "tests/lang/test_launch.py"),
    "docs/machines.md": (1, "tests/manual/test_python.py"),
    "docs/math.md": (1, "tests/manual/test_python.py"),
    "docs/primitives.md": (2, "tests/prim/test_manual.py"),
    "docs/profiler.md": (1, "tests/manual/test_python.py"),
    "docs/python.md": (1, "tests/manual/test_commands.py"),
    "docs/recordings.md": (1, "tests/manual/test_python.py"),
    "docs/runtime.md": (1, "tests/manual/test_python.py"),
    "docs/testing.md": (1, "tests/manual/test_commands.py"),
}


def example(page):
    return first(page, "python")


def printed_by(source, folder, **environment):
    (folder / "example.py").write_text(source)
    command = [sys.executable, "example.py"]
    return subprocess.check_output(command, cwd=folder, env=os.environ | environment, text=True)


def test_every_block_of_python_has_a_test():
    counts = Counter(page for page, language, _ in BLOCKS if language == "python")
    assert counts == {page: count for page, (count, _) in TESTED_BY.items()}
    assert [each for each in BLOCKS if not each.language] == []


def test_the_architectures_examples_are_in_the_source():
    folders = "isa/semantics", "vgpu/driver"
    files = (file for folder in folders for file in (ROOT / "src/rukh" / folder).glob("*.py"))
    source = "".join(file.read_text() for file in files)
    blocks = [text for *where, text in BLOCKS if where == ["docs/architecture.md", "python"]]
    assert [text for text in blocks if text not in source] == []


def test_the_profilers_example_prints_what_it_says(tmp_path):
    source = example("docs/profiler.md")
    assert printed_by(source, tmp_path) == source.rpartition("# ")[2]
    assert "x[16 * rukh.lang.global_id()] = 1.0" in (tmp_path / "profile.html").read_text()


def test_the_math_example_computes_its_formula(tmp_path):
    printed = printed_by(example("docs/math.md") + "    print(*y.numpy())", tmp_path)
    x = np.linspace(0, 8, 256)
    np.testing.assert_allclose(np.float64(printed.split()), special.j1(x) * np.exp(-x), atol=1e-6)


def test_the_example_of_a_recording_prints_what_it_says(tmp_path):
    source = example("docs/recordings.md")
    assert printed_by(source, tmp_path) == source.rpartition("# ")[2]


def test_the_example_tool_prints_each_dispatch(tmp_path):
    (tmp_path / "tool.py").write_text(example("docs/runtime.md"))
    printed = printed_by(example("docs/kernels.md"), tmp_path, HSA_TOOLS_LIB="tool.py")
    assert printed.splitlines()[0] == "dispatch 0 of 1024"


def test_the_examples_of_checking_and_injecting():
    names = {"rukh": rukh}
    exec(example("docs/checks.md") + example("docs/machines.md"), names)
    with names["gpu"] as gpu:
        gpu.zeros(1)
        with pytest.raises(rukh.RukhError, match="cannot allocate 8 bytes"):
            gpu.zeros(1)
