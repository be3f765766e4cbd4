"""Code that is made for some waves only gives their results, and leaves the others alone."""

import numpy as np
import pytest

import rukh
from rukh.engine.cpu.handlers import Handlers
from rukh.engine.cpu.lower import tables
from rukh.ir.block import Active
from tests.engine import forcing
from tests.support.random_kernels import Program, build, run_on_gpu, run_on_host
from tests.support.toolchain import assemble_kernel, compile_opencl


def takes_one_as_uniform(block):
    return any(not any(fact.steps) for fact in block.facts.values())


def seeds(quick, count):
    slow = (pytest.param(n, marks=pytest.mark.conformance) for n in range(count) if n != quick)
    return pytest.mark.parametrize("seed", [quick, *slow])


@seeds(1, 40)
@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
@pytest.mark.parametrize(("force", "tier"), [(forcing.specialised, "1"), (forcing.one_by_one, "2")])
def test_a_random_program_by_force(open_gpu, monkeypatch, target, force, tier, seed):
    force(monkeypatch)
    program = Program(seed)
    results = run_on_gpu(program, open_gpu(target, tier), build(program, target))
    np.testing.assert_array_equal(results, run_on_host(program))


@seeds(2, 20)
@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_a_random_program_while_it_gets_hot(open_gpu, monkeypatch, compiled, target, seed):
    forcing.eager(monkeypatch)
    program, gpu = Program(seed), open_gpu(target, "auto", threads=3)
    module, expected = gpu.load(build(program, target)), run_on_host(program)
    monkeypatch.setattr(gpu, "load", lambda _: module)
    for launches in range(5000):  # a short program takes many to fill a value profile
        np.testing.assert_array_equal(run_on_gpu(program, gpu, None), expected)
        if compiled.blocks and launches >= 30:
            break
    assert compiled.blocks


def test_lanes_go_one_by_one_while_they_are_few(open_gpu, target, compiled):
    source = """kernel void test(global uint *x, uint every, uint rounds) {
      uint i = __builtin_amdgcn_workitem_id_x(), state = x[i];
      if (i % every) return;
      #pragma nounroll
      for (uint k = 0; k < rounds; k++) state = (state ^ state >> 7) * 77 + k;
      x[i] = state;
    }"""
    gpu = open_gpu(target, "auto", threads=1)
    kernel = gpu.load(compile_opencl(source, target))["test"]

    def launch(every, rounds=150_000):
        expected, x = np.arange(64, dtype=np.uint32), gpu.to_device(np.arange(64, dtype=np.uint32))
        kernel.launch(1, 64, (x, np.uint32(every), np.uint32(rounds)))
        state = expected[::every]
        for k in range(rounds):
            state[:] = (state ^ state >> 7) * 77 + k
        np.testing.assert_array_equal(x.numpy(), expected)
        (loop,) = (block for block in compiled.latest if block.head.active is Active.SOME)
        return [True] * bool(loop.few) + [False] * loop.has_chunks

    assert launch(every=19) == [True]
    assert launch(every=2, rounds=10) == [True]
    assert launch(every=2)[-1] is False


def test_a_register_is_taken_as_uniform_only_while_it_is(open_gpu, target, compiled):
    source = """kernel void test(global uint *x, global const uint *divisors) {
      uint i = __builtin_amdgcn_workitem_id_x(), divisor = divisors[i];
      __asm volatile("" : "+v"(divisor));
      if (x[i] % 8) x[i] /= divisor;
    }"""
    gpu = open_gpu(target, "2", threads=1)
    kernel = gpu.load(compile_opencl(source, target))["test"]
    values = np.arange(64, dtype=np.uint32) + 1_000_000
    alike_where_active = np.where(values % 8, 7, 0)
    for divisors in alike_where_active, alike_where_active + (np.arange(64) == 29):
        x = gpu.to_device(values)
        kernel.launch(1, 64, (x, gpu.to_device(divisors.astype(np.uint32))))
        np.testing.assert_array_equal(x.numpy(), values // np.maximum(divisors, 1))
        assert any(map(takes_one_as_uniform, compiled.blocks))


def test_one_load_for_a_whole_wave_faults_only_if_a_lane_is_active(open_gpu, compiled):
    body = """
      s_load_dwordx4 s[4:7], s[0:1], 0
      s_waitcnt lgkmcnt(0)
      s_mov_b64 exec, s[6:7]
      v_mov_b32 v1, 0x2000000
      global_load_dword v2, v1, s[4:5]"""
    gpu = open_gpu("gfx90a", "2")
    kernel = gpu.load(assemble_kernel(body, "gfx90a", buffers=1, values=2))["test"]
    memory = gpu.zeros(4, np.uint32)
    kernel.launch(1, 64, (memory, np.uint32(0), np.uint32(0)))
    gpu.synchronize()
    assert Active.NONE in {block.head.active for block in compiled.blocks}
    kernel.launch(1, 64, (memory, np.uint32(0), np.uint32(0x50)))
    with pytest.raises(rukh.KernelError) as caught:
        gpu.synchronize()
    assert (caught.value.lane, caught.value.address) == (36, memory.address + 0x2000000)


@pytest.mark.parametrize("index", ["i", "255 - i", "3 * i"])
@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_inactive_lanes_neither_store_nor_fault(open_gpu, compiled, target, index):
    """In the second launch the buffers seem to start far from where they do."""
    source = f"""kernel void test(global uint *out, global const uint *in, uint start) {{
      uint i = __builtin_amdgcn_workitem_id_x(), at = {index};
      if (i % 5 && at >= start) out[at] = in[at] + 1;
    }}"""
    gpu = open_gpu(target, "2", threads=1)
    kernel = gpu.load(compile_opencl(source, target))["test"]
    values = np.arange(1 << 20, dtype=np.uint32)
    table, lanes = gpu.to_device(values), np.arange(256)
    for start in 0, 40:
        out, expected = gpu.zeros(len(values), np.uint32), np.zeros_like(values)
        pointers = (np.uint64(array.address - 4 * start) for array in (out, table))
        kernel.launch(1, 256, (*pointers, np.uint32(start)))
        places = eval(index, {"i": lanes})[lanes % 5 != 0] - start
        expected[places[places >= 0]] = values[places[places >= 0]] + 1
        np.testing.assert_array_equal(out.numpy(), expected)
    assert any(each.located and each.head.active is Active.SOME for each in compiled.blocks)


def test_a_register_that_is_alike_may_serve_only_an_address(open_gpu, compiled):
    """In a column of work-items, x is the same for all; and the segment then overwrites it."""
    source = """kernel void test(global ushort *out, global ushort *in, int n, int m) {
      uint x = __builtin_amdgcn_workitem_id_x();
      uint t = x + __builtin_amdgcn_workitem_id_y() + __builtin_amdgcn_workitem_id_z();
      int i = __builtin_amdgcn_workgroup_id_x() * 128 + t;
      if ((i ^ 59) < n) out[x + m] = *(global ushort *)((global char *)in + (i & 48) * 6) + t;
    }"""
    gpu, values = open_gpu("gfx942", "2"), np.arange(4096, dtype=np.uint16)
    arguments = gpu.zeros(8, np.uint16), gpu.to_device(values), np.int32(2**30), np.int32(5)
    gpu.load(compile_opencl(source, "gfx942"))["test"].launch(8, (1, 1, 64), arguments)
    assert arguments[0].numpy()[5] == 48 * 3 + 63  # the highest lane's
    assert any(map(takes_one_as_uniform, compiled.blocks))


def test_a_big_kernel_gets_handlers_that_are_specialised(open_gpu, monkeypatch, compiled):
    specialised, for_specialisation = [], Handlers.for_specialisation
    monkeypatch.setattr(
        Handlers,
        "for_specialisation",
        lambda *a: specialised.append(a[1]) or for_specialisation(*a),
    )
    source = """kernel void test(global uint *x) {
      uint i = __builtin_amdgcn_workgroup_id_x() * 64 + __builtin_amdgcn_workitem_id_x();
      uint state = x[i];
      if (state % 3 == 0 && i % 128 < 64) return;
      #pragma unroll
      for (uint k = 0; k < 500; k++) state = (state ^ state >> 7) + k;
      x[i] = state;
    }"""
    gpu, values = open_gpu("gfx90a", "auto"), np.arange(128_000, dtype=np.uint32)
    x, expected = gpu.to_device(values), values.copy()
    gpu.load(compile_opencl(source, "gfx90a"))["test"].launch(2000, 64, (x,))
    for k in range(500):
        expected = (expected ^ expected >> 7) + k
    skipped = (values % 3 == 0) & (values % 128 < 64)
    np.testing.assert_array_equal(x.numpy(), np.where(skipped, values, expected))
    assert specialised and not compiled.blocks


@pytest.mark.parametrize("one_by_one", [False, True])
@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_an_array_in_registers_is_indexed_in_place(open_gpu, monkeypatch, target, one_by_one):
    source = """kernel void test(global uint *x, uint rounds) {
      uint i = __builtin_amdgcn_workitem_id_x(), table[16], state = x[i];
      for (uint k = 0; k < 16; k++) table[k] = state * k;
      #pragma nounroll
      for (uint k = i / 8; k < rounds; k++) {
        state = state * 1664525 + table[state >> 28];
        table[state >> 8 & 15] = state >> 3;
      }
      x[i] = state;
    }"""
    if one_by_one:
        forcing.one_by_one(monkeypatch)
    found, load_in = [], tables.load_in
    monkeypatch.setattr(tables, "load_in", lambda *a: found.append(load_in(*a)) or found[-1])
    gpu, lanes = open_gpu(target, "2", threads=1), np.arange(64)
    state = np.random.default_rng(0).integers(0, 2**32, 64, np.uint32)
    x, table = gpu.to_device(state), state[:, None] * np.arange(16, dtype=np.uint32)
    gpu.load(compile_opencl(source, target))["test"].launch(1, 64, (x, np.uint32(50)))
    for k in range(50):
        on = lanes[lanes // 8 + k < 50]
        state[on] = state[on] * 1664525 + table[on, state[on] >> 28]
        table[on, state[on] >> 8 & 15] = state[on] >> 3
    np.testing.assert_array_equal(x.numpy(), state)
    assert any(found)
