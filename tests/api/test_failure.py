import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rukh
from tests.api.kernels import code
from tests.support.toolchain import disassemble


def failure(gpu, kernel, *launch):
    gpu.load(code(gpu.target))[kernel].launch(*launch)
    with pytest.raises(rukh.KernelError) as caught:
        gpu.synchronize()
    return caught.value


def test_overrun(open_gpu, target):
    gpu = open_gpu(target, threads=1)
    out = gpu.zeros(1024, np.uint32)
    error = failure(gpu, "fill", 5, 256, [out, 1])
    assert (error.kernel, error.workgroup, error.wave, error.lane) == ("fill", (4, 0, 0), 0, 0)
    assert error.address == out.address + 4096
    instruction = disassemble(code(target))[error.pc]
    assert instruction.startswith("global_store")
    assert str(error) == (
        f"memory fault: 4-byte write at {error.address:#x}, "
        "0 bytes past the end of a 4096-byte allocation\n"
        f"  kernel fill, pc {error.pc:#x}: {instruction}\n"
        "  workgroup (4, 0, 0), wave 0, lane 0"
    )
    assert vars(pickle.loads(pickle.dumps(error))) == vars(error)


def test_null_pointer(gpu):
    error = failure(gpu, "fill", 1, 1, [None, 1])
    assert error.address == 0
    assert "at 0x0, which is not near any allocation" in str(error)


def test_underrun(gpu):
    out = gpu.zeros(10, np.uint32)
    error = failure(gpu, "fill", 1, 1, [np.uint64(out.address - 8), 1])
    assert "8 bytes before the start of a 40-byte allocation" in str(error)


def test_trap(gpu):
    error = failure(gpu, "trap", 1, 128)
    assert (error.kernel, error.wave, error.lane, error.address) == ("trap", 1, 6, None)
    assert disassemble(code())[error.pc] == "s_trap 2"
    assert str(error).startswith("trap 2")


def test_illegal_instruction(gpu):
    error = failure(gpu, "illegal", 1, 64)
    assert str(error).startswith("illegal instruction") and error.kernel == "illegal"


def test_the_gpu_stays_failed_and_another_works(gpu, open_gpu):
    module, total = gpu.load(code()), gpu.zeros(1, np.uint32)
    # More launches than the ring holds, so that one of them has to wait.
    with pytest.raises(rukh.KernelError, match="kernel fill"):
        module["fill"].launch(1, 1, [None, 1])
        for _ in range(1000):
            module["count"].launch(1, 1, [total])
    for use in (gpu.synchronize, total.numpy, lambda: module["count"].launch(1, 1, [total])):
        with pytest.raises(rukh.KernelError, match="kernel fill"):
            use()

    other = open_gpu("gfx90a")
    total = other.zeros(1, np.uint32)
    other.load(code())["count"].launch(1, 1, [total])
    assert total.numpy() == 1


def test_close_ends_an_endless_kernel_and_the_wait_for_it(gpu):
    gpu.load(code())["spin"].launch(8, 64, [gpu.zeros(1)])
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(gpu.synchronize)
        with pytest.raises(TimeoutError):
            waiting.result(timeout=0.2)
        gpu.close()
        with pytest.raises(rukh.RukhError, match="closed"):
            waiting.result(timeout=60)


def test_ctrl_c_stops_an_endless_kernel_and_leaves_the_gpu_usable(tmp_path):
    (tmp_path / "code").write_bytes(code())
    script = """
import rukh, signal, sys, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
gpu = rukh.open("gfx90a")
module, total = gpu.load(sys.argv[1]), gpu.zeros(1, "u4")
module["spin"].launch(8, 64, [total])
module["count"].launch(1, 1, [total])
try:
    threading.Timer(0.5, print, ["waiting"], {"flush": True}).start()
    gpu.synchronize()
except KeyboardInterrupt:
    module["count"].launch(1, 1, [total])
    print(total.numpy())
"""
    command = [sys.executable, "-c", script, tmp_path / "code"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "waiting\n"
            child.send_signal(signal.SIGINT)
            assert child.wait(timeout=60) == 0
            assert child.stdout.read() == "[1]\n"
        finally:
            child.kill()


def test_ctrl_c_in_the_middle_of_a_driver_call_is_held_back(gpu):
    client, events = gpu._device._runtime.client, []
    really_map = client.map

    def interrupted_map(*arguments):
        signal.raise_signal(signal.SIGINT)
        really_map(*arguments)
        events.append("mapped")

    client.map = interrupted_map
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            gpu.zeros(1)
    finally:
        signal.signal(signal.SIGINT, previous)
    client.map = really_map
    assert events == ["mapped"]
    assert gpu.to_device([3]).numpy() == 3
