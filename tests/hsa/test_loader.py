import pytest

from rukh.codeobj.code_object import CodeObject
from rukh.hsa import HsaError
from tests.codeobj.samples import GLOBALS
from tests.hsa.dispatch import Dispatcher
from tests.support.records import allocations
from tests.support.toolchain import assemble, compile_hip


@pytest.mark.parametrize("version", [4, 5, 6])
def test_globals_and_relocations(start, version):
    code = compile_hip(GLOBALS, "gfx90a", f"-mcode-object-version={version}")
    dispatcher = Dispatcher(start("gfx90a"), code)
    symbol = dispatcher.executable.code.symbols["counter"]
    counter = dispatcher.executable.allocation.address + symbol.value
    assert (symbol.size, dispatcher.words(counter, 1)) == (4, [5])
    out = dispatcher.buffer()
    dispatcher.run("bump", out, group_size=1)
    assert dispatcher.words(out, 1) == dispatcher.words(counter, 1) == [6]


def test_unknown_names(start):
    executable = Dispatcher(start("gfx90a"), compile_hip(GLOBALS, "gfx90a")).executable
    for name in "counter", "bump.kd":
        with pytest.raises(HsaError, match=name) as caught:
            executable.kernel(name)
        assert caught.value.status == 0x1013


def test_missing_code_and_its_override(start):
    code = CodeObject(compile_hip(GLOBALS, "gfx1030"))
    runtime = start("gfx1032")
    with pytest.raises(HsaError, match="for gfx1030, but the GPU is gfx1032") as caught:
        runtime.load(runtime.gpus[0], code)
    assert caught.value.status == 0x100D
    runtime = start("gfx1032", HSA_OVERRIDE_GFX_VERSION="10.3.0")
    assert runtime.load(runtime.gpus[0], code).kernel("bump").metadata.name == "bump"


def test_an_overridden_gpu_runs_its_sibling_s_code(start):
    runtime = start("gfx1102", HSA_OVERRIDE_GFX_VERSION="11.0.0")
    dispatcher = Dispatcher(runtime, compile_hip(GLOBALS, "gfx1100"))
    out = dispatcher.buffer()
    dispatcher.run("bump", out, group_size=1)
    assert dispatcher.words(out, 1) == [6]


def test_a_failed_load_leaves_nothing(start):
    runtime = start("gfx90a")
    before = allocations(runtime.memory)
    code = CodeObject(assemble(".data\n.quad missing", "gfx90a", "-Wl,-z,undefs"))
    with pytest.raises(HsaError, match="missing") as caught:
        runtime.load(runtime.gpus[0], code)
    assert caught.value.status == 0x1015
    assert allocations(runtime.memory) == before
