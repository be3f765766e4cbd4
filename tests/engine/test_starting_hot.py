"""What need not be compiled again: the common handlers, and what an earlier process compiled."""

import numpy as np
import pytest

from rukh.engine.cpu import prebuilding, prebuilt, tiering
from rukh.engine.cpu.compiler import wait_until_idle
from rukh.isa.operands import Form
from rukh.llvm.host import Host
from rukh.llvm.jit import Jit
from tests.support.toolchain import compile_opencl

TARGET, ITEMS, STEPS = "gfx90a", 256, 300
SOURCE = """kernel void steps(global uint *out, uint count) {
  uint i = __builtin_amdgcn_workitem_id_x(), x = i;
  for (uint n = 0; n < count; n++) x = (x ^ x >> 3) * FACTOR + n;
  out[i] = x;
}"""


def launch(gpu, factor, groups):
    kernel = gpu.load(compile_opencl(SOURCE, TARGET, f"-DFACTOR={factor}"))["steps"]
    out, expected = gpu.zeros(ITEMS, np.uint32), np.arange(ITEMS, dtype=np.uint32)
    for n in range(STEPS):
        expected = (expected ^ expected >> 3) * np.uint32(factor) + np.uint32(n)
    for _ in range(2):
        kernel.launch(groups, ITEMS, (out, np.uint32(STEPS)))
        np.testing.assert_array_equal(out.numpy(), expected)
        wait_until_idle()


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("RUKH_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def calls(monkeypatch):
    """`calls(owner, name)` is a list that grows with each call of that function."""

    def counted(owner, name):
        function, made = getattr(owner, name), []
        monkeypatch.setattr(owner, name, lambda *args: made.append(args) or function(*args))
        return made

    return counted


def test_regions_are_compiled_once_and_serve_only_the_same_code(open_gpu, empty_cache, calls):
    plans, links = calls(tiering, "compile_regions"), calls(tiering, "Linked")

    def counts(factor, groups):
        plans.clear(), links.clear()
        gpu = open_gpu(TARGET)
        launch(gpu, factor, groups)
        gpu.close()
        return len(plans), len(links)

    assert min(counts(1001, groups=400)) > 0
    assert counts(1001, groups=400) == (0, 1)
    assert counts(1003, groups=1) == (0, 0)


def test_a_fault_in_the_compiler_is_met_once(open_gpu, empty_cache, monkeypatch, caplog):
    monkeypatch.setattr(tiering, "compile_regions", lambda *args: 1 / 0)
    for _ in range(2):
        gpu = open_gpu(TARGET)
        launch(gpu, 1001, groups=400)
        gpu.close()
    assert caplog.text.count("could not be compiled") == 1


def test_prebuilt_handlers_are_not_compiled(open_gpu, empty_cache, monkeypatch, tmp_path, calls):
    def forms_compiled():
        keys = [args[2] for args in compiled if len(args) == 3]
        return {key[0] for key in keys if isinstance(key[0], Form)}

    monkeypatch.setattr(prebuilt, "FOLDER", tmp_path)
    compiled = calls(Jit, "compile")
    launch(open_gpu(TARGET), 1001, groups=1)
    forms = forms_compiled()
    assert forms and forms <= set(prebuilding.common_forms())

    level = prebuilding.own_level()
    pack = prebuilding.build(forms, Host.at_level(level))
    for version, left in (pack.version, set()), (b"of other source", forms):
        pack._replace(version=version).write(prebuilt.path_of(level))
        monkeypatch.setenv("RUKH_CACHE_DIR", str(tmp_path / version.hex()))
        compiled.clear()
        launch(open_gpu(TARGET), 1001, groups=1)
        assert forms_compiled() == left
