"""Programs for test_long_runs.py. Each prints what the process holds, early and at its end."""

import ctypes
import gc
import itertools
import json
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from pathlib import Path

import numpy as np

import rukh
from rukh import lang

PATIENCE = 40  # seconds, after which a child is taken to hang


@rukh.kernel
def scale(x, factor: lang.Const[int]):
    x[lang.thread_id()] = x[lang.thread_id()] * factor + 1


def launch_a_new_kernel(gpu, factor):
    x = gpu.to_device(np.arange(4))
    scale.launch(1, 4, (x, factor))
    assert x.numpy().tolist() == [n * factor + 1 for n in range(4)]


def held():
    gc.collect()
    # A new thread may get an arena of glibc's, which keeps 8 MB of free pages.
    ctypes.CDLL(None).malloc_trim(0)
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {"kB": pages * os.sysconf("SC_PAGESIZE") >> 10, "files": len(os.listdir("/dev/fd"))}


def shrink_caches():
    """Bounded caches would look like a leak until they were full."""
    from rukh.analysis import decode_cache

    assert lang.compiler._REMEMBERED and decode_cache._MOST_KNOWN
    lang.compiler._REMEMBERED, decode_cache._MOST_KNOWN = 32, 64


def start_child(work, *args):
    if (child := os.fork()) == 0:
        signal.alarm(PATIENCE)
        try:
            work(*args)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return child


def finish(child):
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


def open_and_launch(factor):
    with rukh.open("gfx90a") as gpu:
        launch_a_new_kernel(gpu, factor)


def forks(warm_up, count):
    """Another thread compiles and launches up to each fork. The first comes while it imports."""
    factors, gpu = itertools.count(1), rukh.open("gfx90a")

    def compile_until(forked):
        while not forked.is_set():
            launch_a_new_kernel(gpu, next(factors))

    for done in range(warm_up + count):
        if done == warm_up:
            before = held()
        forked = threading.Event()
        thread = threading.Thread(target=compile_until, args=(forked,), daemon=True)
        thread.start()
        while "rukh.engine.cpu.kernel" not in sys.modules:
            time.sleep(0.001)
        time.sleep(0.003 * (done % 10))
        child = start_child(open_and_launch, -done)
        forked.set()
        finish(child)
        thread.join()
        shrink_caches()  # not sooner, since it imports the engine
    return before, held()


def fork_while_compiling():
    """Another thread's launch is inside a call to LLVM, which here takes a while."""
    from llvmlite.binding import ffi

    def delay():
        if not compiling.is_set():
            compiling.set()
            time.sleep(0.3)

    compiling = threading.Event()
    with rukh.open("gfx90a") as gpu:
        launch_a_new_kernel(gpu, 1)  # so that no import is under way at the fork
        ffi.register_lock_callback(delay, lambda: None)
        thread = threading.Thread(target=launch_a_new_kernel, args=(gpu, 2))
        thread.start()
        assert compiling.wait(PATIENCE)
        finish(start_child(open_and_launch, 3))
        thread.join()


def fork_with_locks_held():
    """Another thread holds each lock that is shared by all GPUs, for a while or for good."""
    from llvmlite.binding import ffi

    from rukh.codeobj.code_object import CodeObject
    from rukh.ir import ops as ir
    from rukh.opencl import compiler, shared
    from rukh.opencl.compiler import workers

    def hold(locks, seconds):
        for lock in locks:
            lock.__enter__()
        ready.wait()
        time.sleep(seconds)
        for lock in locks:
            lock.__exit__(None, None, None)

    def work():
        open_and_launch(3)
        shared.Shared().hold()
        assert compiler.build(b"kernel void k(global int *x) { *x = 1; }", "gfx90a").code

    ready = threading.Barrier(3)
    others = [member.lock for member in vars(CodeObject).values() if hasattr(member, "lock")]
    others += [ir._adding, shared._counts, *[workers._turns] * workers.MAX_WORKERS]
    for args in ([ffi.lib._lock], 0.3), (others, 2 * PATIENCE):
        threading.Thread(target=hold, args=args, daemon=True).start()
    ready.wait()
    finish(start_child(work))


def fork_while_numpy_imports():
    """NumPy loads `numpy.ma` on first use, which here takes a while."""

    def delay(event, arguments):
        if event == "import" and arguments[0] == "numpy.ma.core":
            importing.set()
            time.sleep(0.3)

    importing = threading.Event()
    sys.addaudithook(delay)
    threading.Thread(target=lambda: np.ma).start()
    assert importing.wait(PATIENCE)
    finish(start_child(open_and_launch, 3))


def compilations(warm_up, count):
    for factor in range(warm_up + count):
        if factor == warm_up:
            before = held()
        scale.compile("gfx90a", x=lang.Pointer[lang.i32], factor=factor)
    return before, held()


def launches(warm_up, count):
    shrink_caches()
    with rukh.open("gfx90a") as gpu:
        for factor in range(warm_up + count):
            if factor == warm_up:
                before = held()
            launch_a_new_kernel(gpu, factor)
        return before, held()


def opencl_builds(warm_up, count):
    """What a worker process does."""
    from rukh.opencl import compiler
    from rukh.opencl.compiler import backend

    program = compiler.compile(b"kernel void k(global float *x) { *x = fabs(*x); }", "gfx90a")
    for done in range(warm_up + count):
        if done == warm_up:
            before = held()
        backend.generate(program.units, "gfx90a", program.generation)
    return before, held()


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*multi-threaded.*fork")
    print(json.dumps(globals()[sys.argv[1]](*map(int, sys.argv[2:]))))
