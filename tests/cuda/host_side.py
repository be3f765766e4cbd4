"""The cases of `test_host_side.py`, which run on `pretend_driver.c`: `python -m` this, with a name.

No kernel runs on that card, so they look at what is launched there, and when.
"""

import ctypes
import gc
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from rukh.engine.cuda._native import ffi, lib

import rukh
from rukh.engine.cuda import abi, compilers, task
from rukh.engine.cuda.memory import Memory
from rukh.engine.cuda.space import CudaSpace
from rukh.hsa import Condition
from tests.cuda.test_queues import WIDE, runtime_on_card, start
from tests.hsa.dispatch import PATIENCE, Dispatcher
from tests.support.machine import Machine

SOURCE = """
KERNEL test(u32 *cells, u32 x) { cells[ID] += x; }
KERNEL other(u32 *cells, u32 x) { cells[ID] *= x; }
KERNEL slow(u32 *cells, u32 rounds) {
  u32 x = 1;
  for (u32 n = 0; n < rounds; n++) asm volatile("" : "+v"(x));
  cells[ID] = x;
}
KERNEL count(u32 *cells, u32 rounds) {
  for (u32 n = 0; GROUP < 64 && n < rounds; n++) asm volatile("");
  cells[ID] += 1;
}
KERNEL odd(u32 *cells, u32 mode) {
  asm volatile("s_setreg_b32 hwreg(1, 0, 8), %0" : : "s"(mode));
  cells[ID] += 1;
}
KERNEL reply(u32 *cells, u32 mode) {
  asm volatile("s_setreg_b32 hwreg(1, 0, 8), %0" : : "s"(mode));
  volatile u32 *shared = cells, own[8];
  while (!shared[0]) {}
  own[shared[0]] = 40;
  shared[1] = shared[0] + 1;
  while (!shared[2]) {}
  shared[3] = own[7] + shared[2];
}
KERNEL busy(u32 *cells, u32 mode) {
  asm volatile("s_setreg_b32 hwreg(1, 0, 8), %0" : : "s"(mode));
  volatile u32 *shared = cells;
  while (!shared[0]) shared[1 + 3 * (GROUP * 64 + LOCAL)] = 1;
}
typedef u32 line __attribute__((ext_vector_type(4)));
KERNEL poll(line *lines, u32 mode) {
  asm volatile("s_setreg_b32 hwreg(1, 0, 8), %0" : : "s"(mode));
  line seen;
  do {
    seen = __builtin_nontemporal_load(lines + LOCAL % 4);
    asm volatile("" : "+v"(seen) : : "memory");
  } while (!__builtin_amdgcn_readfirstlane(seen.x));
}"""


class Launch(ctypes.Structure):
    _fields_ = (
        ("context", ctypes.c_void_p),
        ("stream", ctypes.c_void_p),
        ("groups", ctypes.c_uint32 * 3),
        ("has_ended", ctypes.c_uint32),
        ("data", ctypes.c_uint8 * 512),
    )

    @property
    def parameters(self):
        return ffi.from_buffer("rukh_parameters *", self.data)

    @property
    def x(self):
        return int.from_bytes(self.data[abi.ARGUMENTS + 8 :][:4], "little")

    def words_on_card(self, array):
        """By the entry that the kernel was given for it."""
        for at in range(abi.ARGUMENTS, len(self.data) - abi.ENTRY_BYTES, 8):
            entry = ffi.from_buffer("rukh_entry *", bytes(self.data[at:]))
            if entry.is_vram == 1 and 0 <= array.address - entry.start < entry.size:
                return ffi.cast("uint32_t *", entry.pointer + array.address - entry.start)
        raise LookupError

    @property
    def is_stopped(self):
        return bool(ffi.cast("rukh_control *", self.parameters.control).stop)


def launches():
    driver = ctypes.CDLL("libcuda.so.1")
    return list(
        (Launch * ctypes.c_int.in_dll(driver, "launch_count").value).in_dll(driver, "launches")
    )


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@contextmanager
def kernels_held():
    """Those that are launched meanwhile go on running. Gives a function that waits for so many."""
    holds, before = ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "holds"), len(launches())

    def launched(count):
        eventually(lambda: len(launches()) >= before + count)
        return launches()[before:]

    holds.value = 1
    try:
        yield launched
    finally:
        holds.value = 0
        for launch in launches():
            launch.has_ended = 1


@contextmanager
def opened():
    """A GPU, a function that launches a kernel on an array, and that array."""
    with rukh.open("gfx1100", engine="cuda") as gpu:
        module, cells = (
            gpu.load(Machine(gpu, "gfx1100", 32).build(SOURCE)),
            gpu.zeros(1 << 16, np.uint32),
        )

        def launch(name, x, groups=2):
            module[name].launch(groups, 64, (cells, np.uint32(x)))

        yield gpu, launch, cells


def counted_tasks():
    tasks, run = [], task.Task.run
    task.Task.run = lambda self: (tasks.append(self), run(self))
    return tasks


def repeats_need_neither_python_nor_a_wait():
    with opened() as (gpu, launch, _):
        launch("test", 0)
        gpu.synchronize()
        tasks = counted_tasks()
        with kernels_held() as launched:
            for x in range(100):
                launch("test", x, groups=x + 1)
            assert len({each.stream for each in launched(lib.RUKH_STREAM_DEPTH)}) == 1
        gpu.synchronize()
        assert [(each.x, each.groups[0]) for each in launches()[1:]] == [
            (x, x + 1) for x in range(100)
        ]
        assert not tasks


def a_launch_after_a_new_mapping_finds_it():
    with opened() as (gpu, _, _):
        module = gpu.load(Machine(gpu, "gfx1100", 32).build(SOURCE))
        for n in range(1, 4):
            cells = gpu.to_device(np.full(1 << 20, n, np.uint32))
            module["test"].launch(1, 64, (cells, np.uint32(0)))
            gpu.synchronize()
            assert launches()[-1].words_on_card(cells)[0] == n


def a_new_kernel_does_not_wait_for_a_running_one():
    with opened() as (first, launch, _), opened() as (second, launch_too, _):
        with kernels_held() as launched:
            launch("test", 1)
            launched(1)
            launch_too("other", 2)
            running, new = launched(2)
            assert running.context != new.context
            new.has_ended = 1
            second.synchronize()
        first.synchronize()
        launch_too("other", 3)
        second.synchronize()
        assert launches()[-1].context == running.context


def a_fault_belongs_to_its_own_launch():
    """It comes from the second of three that are on the card at once."""
    with opened() as (gpu, launch, _):
        for name in "test", "other":
            launch(name, 0)
        gpu.synchronize()
        with kernels_held() as launched:
            for name in "test", "other", "test":
                launch(name, 0)
            first, second, _ = launched(3)
            mailbox = ffi.cast("rukh_mailbox *", second.parameters.mailbox)
            mailbox.kind, mailbox.number = abi.Request.TRAP, second.parameters.number
            mailbox.state = lib.RUKH_ASKED
            time.sleep(0.05)
            assert mailbox.state == lib.RUKH_ASKED
            first.has_ended = 1
            eventually(lambda: mailbox.state == lib.RUKH_REFUSED)
        with pytest.raises(rukh.KernelError, match="kernel other"):
            gpu.synchronize()


def closing_stops_what_is_on_the_card():
    with opened() as (gpu, launch, _), kernels_held() as launched:
        for x in range(3):
            launch("test", x)
        running, closer = launched(3), threading.Thread(target=gpu.close)
        closer.start()
        eventually(lambda: running[0].is_stopped)
        assert closer.is_alive()
    closer.join()
    assert not running[0].is_stopped


def a_kernel_for_the_cpu_follows_those_on_the_card():
    with opened() as (_, launch, cells):
        with kernels_held() as launched:
            launch("test", 1)
            launch("odd", 0xF0)
            launched(1)[0].words_on_card(cells)[0] = 7
        launch("test", 1)
        assert cells.numpy()[:2].tolist() == [8, 1] and len(launches()) == 2


@contextmanager
def beside_the_card(name, groups=1):
    """Starts a kernel that only the CPU can run while one is on the card. Gives their array as the
    card has it, and a function that sets a word once VRAM has moved, and gives the first four."""
    task._STUCK_SECONDS = 0.1
    with runtime_on_card() as (runtime, allocate, read), kernels_held() as launched:
        code_object, cells = WIDE.build(SOURCE), allocate()
        first, second = Dispatcher(runtime, code_object), Dispatcher(runtime, code_object)
        start(first, "test", cells, 0)
        (running,), (memory,) = launched(1), instances_of(Memory)
        on_card = running.words_on_card(SimpleNamespace(address=cells))
        done = start(second, name, cells, 0xF0, groups=groups)

        def finish(index, value):
            running.has_ended, word = 1, np.array([value], np.uint32)
            eventually(lambda: not memory.is_on_card)
            runtime.copies.copy(cells + 4 * index, word.ctypes.data, word.nbytes)
            assert done.wait(Condition.EQ, 0, PATIENCE)
            return read(cells, 4)

        yield on_card, finish


def a_kernel_for_the_cpu_goes_on_beside_one_that_waits_for_it():
    """Its scratch outlasts the move of VRAM to the host."""
    with beside_the_card("reply") as (on_card, finish):
        on_card[0] = 7
        eventually(lambda: on_card[1] == 8)
        assert not gc.isenabled()
        assert finish(2, 2) == [7, 8, 2, 42] and gc.isenabled()


def vram_moves_however_busy_a_kernel_beside_the_card_is():
    with beside_the_card("busy", groups=64) as (on_card, finish):
        eventually(lambda: on_card[1])
        assert finish(0, 1) == [1, 1, 0, 0]


def a_flag_on_the_card_is_loaded_before_the_data_that_it_follows():
    """RCCL's flag is in the last lane's bytes."""
    reads, read = [], CudaSpace.read_some
    CudaSpace.read_some = lambda *given: (reads.append(given[1:3]), read(*given))[1]

    def has_gone_backwards():
        places = bytes(address % 64 for address, size in reads.copy() if size == 16)
        return bytes([48, 32, 16, 0]) in places

    with beside_the_card("poll") as (_, finish):
        eventually(has_gone_backwards)
        assert finish(0, 1) == [1, 0, 0, 0]


def instances_of(kind):
    return [each for each in gc.get_objects() if type(each) is kind]


@contextmanager
def compiling_held():
    submit, orders = compilers.COMPILERS.submit, []
    compilers.COMPILERS.submit = orders.append
    yield
    del compilers.COMPILERS.submit
    for order in orders:
        submit(order)


def background_launches_run_on_the_cpu_until_compiled():
    with opened() as (gpu, launch, cells):
        with compiling_held():
            launch("test", 3)
            launch("other", 5)
            assert (cells.numpy()[:128] == 15).all() and not launches()

        def is_on_card():
            launch("test", 0)
            gpu.synchronize()
            return launches()

        eventually(is_on_card)
        assert (cells.numpy()[:128] == 15).all()


def background_launch_hands_its_last_workgroups_to_the_card():
    with opened() as (_, launch, cells):
        with compiling_held():
            launch("slow", 50_000_000, groups=1024)
            time.sleep(0.3)
        done = np.flatnonzero(cells.numpy()[::64])
        (rest,) = launches()
        assert done.tolist() == list(range(rest.parameters.first_group[0])) != []
        assert len(done) + rest.groups[0] == 1024


def background_launch_goes_on_there_if_another_keeps_vram_on_the_host():
    """The other starts just as the first is cut short, and may be waiting for its last group."""
    with opened() as (_, launch, cells), ExitStack() as other:
        cut = task.Task._cut_when_ready

        def cut_and_hold(self, launch):
            taken = cut(self, launch)
            if taken < launch.group_count:
                other.enter_context(self._memory.held())
                cuts.append(taken)
            return taken

        task.Task._cut_when_ready, cuts = cut_and_hold, []
        with compiling_held():
            launch("count", 50_000_000, groups=1024)
            time.sleep(0.3)
        assert (cells.numpy() == 1).all() and len(cuts) == 1 and not launches()


def a_compiler_that_has_died_is_replaced():
    started, start = [], compilers._Compiler
    compilers._Compiler = lambda: (started.append(start()), started[-1])[1]
    with opened() as (gpu, launch, _):
        for name in "test", "other":
            launch(name, 1)
            gpu.synchronize()
            started[-1].process.kill()
            started[-1].process.wait()
    assert len(launches()) == len(started) == 2


def a_long_compilation_shows_progress():
    said = []
    compilers.say, compilers._FIRST_REPORT_SECONDS = said.append, 0.01
    with opened() as (gpu, launch, _):
        launch("test", 1, groups=1)
        gpu.synchronize()
    assert said[0] == "kernel test has been compiling for 0.01 s: step 1 of 3, translating"
    assert said[-1].startswith("kernel test took")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
