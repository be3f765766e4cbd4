"""Kernels on an NVIDIA GPU that wait for each other, or that must not run after one has failed."""

import threading
from contextlib import contextmanager

import numpy as np
import pytest

import rukh
from rukh.hsa import Condition, Runtime
from rukh.settings import Settings
from rukh.vgpu import Machine as VirtualMachine
from tests.hsa.dispatch import PATIENCE, Dispatcher
from tests.support.machine import Machine

pytestmark = pytest.mark.cuda

WIDE = Machine(None, "gfx90a", 64)
ATOMICS = """
#define LOAD(p) __scoped_atomic_load_n(p, __ATOMIC_ACQUIRE, __MEMORY_SCOPE_DEVICE)
#define STORE(p, x) __scoped_atomic_store_n(p, x, __ATOMIC_RELEASE, __MEMORY_SCOPE_DEVICE)
#define INDEX (GROUP * 64 + LOCAL)
"""


@contextmanager
def runtime_on_card():
    """With a function that gives zeroed VRAM, and one that reads words of it."""
    settings = Settings.from_environment().running_on("cuda")
    with VirtualMachine("gfx90a", settings) as virtual, Runtime(virtual.connect(), {}) as runtime:

        def read(address, count):
            words = np.zeros(count, np.uint32)
            runtime.copies.copy(words.ctypes.data, address, words.nbytes)
            return words.tolist()

        yield (
            runtime,
            lambda: runtime.memory.allocate(runtime.gpus[0].local_pool, 1 << 20).address,
            read,
        )


def start(dispatcher, name, *pointers, **options):
    done = dispatcher.runtime.signals.create(1)
    dispatcher.queue.submit(dispatcher.packet(name, *pointers, done=done, **options))
    return done


def test_three_queues_take_turns_with_kernels_that_are_loaded_as_they_wait():
    kernels = (
        f"""KERNEL turn{n}(u32 *turn, u32 *begun) {{
          STORE(begun, 1);
          for (u32 mine = {n}; mine < 30; mine += 3) {{
            while (LOAD(turn) != mine) {{}}
            STORE(turn, mine + 1);
          }}
        }}"""
        for n in range(3)
    )
    code_object = WIDE.build(ATOMICS + "\n".join(kernels))
    with runtime_on_card() as (runtime, allocate, read):
        turn, signals = allocate(), []
        for n in range(3):
            dispatcher = Dispatcher(runtime, code_object)
            signals.append(start(dispatcher, f"turn{n}", turn, begun := dispatcher.buffer()))
            while dispatcher.words(begun, 1) != [1]:
                assert dispatcher.errors.empty()
        assert all(done.wait(Condition.EQ, 0, PATIENCE) for done in signals)
        assert read(turn, 1) == [30]


@pytest.mark.parametrize("word", ["u32", "u64"])
def test_a_kernel_that_only_the_cpu_can_run_shares_vram_with_one_that_waits_for_it(word, fallbacks):
    """The card's adds to a counter until the CPU's has ended, and says how often it did."""
    source = f"""
    #define ADD(p, x) __scoped_atomic_fetch_add(p, x, __ATOMIC_ACQ_REL, __MEMORY_SCOPE_DEVICE)
    #define MAX(p, x) __scoped_atomic_fetch_max(p, x, __ATOMIC_ACQ_REL, __MEMORY_SCOPE_DEVICE)
    KERNEL on_card({word} *cells, u32 *begun) {{
      if (LOCAL) return;
      STORE(begun, 1);
      {word} rounds = 0;
      for (; LOAD(cells + 1) != 7; rounds++) ADD(cells, 1);
      cells[2] = ADD(cells, 0) - rounds;
    }}
    KERNEL on_cpu({word} *cells, u32 mode) {{
      asm volatile("s_setreg_b32 hwreg(1, 0, 8), %0" : : "s"(mode));
      ADD(cells, LOCAL);
      MAX(cells + 1, LOCAL);
    }}"""
    with runtime_on_card() as (runtime, allocate, read):
        code_object, cells = WIDE.build(ATOMICS + source), allocate()
        first, second = Dispatcher(runtime, code_object), Dispatcher(runtime, code_object)
        signals = [start(first, "on_card", cells, begun := first.buffer())]
        while first.words(begun, 1) != [1]:
            assert first.errors.empty()
        signals.append(start(second, "on_cpu", cells, 0xF0, group_size=8))
        assert all(done.wait(Condition.EQ, 0, PATIENCE) for done in signals)
        assert read(cells + (8 if word == "u32" else 16), 1) == [sum(range(8))]
    assert "MODE" in fallbacks.pop()


def test_an_atomic_on_vram_that_is_mapped_after_its_kernel_began():
    source = """KERNEL test(u32 **where, u32 *begun) {
      STORE(begun, 1);
      u32 *counter;
      while (!(counter = __atomic_load_n(where, __ATOMIC_ACQUIRE))) {}
      __scoped_atomic_fetch_add(counter, LOCAL, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
    }"""
    with runtime_on_card() as (runtime, allocate, read):
        dispatcher = Dispatcher(runtime, WIDE.build(ATOMICS + source))
        done = start(dispatcher, "test", where := dispatcher.buffer(), begun := dispatcher.buffer())
        while dispatcher.words(begun, 1) != [1]:
            assert dispatcher.errors.empty()
        runtime.client.store64(where, counter := allocate())
        assert done.wait(Condition.EQ, 0, PATIENCE) and read(counter, 1) == [sum(range(64))]


GWS = """
KERNEL prepare() { if (!LOCAL) __builtin_amdgcn_ds_gws_init(GROUPS - 1, 0); }
KERNEL rotate(u32 *cells) {
  u32 x = INDEX;
  for (u32 round = 0; round < 6; round++) {
    u32 *side = cells + round % 2 * GROUPS * 64;
    side[INDEX] = x;
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
    __builtin_amdgcn_ds_gws_barrier(GROUPS - 1, 0);
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
    x = side[(INDEX + 64) % (GROUPS * 64)];
  }
  cells[2 * GROUPS * 64 + INDEX] = x;
}
KERNEL count(u32 *total) {
  if (LOCAL) return;
  if (GROUP == GROUPS - 1) __builtin_amdgcn_ds_gws_sema_v(1);
  __builtin_amdgcn_ds_gws_sema_p(1);
  STORE(total, LOAD(total) + 1);
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
  __builtin_amdgcn_ds_gws_sema_v(1);
}"""


@contextmanager
def cooperating(groups):
    with runtime_on_card() as (runtime, allocate, read):
        dispatcher = Dispatcher(runtime, WIDE.build(ATOMICS + GWS, f"-DGROUPS={groups}"))
        dispatcher.queue = runtime.create_cooperative_queue(dispatcher.agent, None)
        yield dispatcher, allocate(), read


def test_a_grid_meets_at_its_barrier():
    with cooperating(groups := 200) as (dispatcher, cells, read):
        dispatcher.run("prepare")
        dispatcher.run("rotate", cells, groups=groups)
        expected = np.roll(np.arange(64 * groups), -6 * 64).tolist()
        assert read(cells + 8 * len(expected), len(expected)) == expected


def test_a_semaphore_is_a_lock():
    with cooperating(groups := 50) as (dispatcher, total, read):
        dispatcher.run("count", total, groups=groups)
        assert read(total, 1) == [groups]


def test_a_cooperative_grid_that_the_card_cannot_hold_runs_on_the_cpu(fallbacks):
    with cooperating(1) as (dispatcher, _, _):
        dispatcher.run("prepare", groups=1 << 16)
    assert fallbacks.pop().startswith("its launch is cooperative, and the card holds only")


def test_launches_behind_a_fault_have_no_effect():
    source = """KERNEL test(u32 *cell, u32 *go) { while (!LOAD(go)) {} *cell = 1; }
    KERNEL add(u32 *cell) { *cell += 1; }"""
    with runtime_on_card() as (runtime, _, _):
        faulted = threading.Event()
        runtime.fault_handlers.append(lambda _: faulted.set() or True)
        dispatcher = Dispatcher(runtime, WIDE.build(ATOMICS + source))
        cell, go, stop = (dispatcher.buffer() for _ in range(3))
        packets = [dispatcher.packet("test", 0x1000, stop), *[dispatcher.packet("add", cell)] * 20]
        runtime.client.store64(go, 1)
        dispatcher.run("test", cell, go)
        dispatcher.run("add", cell, group_size=64)
        for packet in packets:
            dispatcher.queue.submit(packet)
        assert not faulted.wait(0.1)
        runtime.client.store64(stop, 1)
        assert faulted.wait(PATIENCE) and dispatcher.words(cell, 1) == [2]


def test_a_long_launch_begins_on_the_cpu_and_ends_on_the_card(monkeypatch, tmp_path):
    monkeypatch.setenv("RUKH_CUDA_COMPILE", "background")
    monkeypatch.setenv("RUKH_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("RUKH_THREADS", "2")
    source = """KERNEL test(u32 *cells, u32 rounds) {
      u32 x = 0;
      for (u32 n = 0; n < rounds; n++) asm volatile("v_add_u32 %0, 1, %0" : "+v"(x));
      cells[ID] += x;
    }"""
    with rukh.open("gfx90a", engine="cuda") as gpu:
        cells = gpu.zeros(1 << 22, np.uint32)
        gpu.load(WIDE.build(source))["test"].launch(1 << 14, 256, (cells, np.uint32(100_000)))
        np.testing.assert_array_equal(cells.numpy(), 100_000)
