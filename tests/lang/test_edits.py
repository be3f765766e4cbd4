"""After an edit to a file or a change to an object, a kernel runs what Python would."""

import enum
import importlib
import os
import runpy
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import rukh
import rukh.math
import rukh.prim
from rukh.lang import KernelFunction

PROGRAM = """\
import rukh
def step(x):
    return x + {} if x < 1000 else x
@rukh.kernel
def apply(out):
    out[0] = step(out[0]) * {}
"""


@pytest.fixture
def result(gpu):
    """What a kernel makes of the number 1."""

    def result(kernel, *args):
        out = gpu.to_device([1])
        kernel.launch(1, 1, (out, *args))
        return out.numpy()[0]

    return result


@pytest.fixture
def edited(tmp_path, monkeypatch):
    """Where the module `edited` is to be written."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path / "edited.py"
    sys.modules.pop("edited", None)


def test_running_a_file_again_runs_its_new_code(result, edited):
    for added in 1, 2:
        edited.write_text(PROGRAM.format(added, 1))
        os.utime(edited, (0, 0))  # as when two edits come within one tick of the clock
        assert result(runpy.run_path(str(edited))["apply"]) == 1 + added


def test_running_a_helpers_file_again_runs_the_new_helper(result, edited):
    @rukh.kernel
    def apply(out):
        out[0] = step(out[0])

    for added in 1, 20:
        edited.write_text(f"def step(x):\n    return x + {added} if x else 0\n")
        step = runpy.run_path(str(edited))["step"]  # as `%run` does
        assert result(apply) == 1 + added


def test_an_edit_with_no_reload_changes_nothing(result, edited):
    edited.write_text("def step(x):\n    return x + 1 if x else 0\n")
    module = importlib.import_module("edited")

    @rukh.kernel
    def apply(out):
        out[0] = module.step(out[0])

    edited.write_text("def step(x):\n    return x + 100 if x else 0\n")
    assert result(apply) == module.step(1) == 2


def test_a_kernel_whose_text_is_gone_is_refused(result, edited):
    edited.write_text("def apply(out):\n    out[0] = 1\n")
    function = runpy.run_path(str(edited))["apply"]
    edited.write_text("def apply(out):\n    out[0] = 100\n")
    with pytest.raises(rukh.CompileError, match="has been edited since apply was defined"):
        result(rukh.kernel(function))


@pytest.mark.parametrize(
    ("begin", "again"),
    [
        ("%run edited.py", "%run edited.py"),
        ("%load_ext autoreload\n%autoreload 2\nfrom edited import apply", "pass"),
        ("%load_ext autoreload\n%autoreload 2 --full\nfrom edited import apply", "pass"),
    ],
    ids=["run", "autoreload", "full autoreload"],
)
def test_ipython(tmp_path, begin, again):
    pytest.importorskip("IPython")
    launch = "out = gpu.to_device([1]); apply.launch(1, 1, (out,)); print(out.numpy()[0])"
    cells = ["import os, pathlib, rukh; gpu = rukh.open('gfx942')", *begin.splitlines(), launch]
    (tmp_path / "edited.py").write_text(PROGRAM.format(1, 1))
    for version, numbers in enumerate([(20, 1), (20, 3), (5, "2; pass\nNEW = 0")], 1):
        edit = f"_ = pathlib.Path('edited.py').write_text({PROGRAM.format(*numbers)!r})"
        cells += [f"{edit}; os.utime('edited.py', (0, 2**32 + {version}))", again, launch]
    session = f"""
        from IPython import InteractiveShell
        for cell in {cells!r}:
            InteractiveShell.instance().run_cell(cell).raise_error()
        """
    done = subprocess.run(
        [sys.executable, "-B", "-c", textwrap.dedent(session)],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ | {"IPYTHONDIR": str(tmp_path)},
    )
    assert done.stdout.split() == ["2", "21", "63", "12"], done.stderr


@pytest.mark.parametrize("mark", [lambda function: function, rukh.device], ids=["plain", "device"])
def test_a_changed_default_argument(result, mark):
    def step(x, by=1, more=[0], *, times=1):  # noqa: B006
        return (x + by + more[0]) * times

    marked = mark(step)

    @rukh.kernel
    def apply(out):
        out[0] = marked(out[0])

    assert result(apply) == 2
    step.__defaults__ = 5, [0]
    assert result(apply) == step(1) == 6
    step.__defaults__[1][0] = 10
    assert result(apply) == step(1) == 16
    step.__kwdefaults__["times"] = 2
    assert result(apply) == step(1) == 32


class Settings:
    def __init__(self):
        self.base = 1

    @property
    def scale(self):
        return 2 * self.base

    def computed(self):
        return 2 * self.base

    def __getitem__(self, _):
        return 2 * self.base

    def __call__(self, x):
        return 2 * self.base * x


@pytest.mark.parametrize(
    "read",
    [
        lambda settings, x: settings.scale * x,
        lambda settings, x: settings.computed() * x,
        lambda settings, x: settings[0] * x,
        lambda settings, x: settings(x),
        lambda settings, x: vars(settings)["base"] * 2 * x,
    ],
    ids=["property", "method", "item", "call", "vars"],
)
def test_a_change_to_what_python_code_reads(result, read):
    @rukh.kernel
    def apply(out, settings):
        out[0] = read(settings, out[0])

    settings = Settings()
    assert result(apply, settings) == 2
    settings.base = 4
    assert result(apply, settings) == 8


def test_a_change_to_an_enums_member(result, monkeypatch):
    Size = enum.Enum("Size", {"TILE": [2]})

    def rows():
        return Size.TILE.value[0]

    @rukh.kernel
    def apply(out):
        out[0] = rows()

    assert result(apply) == 2
    Size.TILE.value[0] = 8
    assert result(apply) == 8
    monkeypatch.setattr(KernelFunction, "_write", None)  # with no change, it is not compiled again
    assert result(apply) == 8


def test_a_change_outside_python(result, tmp_path):
    path = tmp_path / "number"

    @rukh.kernel
    def apply(out):
        out[0] = int(np.loadtxt(str(path)))

    for number in 3, 4:
        path.write_text(str(number))
        assert result(apply) == number


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (np.zeros, lambda table, x: table[1] * x),
        (np.zeros, lambda table, x: table[:4][x]),
        (np.zeros, lambda table, x: table.sum() * x),
        (lambda n: [0] * n, lambda table, x: table[1] * x),
        (lambda n: [0] * n, lambda table, x: rukh.lang.table(table, "int8")[x]),
        (lambda n: dict.fromkeys(range(n), 0), lambda table, x: table[1] * x),
    ],
    ids=["element", "slice", "sum", "list", "table of a list", "dict"],
)
def test_a_change_to_a_large_table(result, make, read):
    table = make(200_000)

    @rukh.kernel
    def apply(out):
        out[0] = read(table, out[0])

    assert result(apply) == 0
    table[1] = 7
    assert result(apply) == 7


def test_with_no_change_nothing_is_compiled_again(gpu, result, monkeypatch):
    settings, weights, large = Settings(), [1, 2], np.ones(200_000)

    def constant(n):
        return int(np.sqrt(n)) + sum(weights)

    @rukh.kernel
    def apply(out):
        total = sum(k * w for k, w in enumerate(weights)) + settings.scale + constant(4)
        out[0] = total + large[5] + rukh.math.exp2(out[0] * 1.0)

    def run():
        x = gpu.to_device(np.arange(5.0))
        rukh.prim.reduce(x), rukh.math.sin(x)
        assert result(apply) == 12

    run()
    monkeypatch.setattr(KernelFunction, "_write", None)
    run()
