import importlib
import re
import runpy
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import rukh
from rukh import lang
from rukh.lang import Const, Pointer, backend, u8, u32


@rukh.kernel
def fill(out, value, offset=0):
    out[lang.thread_id()] = value + offset


@pytest.mark.parametrize(
    "value",
    [7, -(2**40), 2**63, 0.1, True, np.int8(-3), np.float16(0.1), ml_dtypes.bfloat16(1.5)],
)
def test_scalars_keep_their_values(gpu, value):
    out = gpu.empty(2, np.asarray(value).dtype)
    fill.launch(1, 2, (out, value))
    assert out.numpy().tolist() == [value, value]


def test_arguments_by_name_and_none(gpu):
    @rukh.kernel
    def pick(out, first, second: Pointer[u32], *rest, scale: Const[int] = 1):
        out[0] = (10 if first is None else first[0]) + (second[0] if second else 20) + sum(rest)
        out[1] = scale

    out, one = gpu.empty(2, np.uint32), gpu.to_device(np.ones(1, np.uint32))
    pick.launch(1, 1, out=out, first=None, second=one)
    assert out.numpy().tolist() == [11, 1]
    gpu.load(pick).launch(1, 1, (out, one, None, 100, 200), scale=5)
    assert out.numpy().tolist() == [321, 5]


def test_equal_constants_of_different_meaning_are_kept_apart(gpu):
    @rukh.kernel
    def put(out, value: Const[float]):
        out[0] = value

    out = gpu.empty(1)
    for value in 0.0, -0.0, 0:
        put.launch(1, 1, (out, value))
        assert np.signbit(out.numpy()[0]) == np.signbit(value)


def test_bad_arguments_are_named(gpu, gpus):
    @rukh.kernel
    def typed(x: Pointer[u32], n: u8):
        x[0] = n

    x = gpu.empty(1, np.uint32)
    for kernel, args, message in [
        (typed, (gpu.empty(1), 1), "'x'.* pointer to u32, but got an array of float64"),
        (typed, (x, 256), "'n'.*256 does not fit in u8"),
        (typed, (x, 1.5), "'n'.*declared u8"),
        (typed, (x, x), "'n'.*declared u8"),
        (typed, (x,), "missing a required argument: 'n'"),
        (fill, (x, np.ones(1)), "'value'.*to_device"),
        (fill, (gpu.empty(1, np.complex64), 1), "'out'.*no type for complex64"),
        (fill, (np.ones(1), 1), "no argument of fill is a device array"),
    ]:
        with pytest.raises(rukh.LaunchError, match=message):
            kernel.launch(1, 1, args)
    with pytest.raises(rukh.LaunchError, match="another GPU"):
        gpus("gfx1100").load(typed).launch(1, 1, (x, 1))


def test_a_failed_assertion_stops_the_kernel(open_gpu):
    @rukh.kernel
    def positive(x):
        assert x[lang.thread_id()] > 0

    gpu = open_gpu("gfx942")
    positive.launch(1, 2, (gpu.to_device([1, 2]),))
    gpu.synchronize()
    positive.launch(1, 2, (gpu.to_device([1, -2]),))
    with pytest.raises(rukh.KernelError, match="positive"):
        gpu.synchronize()


def test_rebinding_what_a_callee_reads_recompiles(gpu):
    scale = 2

    def scaled(x):
        return x * scale

    @rukh.kernel
    def apply(out):
        out[0] = scaled(out[0])

    out = gpu.to_device([1])
    apply.launch(1, 1, (out,))
    scale = 5
    apply.launch(1, 1, (out,))
    assert out.numpy()[0] == 10


def test_changing_an_object_in_place_recompiles(gpu, monkeypatch):
    class Options:
        scale = 1

    options, config, weights = Options(), {"steps": [1]}, np.ones(2, np.int32)

    @rukh.kernel
    def apply(out, given):
        out[0] = given.scale * sum(config["steps"]) * weights[lang.thread_id()]

    def result():
        apply.launch(1, 1, (out, options))
        return out.numpy()[0]

    out = gpu.to_device([0])
    assert result() == 1
    options.scale = 2
    assert result() == 2
    config["steps"].append(2)
    assert result() == 6
    weights[0] = 5
    assert result() == 30
    monkeypatch.setattr(apply, "_write", None)  # with no change, nothing is compiled
    assert result() == 30


def test_the_disk_cache_hits_until_a_callee_is_edited(gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("RUKH_CACHE_DIR", str(tmp_path / "cache"))
    compilations, compile_ir = [], backend._compile
    monkeypatch.setattr(backend, "_compile", lambda *a: compilations.append(a) or compile_ir(*a))
    path, out = tmp_path / "edited.py", gpu.empty(1, np.int32)
    for number, count in (1, 1), (1, 1), (20, 2):
        path.write_text(
            f"import rukh\n@rukh.device\ndef callee(): return {number}\n"
            "@rukh.kernel\ndef k(out): out[0] = callee()\n"
        )
        runpy.run_path(str(path))["k"].launch(1, 1, (out,))
        assert (out.numpy()[0], len(compilations)) == (number, count)


def test_the_manuals_example(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "kernels.md").read_text()
    (tmp_path / "example.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    assert runpy.run_path(str(tmp_path / "example.py"))["out"].shape == (1000,)
    assert [name for name in lang.__all__ if not re.search(rf"\b{name}\b", page)] == []


def test_a_reloaded_modules_plain_function_is_read_again(gpu, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "reloaded.py").write_text("def step(x): return x + 1\n")
    module, out = importlib.import_module("reloaded"), gpu.to_device([0])

    @rukh.kernel
    def apply(out):
        out[0] = module.step(out[0])

    apply.launch(1, 1, (out,))
    (tmp_path / "reloaded.py").write_text("def step(x): return x + 100\n")
    importlib.reload(module)
    apply.launch(1, 1, (out,))
    assert out.numpy()[0] == 101
