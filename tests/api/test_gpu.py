import gc
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rukh
from rukh.api import gpu as gpu_module
from rukh.settings import Settings
from rukh.vgpu import Machine
from tests.api.kernels import code
from tests.codeobj.samples import bundle, hip_file, library, storing
from tests.support.toolchain import compile_hip, compile_opencl


def python(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def stored_by(gpu, kernel):
    out = gpu.zeros(1, np.int32)
    kernel.launch(1, 1, [out])
    return out.numpy()[0]


@pytest.mark.parametrize("name", ["gfx90a", " MI300X ", "rx7900xtx"])
def test_saxpy(open_gpu, name, tmp_path):
    gpu = open_gpu(name)
    (tmp_path / "kernels.hsaco").write_bytes(code(gpu.target))
    saxpy = gpu.load(tmp_path / "kernels.hsaco")["saxpy"]
    x = np.arange(1000, dtype=np.float32)
    out = gpu.to_device(np.ones_like(x))
    saxpy.launch(groups=(4,), group_size=(256,), args=(out, gpu.to_device(x), 2, 1000), lds=0)
    np.testing.assert_array_equal(out.numpy(), 1 + 2 * x)
    assert gpu.name == name.strip().lower()


def test_import_is_lazy():
    done = python("import rukh, sys; print({'numpy', 'llvmlite', 'click'} & set(sys.modules))")
    assert done.stdout == "set()\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "mi300"}, "unknown GPU 'mi300'.*mi300x"),
        ({"name": 942}, "a string"),
        ({"name": "wx2100"}, "no GPU that the runtime can use.*doorbell type 1"),
        ({"name": "gfx90a", "engine": "abacus"}, "no engine 'abacus'"),
        ({"name": "gfx90a", "check": "most"}, "no check 'most'"),
    ],
)
def test_what_cannot_be_opened(arguments, message):
    threads = threading.active_count()
    with pytest.raises(rukh.RukhError, match=message):
        rukh.open(**arguments)
    assert threading.active_count() <= threads


def test_default_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("RUKH_GPU", "mi210")
    with rukh.open() as gpu:
        assert (gpu.name, gpu.target) == ("mi210", "gfx90a")


@pytest.fixture
def use_driver(monkeypatch):
    """Puts something in the place of the real driver."""
    monkeypatch.delenv("RUKH_GPU", raising=False)
    yield lambda connect: monkeypatch.setattr(gpu_module, "LinuxClient", connect)
    gpu_module._real_runtime.cache_clear()


def test_no_real_gpu(use_driver, tmp_path):
    real = gpu_module.LinuxClient
    use_driver(lambda: real(tmp_path))
    with pytest.raises(rukh.RukhError, match=r"no real AMD GPU.*dev/kfd.*RUKH_GPU"):
        rukh.open()


def test_real_gpus_share_a_runtime_and_need_no_control_interface(use_driver):
    with Machine("gfx90a", Settings.from_environment()) as machine:
        use_driver(machine.connect)
        with gpu_module._real_runtime():
            with rukh.open() as gpu, pytest.raises(rukh.KernelError, match="trapped") as caught:
                gpu.load(code())["trap"].launch(2, 64)
                gpu.synchronize()
            assert caught.value.pc is None
            with rukh.open() as gpu:
                total = gpu.zeros(1, np.uint32)
                gpu.load(code())["count"].launch(1, 1, [total])
                assert total.numpy() == 1


def test_bundles_and_libraries(gpu):
    assert stored_by(gpu, gpu.load(bundle(storing("one", 1), "gfx1100 gfx90a"))["one"]) == 1
    units = hip_file(storing("two", 2), "gfx90a"), hip_file(storing("three", 3), "gfx90a")
    module = gpu.load(bytearray(library(*units)))
    assert {name: stored_by(gpu, kernel) for name, kernel in module.items()} == {
        "two": 2,
        "three": 3,
    }


def test_a_private_name_that_means_two_kernels(gpu):
    def unit(name, value):
        source = f"""
        static __global__ void differs(int *out) {{ *out = {value}; }}
        static __global__ void agrees(int *out) {{ *out = 9; }}
        void *{name}[] = {{(void *)differs, (void *)agrees}};
        """
        return hip_file(source, "gfx90a")

    module = gpu.load(library(unit("first", 1), unit("second", 2)))
    assert stored_by(gpu, module["_ZL6agreesPi"]) == 9
    with pytest.raises(rukh.CodeObjectError, match="these differ"):
        module["_ZL7differsPi"]


def test_constructors_of_globals_run_at_load(gpu):
    source = """
    global volatile int value;
    __attribute__((constructor)) void set() { value = 42; }
    kernel void get(global int *out) { *out = value; }
    """
    assert stored_by(gpu, gpu.load(compile_opencl(source, "gfx90a"))["get"]) == 42


def test_what_cannot_be_loaded(gpu, tmp_path):
    for source, message in (
        (code()[:1000], "the given bytes: truncated"),
        (code("gfx1100"), "holds code for gfx1100, but the GPU is gfx90a"),
        (tmp_path / "absent.hsaco", "absent.hsaco': No such file"),
        (b"\0" * 100, "not a code object"),
    ):
        with pytest.raises(rukh.CodeObjectError, match=message):
            gpu.load(source)
    with pytest.raises(rukh.RukhError, match="a path or bytes, not int"):
        gpu.load(3)


def test_unknown_kernel(gpu):
    module = gpu.load(code())
    with pytest.raises(rukh.RukhError, match=r"^there is no kernel 'saxpi'.*saxpy"):
        module["saxpi"]
    assert module.get("saxpi") is None and "saxpy" in module


def test_unknown_kernel_among_many(gpu):
    module = gpu.load(compile_hip("".join(storing(f"k{n}_run", n) for n in range(12)), "gfx90a"))
    with pytest.raises(KeyError, match=r"the nearest are k11_run$"):
        module["K11"]


def test_launches_run_in_order_past_the_end_of_the_ring(gpu):
    count, total = gpu.load(code())["count"], gpu.zeros(1, np.uint32)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: count.launch(1, 1, [total]), range(1500)))
    assert total.numpy() == 1500


def test_each_queued_launch_keeps_its_own_arguments(gpu):
    fill, out = gpu.load(code())["fill"], gpu.zeros(700, np.uint32)
    for index in range(700):
        fill.launch(1, 1, [out[index:], index])
    np.testing.assert_array_equal(out.numpy(), np.arange(700))


def test_everything_refuses_after_close(gpu):
    count, total = gpu.load(code())["count"], gpu.zeros(1, np.uint32)
    gpu.close()
    gpu.close()
    for use in (
        gpu.synchronize,
        total.numpy,
        lambda: gpu.zeros(0),
        lambda: gpu.load(code()),
        lambda: count.launch(1, 1, [total]),
    ):
        with pytest.raises(rukh.RukhError, match="closed"):
            use()


def test_opening_and_dropping_leaks_nothing():
    def resources():
        gc.collect()
        rukh.open("gfx90a").close()
        return [len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task")]

    def use():
        gpu = rukh.open("gfx90a")
        gpu.load(code())["count"].launch(1, 1, [gpu.zeros(1, np.uint32)])
        gpu.synchronize()

    use()
    before = resources()
    for _ in range(8):
        use()
    # A thread that has been joined may linger in /proc for a moment.
    assert all(now < then + 8 for now, then in zip(resources(), before, strict=True))


def test_exit_without_close_while_a_kernel_runs(tmp_path):
    (tmp_path / "code").write_bytes(code())
    script = """
import rukh, sys
gpu = rukh.open("gfx90a")
flag = gpu.zeros(1)
gpu.load(sys.argv[1])["spin"].launch(4, 64, [flag])
"""
    done = python(script, tmp_path / "code")
    assert (done.returncode, done.stderr) == (0, "")


def test_fork():
    script = """
import os, rukh, sys, warnings
warnings.simplefilter("ignore")
gpu = rukh.open("gfx90a")
array = gpu.to_device([7])
if os.fork() == 0:
    try:
        array.numpy()
    except rukh.RukhError as error:
        print(error, flush=True)
    sys.exit()
print(os.wait()[1], array.numpy())
"""
    done = python(script)
    assert done.stdout.splitlines()[1:] == ["0 [7]"] and "after fork" in done.stdout
    assert done.stderr == ""


@pytest.mark.parametrize("pattern", ["sax*", "sapxy"])
def test_a_pattern_that_matches_no_kernel_is_named(capsys, pattern):
    with rukh.open("gfx90a", check="memory", check_kernels=pattern) as gpu:
        x = gpu.to_device(np.ones(64, np.float32))
        gpu.load(code(gpu.target))["saxpy"].launch(groups=1, group_size=64, args=(x, x, 2, 64))
    gpu.close()
    said = "rukh: check_kernels 'sapxy' matched no kernel\n" if pattern == "sapxy" else ""
    assert capsys.readouterr().err == said
