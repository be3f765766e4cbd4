"""The built-in functions by which work-items find and meet each other."""

import numpy as np
import pytest

from rukh.targets import TARGETS
from tests.opencl.compiler.support import GENERATIONS, TYPES, assert_same, run

CL3 = "-cl-std=CL3.0"


def on(*quick, since=0):
    slow = [name for name in GENERATIONS[since:] if name not in quick]
    marked = [pytest.param(name, marks=pytest.mark.conformance) for name in slow]
    return pytest.mark.parametrize("target", [*quick, *marked])


@on("gfx90a")
@pytest.mark.parametrize("options", ["", "-cl-opt-disable"])
def test_work_item_functions(open_gpu, target, options):
    source = """kernel void k(global long *out) {
        out += 25 * get_global_linear_id();
        for (uint d = 0; d < 4; d++) {
            *out++ = get_global_id(d), *out++ = get_local_id(d), *out++ = get_group_id(d);
            *out++ = get_global_size(d), *out++ = get_local_size(d), *out++ = get_num_groups(d);
        }
        *out = get_work_dim();
    }"""
    groups, size = (2, 3, 2), (4, 2, 3)
    shape = {"groups": groups, "group_size": size, "options": f"{CL3} {options}"}
    (out,) = run(open_gpu(target), source, np.zeros((6, 6, 8, 25), np.int64), **shape)
    for z, y, x in np.ndindex(6, 6, 8):
        axes = zip((x, y, z, 0), (*groups, 1), (*size, 1), strict=True)
        rows = [(i, i % n, i // n, count * n, n, count) for i, count, n in axes]
        assert out[z, y, x].tolist() == [*np.ravel(rows), 3]


@on("gfx1100")
@pytest.mark.parametrize("kind", ["int", pytest.param("ulong", marks=pytest.mark.conformance)])
def test_classic_atomics(open_gpu, target, kind):
    source = f"""typedef {kind} T;
    #define UPDATE(p) atom_add(p, x), atom_sub(p + 1, x), atom_inc(p + 2), atom_dec(p + 3), \\
        atom_min(p + 4, x), atom_max(p + 5, x), atom_and(p + 6, x | 9), atom_or(p + 7, x & 9), \\
        atom_xor(p + 8, x), atom_add(p + 9, atom_xchg(p + 10, x)), atom_cmpxchg(p + 11, (T)50, (T)5)
    kernel void k(global T *in, global T *out) {{
        local T shared[12];
        size_t i = get_local_id(0);
        T x = in[i];
        if (i < 12) shared[i] = 50;
        barrier(CLK_LOCAL_MEM_FENCE);
        UPDATE(out), UPDATE(shared);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (i < 12) out[12 + i] = shared[i];
    }}"""
    x = np.random.default_rng(0).integers(-99, 99, 100).astype(TYPES[kind])
    _, out = run(open_gpu(target), source, x, np.full((2, 12), 50, x.dtype), group_size=100)
    total = int(x.view(f"i{x.itemsize}").sum())
    sums = np.array([50 + total, 50 - total, 150, -50, 100 + total]).astype(x.dtype)
    xor = int(np.bitwise_xor.reduce(x))
    for row in out:
        assert [*row[:4], *row[9:11].sum(keepdims=True, dtype=x.dtype)] == list(sums)
        assert row[4:9].tolist() == [min(50, x.min()), max(50, x.max()), 0, 59, 50 ^ xor]
        assert row[11] == 5


@on("gfx90a")
def test_atomics_with_orders(open_gpu, target):
    source = """kernel void k(global atomic_int *n, global atomic_float *sum, global int *plain) {
        atomic_fetch_add_explicit(n, 2, memory_order_relaxed, memory_scope_device);
        atomic_fetch_max(n + 1, (int)get_global_id(0));
        float old = atomic_load_explicit(sum, memory_order_acquire);
        while (!atomic_compare_exchange_weak(sum, &old, old + 0.5f)) {}
        if (get_local_id(0) == 0) {
            global atomic_flag *lock = (global atomic_flag *)(n + 2);
            while (atomic_flag_test_and_set_explicit(lock, memory_order_acquire)) {}
            ++*plain;
            atomic_flag_clear_explicit(lock, memory_order_release, memory_scope_all_devices);
        }
    }"""
    arrays = np.zeros(3, np.int32), np.zeros(1, np.float32), np.zeros(1, np.int32)
    n, total, plain = run(open_gpu(target), source, *arrays, groups=5, group_size=8, options=CL3)
    assert (n.tolist(), total[0], plain[0]) == ([80, 39, 0], 20, 5)


@on("gfx1100")
def test_copies_by_the_workgroup(open_gpu, target):
    source = """kernel void k(global short3 *in, global short3 *out) {
        local short3 shared[50];
        event_t event = async_work_group_strided_copy(shared, in, 20, 3, 0);
        event = async_work_group_copy(shared + 20, in, 30, event);
        wait_group_events(1, &event);
        event = async_work_group_strided_copy(out, shared, 50, 2, 0);
        wait_group_events(1, &event);
    }"""
    data = np.arange(400, dtype=np.int16).reshape(100, 4)
    _, out = run(open_gpu(target), source, data, np.zeros_like(data), group_size=(4, 3))
    assert (out[::2, :3] == np.vstack([data[:60:3], data[:30]])[:, :3]).all()
    assert not out[1::2].any()


@on("gfx90a", "gfx1100")
@pytest.mark.parametrize("scope", ["sub_group", "work_group"])
@pytest.mark.parametrize("kind", ["int", pytest.param("double", marks=pytest.mark.conformance)])
def test_collective_functions(open_gpu, target, scope, kind):
    calls = "reduce_add(x)", "scan_inclusive_max(x)", "scan_exclusive_min(x)", "broadcast(x, 3)"
    calls += "all(x > -90) != 0", "any(x > 90) != 0"
    texts = [f"{scope}_{call}" for call in calls]
    texts += ["get_sub_group_size()", "get_sub_group_id()", "get_sub_group_local_id()"]
    stores = "".join(f"out[{100 * j} + i] = {text};" for j, text in enumerate(texts))
    source = f"""kernel void k(global {kind} *in, global {kind} *out) {{
        size_t i = get_local_id(0); {kind} x = in[i]; {stores}
    }}"""
    data = np.random.default_rng(1).integers(-93, 93, 100).astype(TYPES[kind])
    out = np.zeros((len(texts), 100), data.dtype)
    options = CL3 * (scope == "work_group")
    _, out = run(open_gpu(target), source, data, out, group_size=100, options=options)
    wave, ids = TARGETS[target].wave_size, np.arange(100)
    greatest, size = (
        np.inf if kind == "double" else 2**31 - 1,
        wave if scope == "sub_group" else 100,
    )
    for start in range(0, 100, size):
        x, found = data[start : start + size], out[:, start : start + size]
        least = [greatest, *np.minimum.accumulate(x)[:-1]]
        expected = x.sum(), np.maximum.accumulate(x), least, x[3], (x > -90).all(), (x > 90).any()
        for call, row, wanted in zip(calls, found, expected, strict=False):
            assert_same(row, np.broadcast_to(wanted, row.shape), call)
    assert (out[-3:] == [np.minimum(100 - ids // wave * wave, wave), *divmod(ids, wave)]).all()


@on("gfx90a", since=3)
def test_generic_pointers_and_global_variables(open_gpu, target):
    source = """global int counts[5000], seven = 7;
    global int *global pointer = &counts[4999];
    __attribute__((noinline)) int where(int *p) {
        return (to_global(p) != 0) + 2 * (to_local(p) != 0) + 4 * (to_private(p) != 0) + *p;
    }
    kernel void k(global int *out) {
        local int shared;
        int own = 100;
        shared = 200, *pointer += seven++;
        vstore4((int4)(where(pointer), where(&shared), where(&own), counts[4999] + seven), 0, out);
    }"""
    (out,) = run(open_gpu(target), source, np.zeros(4, np.int32), options=CL3)
    assert out.tolist() == [8, 202, 104, 15]
