import numpy as np
import pytest
from click.testing import CliRunner

from rukh.cli import main

SOURCE = """import rukh
from rukh.lang import Const, Pointer, i32, shared, thread_id

@rukh.kernel
def fill(x: Pointer[i32], value: Const[int]):
    kept = shared(i32, 10000)
    kept[thread_id()] = value
    x[thread_id()] = kept[0]

@rukh.kernel
def scale(x, by):
    kept = shared(i32, 10000)
    kept[thread_id()] = by
    x[thread_id()] *= kept[0]

if __name__ == "__main__":
    raise SystemExit("not when compiling")
"""
DEFINED = "-D", "value=7", "-D", "x=i32*", "-D", "by=i32"


@pytest.fixture
def compile_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RUKH_GPU", raising=False)

    def compile_file(*options, source=SOURCE):
        (tmp_path / "k.py").write_text(source, newline="\r\n")
        return CliRunner().invoke(main, ["compile", "k.py", *options], catch_exceptions=False)

    return compile_file


def test_all_kernels_go_in_one_code_object(compile_file, open_gpu):
    assert compile_file("--gpu", "rx7900xtx", "--wave-size", "64", *DEFINED).exit_code == 0
    gpu = open_gpu("gfx1100")
    module, x = gpu.load("k.hsaco"), gpu.zeros(4, np.int32)
    module["fill"].launch(1, 3, (x,))
    module["scale"].launch(1, 2, (x, 6))
    assert x.numpy().tolist() == [42, 42, 7, 0]


def test_one_kernel(compile_file, open_gpu):
    compile_file("--gpu", "gfx942", "--kernel", "fill", "-D", "value=1", "-o", "one")
    assert list(open_gpu("gfx942").load("one")) == ["fill"]


@pytest.mark.parametrize(
    ("options", "source", "message"),
    [
        ((), SOURCE, "'value' of kernel fill needs a value"),
        (("--kernel", "other"), SOURCE, "it has fill, scale"),
        (("-D", "x=float*"), SOURCE, "a type such as u32"),
        (("-D", "typo=1"), SOURCE, "'typo' is not a parameter"),
        ((*DEFINED, "-o", "k.py"), SOURCE, "would overwrite"),
        ((*DEFINED, "-o", "missing/k"), SOURCE, "cannot write"),
        (DEFINED, SOURCE.replace("*= kept[0]", "= {}"), "k.py:14:22: a dict is not supported"),
        ((), "", "defines no @rukh.kernel"),
        ((), "\n1 / 0", "at line 2:\n  ZeroDivisionError"),
        ((), "def (", "SyntaxError"),
    ],
    ids=lambda value: "" if "\n" in value else None,
)
def test_errors_write_nothing(compile_file, tmp_path, options, source, message):
    result = compile_file("--gpu", "gfx942", *options, source=source)
    assert result.exit_code == 1 and message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["k.py"]
