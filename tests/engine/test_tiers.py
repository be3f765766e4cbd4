"""What compiled code must get right that threaded code cannot get wrong."""

import gc
from pathlib import Path

import numpy as np
import pytest

from rukh.engine.cpu.kernel import CpuKernel
from tests.support.toolchain import assemble_kernel, compile_opencl


def run(gpu, body):
    """Each lane's v1 after the body, which starts with the lane's number in v0."""
    store = """
      s_mov_b64 exec, -1
      s_load_dwordx2 s[0:1], s[0:1], 0
      v_lshlrev_b32 v0, 2, v0
      s_waitcnt lgkmcnt(0)
      global_store_dword v0, v1, s[0:1]"""
    out = gpu.zeros(64, np.uint32)
    kernel = gpu.load(assemble_kernel(body + store, "gfx90a"))["test"]
    kernel.launch(groups=(1,), group_size=(64,), args=(out,))
    return out.numpy().tolist()


LIVENESS = {
    "overwritten only in some lanes": (
        """v_mov_b32 v2, 5
           s_mov_b64 exec, 15
           v_mov_b32 v2, 6
           s_mov_b64 exec, -1
           v_mov_b32 v1, v2""",
        [6] * 4 + [5] * 60,
    ),
    "read only from an inactive lane": (
        """v_add_u32 v2, 100, v0
           s_mov_b64 exec, 1
           v_mov_b32 v2, 0
           v_readlane_b32 s10, v2, 9
           s_mov_b64 exec, -1
           v_mov_b32 v1, s10""",
        [109] * 64,
    ),
    "read only by the next iteration": (
        """v_mov_b32 v1, 0
           v_mov_b32 v2, 1
           s_mov_b32 s10, 3
         again:
           v_add_u32 v1, v1, v2
           v_mov_b32 v2, 10
           s_sub_u32 s10, s10, 1
           s_cmp_lg_u32 s10, 0
           s_cbranch_scc1 again""",
        [21] * 64,
    ),
    "read only through an index": (
        """v_mov_b32 v5, 77
           s_mov_b32 s10, 3
           s_set_gpr_idx_on s10, gpr_idx(SRC0)
           v_mov_b32 v1, v2
           s_set_gpr_idx_off""",
        [77] * 64,
    ),
    "read beyond the look-ahead": (
        "v_mov_b32 v2, v0\n s_branch far\n far:\n" + "s_nop 0\n" * 400 + "v_mov_b32 v1, v2",
        list(range(64)),
    ),
    "read after another register took its old value's place": (
        """v_mov_b32 v2, v0
           s_branch next
         next:
           v_mov_b32 v3, v2
           v_mov_b32 v2, 0
           v_readfirstlane_b32 s10, v3
           v_add3_u32 v1, v3, v2, s10""",
        list(range(64)),
    ),
}


@pytest.mark.parametrize("case", LIVENESS)
def test_a_register_is_stored_when_it_is(open_gpu, tier, case):
    body, expected = LIVENESS[case]
    assert run(open_gpu("gfx90a", tier), body) == expected


LOOP = """kernel void test(global uint *out, global const uint *in, uint rounds, uint step) {
  uint i = __builtin_amdgcn_workitem_id_x(), sum = 0;
  #pragma nounroll
  for (uint k = 0; k < rounds; k++) sum += in[(i * step + k * 64) & 4095];
  out[i] = sum;
}"""


def test_only_hot_code_is_compiled_and_again_when_its_values_change(open_gpu, compiled):
    gpu = open_gpu("gfx90a", "auto", threads=1)
    kernel = gpu.load(compile_opencl(LOOP, "gfx90a"))["test"]
    values = np.random.default_rng(0).integers(0, 1000, 4096, dtype=np.uint32)
    out, table = gpu.zeros(64, np.uint32), gpu.to_device(values)

    def launch(rounds, step):
        arguments = (out, table, np.uint32(rounds), np.uint32(step))
        kernel.launch(groups=(1,), group_size=(64,), args=arguments)
        indices = (np.arange(64) * step + np.arange(64)[:, None] * 64) % 4096
        np.testing.assert_array_equal(out.numpy(), values[indices].sum(0) * (rounds // 64))
        return compiled.rounds

    assert launch(64, step=1) == 0
    for_consecutive = launch(640_000, step=1)
    assert for_consecutive > 0
    assert launch(640_000, step=1) == for_consecutive
    assert launch(640_000, step=37) > for_consecutive


@pytest.mark.parametrize("kind", ["float", "double"])
def test_a_compiled_division_is_one_division(open_gpu, target, compiled, kind):
    source = f"""kernel void test(global {kind} *x) {{
      uint i = __builtin_amdgcn_workitem_id_x(); x[i] = x[i + 64] / -x[i]; }}"""
    gpu = open_gpu(target, "2")
    code = compile_opencl(source, target, "-cl-fp32-correctly-rounded-divide-sqrt")
    x = np.random.default_rng(0).normal(size=128).astype("f4" if kind == "float" else "f8")
    x[[0, 64]], x[[1, 65]] = 0, np.inf
    data = gpu.to_device(x)
    gpu.load(code)["test"].launch(groups=1, group_size=64, args=(data,))
    np.testing.assert_array_equal(data.numpy()[2:64], x[66:] / -x[2:64])
    assert data.numpy()[:2].tobytes() == np.full(2, -np.nan, x.dtype).tobytes()
    text = compiled.text
    assert (text.count(" fdiv "), text.count("@llvm.fma")) == (1, 0)


def test_a_value_that_several_loops_use_reaches_each(open_gpu):
    """Ballots are lowered last, though they belong to the first loops."""
    body = """
        s_load_b64 s[4:5], s[0:1], 0
        v_lshlrev_b32 v1, 5, v0
        s_waitcnt lgkmcnt(0)
        global_load_b128 v[10:13], v1, s[4:5]
        s_waitcnt vmcnt(0)
        s_branch 1f
        1: v_add_nc_u32 v20, v10, v11
        v_cmp_lt_u32 s20, v20, v12
        global_store_b32 v1, v12, s[4:5]
        global_load_b32 v13, v1, s[4:5] offset:20
        s_waitcnt vmcnt(0)
        v_cmp_lt_u32 s22, v20, v13
        global_store_b32 v1, v20, s[4:5] offset:4
        global_store_b32 v1, v20, s[4:5] offset:8
        v_mov_b32 v20, 0
        s_branch 2f
        2: v_cndmask_b32 v14, 0, 1, s20
        v_cndmask_b32 v15, 0, 1, s22
        global_store_b64 v1, v[14:15], s[4:5] offset:24"""
    gpu = open_gpu("gfx1100", "2")
    rows = np.random.default_rng(0).integers(0, 2**32, (256, 8), np.uint32)
    data, sums = gpu.to_device(rows), rows[:, :1] + rows[:, 1:2]
    gpu.load(assemble_kernel(body, "gfx1100"))["test"].launch(1, 256, (data,))
    np.testing.assert_array_equal(data.numpy()[:, 6:], sums < rows[:, [2, 5]])


@pytest.mark.parametrize("bias", [0, 2**32 - 128, 2**32, 5 * 2**32 + 64, -(2**32) + 128, -128])
def test_an_address_is_right_however_its_parts_carry(open_gpu, target, tier, bias):
    """The base is moved one way, and each lane's offset the other."""
    source = """kernel void test(global uint *out, ulong base, long bias) {
      uint i = __builtin_amdgcn_workitem_id_x();
      long offset = bias + 4 * i;
      __asm volatile("" : "+v"(offset));
      out[i] = *(global uint *)(base + offset);
    }"""
    gpu = open_gpu(target, tier, threads=1)
    values = np.arange(100, 228, dtype=np.uint32)
    table, out = gpu.to_device(values), gpu.zeros(128, np.uint32)
    arguments = (out, np.uint64(table.address - bias), np.int64(bias))
    gpu.load(compile_opencl(source, target))["test"].launch(1, 128, arguments)
    np.testing.assert_array_equal(out.numpy(), values)


def test_compiled_code_is_unloaded_with_its_kernel(open_gpu):
    """Each piece takes mappings, of which Linux allows a process only so many."""

    def code_mappings_after(number):
        with open_gpu("gfx90a", "2") as gpu:
            steps = (f"s_sleep 0\n v_add_u32 v1, {number + n}, v1\n" for n in range(8))
            body = f"v_mov_b32 v1, {number}\n" + "".join(steps)
            assert run(gpu, body) == [9 * number + 28] * 64
        gc.collect()
        return Path("/proc/self/maps").read_text().count(" r-xp 00000000 00:00 0")

    first = code_mappings_after(100)
    assert max(map(code_mappings_after, (200, 300, 400))) < first + 8


def test_python_is_left_alone_once_a_kernel_is_compiled(open_gpu, monkeypatch, compiled):
    gpu = open_gpu("gfx90a", "auto", threads=1)
    kernel = gpu.load(assemble_kernel("s_nop 0", "gfx90a", buffers=0))["test"]
    kernel.launch(groups=400_000, group_size=64)
    gpu.synchronize()
    requests, serve = [], CpuKernel.serve
    monkeypatch.setattr(CpuKernel, "serve", lambda *a: requests.append(a) or serve(*a))
    kernel.launch(groups=400_000, group_size=64)
    gpu.synchronize()
    assert (compiled.rounds, requests) == (1, [])


INDICES = {
    "consecutive": "i",
    "reversed": "4000 - i",
    "every third": "3 * i + 1",
    "far apart": "15 * i",
    "one for a row": "i >> 4",
    "a padded tile": "(i >> 5) * 33 + (i & 31)",
    "a transposed tile": "(i & 15) * 16 + (i >> 4)",
    "wrapping in one wave": "(i + 100) & 255",
    "regular in only the first wave": "i * (1 + (i >> 6))",
}


@pytest.mark.parametrize("kind", ["uchar", "uint", "uint4"])
@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_accesses_that_are_checked_ahead_reach_the_right_places(open_gpu, target, kind):
    kernels = "".join(
        f"""kernel void k{n}(global {kind} *out, global const {kind} *in) {{
          uint i = __builtin_amdgcn_workitem_id_x(); out[{index}] = in[({index}) + 7]; }}"""
        for n, index in enumerate(INDICES.values())
    )
    gpu = open_gpu(target, "2", threads=1)
    module = gpu.load(compile_opencl(kernels, target))
    dtype = np.uint8 if kind == "uchar" else np.uint32
    values = np.random.default_rng(0).integers(1, 255, (4096, 4 if kind == "uint4" else 1), dtype)
    table = gpu.to_device(values)
    for n, index in enumerate(INDICES.values()):
        out, expected = gpu.zeros(values.shape, dtype), np.zeros_like(values)
        module[f"k{n}"].launch(1, 256, (out, table))
        places = eval(index, {"i": np.arange(256)})
        expected[places] = values[places + 7]
        np.testing.assert_array_equal(out.numpy(), expected, index)


def test_a_speculation_on_strides_is_kept_until_it_often_fails(open_gpu, compiled):
    source = """kernel void test(global uint *out, global const uint *starts, uint rounds) {
      uint i = __builtin_amdgcn_workitem_id_x(), at = starts[i], sum = 0;
      #pragma nounroll
      for (uint k = 0; k < rounds; k++) sum += starts[64 + at + (k & 1)];
      out[i] = sum;
    }"""
    gpu = open_gpu("gfx90a", "auto", threads=1)
    kernel, out = gpu.load(compile_opencl(source, "gfx90a"))["test"], gpu.zeros(64, np.uint32)

    def launch(starts, rounds):
        table = np.concatenate([starts, np.arange(1000)]).astype(np.uint32)
        kernel.launch(1, 64, (out, gpu.to_device(table), np.uint32(rounds)))
        np.testing.assert_array_equal(out.numpy(), (2 * starts + 1) * (rounds // 2))
        return any(block.located for block in compiled.latest)

    regular, irregular = 5 * np.arange(64), np.arange(64) ** 2 % 991
    assert launch(regular, 400_000)
    assert launch(irregular, 2)
    assert launch(regular + 3, 400_000)
    assert not launch(irregular, 400_000)


def test_a_fused_sum_of_halves_is_rounded_once(gpu):
    """The products are just half-way between two halves, and the addends far smaller."""
    source = """#pragma OPENCL EXTENSION cl_khr_fp16 : enable
    kernel void test(global half *x) {
      uint i = __builtin_amdgcn_workitem_id_x();
      x[i] = __builtin_fmaf16(x[i], x[i + 64], x[i + 128]);
    }"""
    a, b = np.full(64, 1536, np.float16), (1 + np.arange(64) / 1024).astype(np.float16)
    c = np.resize(np.float16([2**-24, -(2**-24), 0]), 64)
    expected = (a.astype(float) * b + c).astype(np.float16)
    assert (expected != (a.astype("f4") * b + c).astype(np.float16)).any()
    x = gpu.to_device(np.concatenate([a, b, c]))
    gpu.load(compile_opencl(source, gpu.target))["test"].launch(1, 64, (x,))
    np.testing.assert_array_equal(x.numpy()[:64], expected)
