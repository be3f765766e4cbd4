"""What needs an NVIDIA GPU, beyond the other suites. `make test-cuda` runs it."""

import threading
import time

import numpy as np
import pytest

import rukh
from rukh import replay
from rukh.hsa import Runtime
from rukh.hsa.virtual_memory import Access
from rukh.settings import Settings
from rukh.vgpu import Machine as VirtualMachine
from tests.hsa.dispatch import Dispatcher
from tests.replay import kernels as recorded
from tests.support.machine import Machine, random_words
from tests.support.random_kernels import Program, build, run_on_gpu
from tests.support.toolchain import compile_opencl

pytestmark = pytest.mark.cuda

PROGRAMS, PAGE = 100, 4096


@pytest.fixture(params=["gfx942", "gfx1100"])
def machine(request):
    with rukh.open(request.param, engine="cuda") as gpu:
        yield Machine(gpu, gpu.target, 64 if gpu.target == "gfx942" else 32)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_random_kernels_give_the_cpu_engines_bits(machine, seed):
    program = Program(seed)
    code_object = build(program, machine.target)
    with rukh.open(machine.target, engine="cpu") as cpu:
        expected = run_on_gpu(program, cpu, code_object)
    np.testing.assert_array_equal(run_on_gpu(program, machine.gpu, code_object), expected)


def test_a_kernel_that_falls_back_shares_memory_with_the_others(machine, fallbacks):
    """The second sets all of MODE from an argument, so it has too many translations."""
    source = """
    KERNEL twice(u32 *data) { data[ID] *= 2; }
    KERNEL test(u32 *data, u32 mode) {
      asm volatile("s_setreg_b32 hwreg(1, 0, 8), %0" : : "s"(mode));
      data[ID] += 1;
    }"""
    module, values = machine.gpu.load(machine.build(source)), random_words(512)
    data = machine.gpu.to_device(values)
    for _ in range(2):
        module["twice"].launch(4, 128, (data,))
        module["test"].launch(4, 128, (data, np.uint32(0xF0)))
    np.testing.assert_array_equal(data.numpy(), 4 * values + 3)
    assert fallbacks == ["it sets MODE to a value that is not known before it runs"]
    fallbacks.clear()


def test_pointers_that_come_from_memory(machine):
    source = "KERNEL test(u32 **lists, u32 *sums) { atomic_add(sums, lists[LOCAL % 3][ID]++); }"
    kernel = machine.load(machine.build(source.replace("atomic_add", "__sync_fetch_and_add")))
    values, gpu = random_words(3, 256), machine.gpu
    lists, total = [gpu.to_device(row) for row in values], gpu.zeros(1, np.uint32)
    kernel.launch(2, 128, (gpu.to_device(np.uint64([row.address for row in lists])), total))
    chosen = np.arange(256) % 128 % 3 == np.arange(3)[:, None]
    np.testing.assert_array_equal([row.numpy() for row in lists], values + chosen)
    assert total.numpy()[0] == values[chosen].sum(dtype=np.uint32)


def test_atomics_on_the_hosts_memory(machine):
    """Where the runtime puts a code object's variables."""
    source = """
    __device__ u32 counter;
    KERNEL test(u32 *tickets) { tickets[ID] = __sync_fetch_and_add(&counter, LOCAL % 2 + 1); }"""
    (tickets,) = machine.run(machine.load(machine.build(source)), 2, 64, np.zeros(128, np.uint32))
    order = np.argsort(tickets)
    np.testing.assert_array_equal(np.diff(tickets[order]), order[:-1] % 2 + 1)


def test_an_atomic_whose_result_is_its_next_operand(machine):
    source = """
    KERNEL test(u32 *cells, u32 *held, u32 rounds) {
      u32 x = held[ID];
      #pragma nounroll
      for (u32 n = 0; n < rounds; n++)
        x = __scoped_atomic_exchange_n(cells + ID, x, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
      held[ID] = x;
    }"""
    values = random_words(2, 256)
    swapped = machine.run(machine.load(machine.build(source)), 1, 256, *values, np.uint32(7))
    np.testing.assert_array_equal(swapped, values[::-1])


def test_repeated_launches_follow_their_arguments_and_grids(machine):
    gpu = machine.gpu
    kernel = machine.load(machine.build("KERNEL test(u32 *cells, u32 x) { cells[ID] += x; }"))
    arrays, expected = [gpu.zeros(1024, np.uint32) for _ in range(2)], np.zeros((3, 1024))
    for which, groups, x in (0, 4, 1), (0, 4, 1), (0, 4, 5), (1, 4, 5), (1, 2, 5), (2, 2, 5):
        if which == len(arrays):
            arrays.append(gpu.zeros(1024, np.uint32))
        kernel.launch(groups, 256, (arrays[which], np.uint32(x)))
        expected[which, : 256 * groups] += x
    np.testing.assert_array_equal([array.numpy() for array in arrays], expected)


def test_a_part_of_vram_is_mapped_by_itself():
    source = "kernel void move(global uint *to, global uint *from) { *to = *from; }"
    settings = Settings.from_environment().running_on("cuda")
    with VirtualMachine("gfx90a", settings) as virtual, Runtime(virtual.connect(), {}) as runtime:
        memory, (gpu,) = runtime.virtual_memory, runtime.gpus
        backing, base = memory.create(gpu.pools[0], 4 * PAGE), memory.reserve(5 * PAGE)
        memory.map(base, 4 * PAGE, backing)
        memory.map(base + 4 * PAGE, PAGE, backing, 2 * PAGE)
        memory.set_access(base, 5 * PAGE, {gpu: Access.READ | Access.WRITE})
        runtime.copies.fill(base + 2 * PAGE, 77, 1)
        dispatcher = Dispatcher(runtime, compile_opencl(source, "gfx90a"))
        dispatcher.run("move", out := dispatcher.buffer(), base + 4 * PAGE)
        assert dispatcher.words(out, 1) == [77]


def test_freed_vram_stays_behind_when_the_rest_moves_to_the_host():
    """A running kernel keeps the card's buffer, while the host's pages get another use."""
    with VirtualMachine("gfx90a", Settings().running_on("cuda")) as virtual:
        memory, pages = virtual.parts.engine.memory, np.ones(PAGE, np.uint8)
        lease = memory.allocate(pages.ctypes.data, PAGE)
        kept, _ = memory.find_vram(pages.ctypes.data)
        del lease
        with memory.held_for_kernel(on_card=False, patience=0) as has_moved:
            assert has_moved and kept.size == PAGE and pages.all()
            assert not memory.find_vram(pages.ctypes.data)


@pytest.mark.parametrize(
    "loop",
    [
        "for (;;)",
        "for (u32 n = 1; n != *limit; n += 2)",
        "for (u64 n = 0; n != *limit + 1 + (1ul << 60); n++)",
    ],
)
def test_closing_stops_a_large_grid_of_endless_loops(machine, loop):
    source = f'KERNEL test(u32 *limit) {{ {loop} asm volatile("s_nop 0"); }}'
    gpu = machine.gpu
    machine.load(machine.build(source)).launch(1 << 20, 256, (gpu.zeros(1, np.uint32),))
    time.sleep(2)
    closer = threading.Thread(target=gpu.close, daemon=True)
    closer.start()
    closer.join(60)
    assert not closer.is_alive()


def test_a_fault_leaves_the_card_usable(machine):
    code_object = machine.build("KERNEL test(u32 *data) { data[ID] = ID; }")
    with rukh.open(machine.target, engine="cuda") as other:
        other.load(code_object)["test"].launch(1 << 16, 256, (other.zeros(1024, np.uint32),))
        with pytest.raises(rukh.KernelError, match="memory fault: 4-byte write"):
            other.synchronize()
    (data,) = machine.run(machine.load(code_object), 4, 256, np.zeros(1024, np.uint32))
    np.testing.assert_array_equal(data, np.arange(1024))


def test_more_than_the_card_has_is_an_error():
    with rukh.open("mi350x", engine="cuda") as gpu:
        with pytest.raises(rukh.RukhError, match="allocate"):
            gpu.empty(250 << 30, np.uint8)
        assert not gpu.zeros(4).numpy().any()


@pytest.mark.parametrize("bad_item", [None, 73])
def test_a_recording_replays(tmp_path, monkeypatch, bad_item):
    monkeypatch.setenv("RUKH_ENGINE", "cpu")
    path, out, _ = recorded.record_gather(tmp_path, bad_item)
    result = replay.run(path, engine="cuda")
    if bad_item:
        assert result.failure.startswith("memory fault")
    else:
        expected = recorded.TABLE[recorded.INDICES * recorded.STRIDE] + 1
        assert result.is_same and result.writes.read(out, expected.nbytes) == expected.tobytes()


@pytest.mark.parametrize("kind", ["u16", "u32", "u64", "three", "four"])
@pytest.mark.parametrize("space", ["global", "shared", "private"])
def test_accesses_in_every_alignment(machine, kind, space):
    place = {"global": "global", "shared": "shared[LOCAL]", "private": "own"}[space]
    source = f"""
    typedef u32 three __attribute__((vector_size(12), aligned(1)));
    typedef u32 four __attribute__((vector_size(16), aligned(1)));
    typedef {kind} T __attribute__((aligned(1)));
    KERNEL test(u8 *to, u8 *from, u32 shift) {{
      __shared__ u8 shared[64][64];
      u8 own[256], *global = from + 64 * LOCAL;
      u8 *source = {place};
      for (u32 n = 0; source != global && n < 64; n++) ((volatile u8 *)source)[n] = global[n];
      T value = *(volatile T *)(source + LOCAL % 17 + shift);
      *(volatile T *)(source + 33 + LOCAL % 13) = value;
      for (u32 n = 0; n < 64; n++) to[64 * LOCAL + n] = ((volatile u8 *)source)[n];
    }}"""
    code_object, given = machine.build(source), random_words(2, 64, 64, dtype=np.uint8)
    with rukh.open(machine.target, engine="cpu") as cpu:
        sides = machine, Machine(cpu, machine.target, machine.wave_size)
        got, expected = (it.run(it.load(code_object), 1, 64, *given, np.uint32(0)) for it in sides)
    np.testing.assert_array_equal(got, expected)
    lane, size = 20, {"u16": 2, "u32": 4, "u64": 8, "three": 12, "four": 16}[kind]
    np.testing.assert_array_equal(got[0][lane, 40:][:size], given[1][lane, 3:][:size])


def test_every_reciprocal_and_root_is_correctly_rounded(machine):
    """Against doubles, which are so much wider that rounding twice changes nothing."""
    source = """
    __device__ float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? x * 0 : x; }
    __device__ bool differ(float a, float b) {
      return (a == a || b == b) && __builtin_bit_cast(u32, a) != __builtin_bit_cast(u32, b);
    }
    KERNEL test(u32 *wrong) {
      for (u32 n = 0; n < 256; n++) {
        float x = __builtin_bit_cast(float, ID << 8 | n);
        double wide = flushed(x);
        asm volatile("" : "+v"(wide));
        if (differ(__builtin_amdgcn_rcpf(x), flushed(1 / wide))) wrong[0] = ID << 8 | n;
        if (differ(__builtin_amdgcn_sqrtf(x), __builtin_sqrt(wide))) wrong[1] = ID << 8 | n;
      }
    }"""
    kernel = machine.load(machine.build(source))
    (wrong,) = machine.run(kernel, 1 << 16, 256, np.zeros(2, np.uint32))
    assert [hex(bits) for bits in wrong] == ["0x0", "0x0"]


@pytest.mark.parametrize("active", ["true", "row % 5"])
@pytest.mark.parametrize("element", ["half", "byte"])
def test_factors_that_come_straight_from_lds(element, active):
    """With some lanes off, the loads cannot be `ldmatrix`."""
    product = {
        "half": "__builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, total)",
        "byte": "__builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, a, false, b, total, false)",
    }
    kind, size, total = ("_Float16", 32, "float") if element == "half" else ("int", 16, "int")
    source = f"""
    typedef {kind} factor __attribute__((vector_size({size})));
    typedef {total} totals __attribute__((vector_size(32)));
    KERNEL test(totals *out, factor *in, u32 rounds) {{
      __shared__ factor rows[128];
      for (u32 n = LOCAL; n < 128; n += 32) rows[n] = in[n];
      barrier();
      totals total = {{}};
      factor a = {{}}, b = {{}};
      for (u32 n = 0; n < rounds; n++) {{
        u32 row = LOCAL % 16;
        if ({active}) a = rows[32 * n + row], b = rows[32 * n + 16 + row];
        total = {product[element]};
      }}
      out[LOCAL] = total;
    }}"""
    given = (
        np.random.default_rng(0)
        .integers(-9, 9, 2048)
        .astype(np.float16 if element == "half" else np.int8)
    )
    results = []
    for engine in "cuda", "cpu":
        with rukh.open("gfx1100", engine=engine, numerics="fast") as gpu:
            machine = Machine(gpu, "gfx1100", 32)
            kernel = machine.load(machine.build(source))
            results.append(
                machine.run(kernel, 1, 32, np.zeros(256, np.uint32), given, np.uint32(4))[0]
            )
    assert results[1].any()
    np.testing.assert_array_equal(*results)


def results_of(target, engine, body):
    """v2 of each lane, after a body that has the lane's word of a random array in v1."""
    is_rdna = target.startswith("gfx1")
    load, store = ("b32", "b32") if is_rdna else ("dword", "dword")
    text = f"""
    s_load_dwordx2 s[10:11], s[0:1], 0
    v_lshlrev_b32 v0, 2, v0
    s_waitcnt 0
    global_load_{load} v1, v0, s[10:11]
    s_waitcnt 0
    {body}
    global_store_{store} v0, v2, s[10:11]"""
    with rukh.open(target, engine=engine) as gpu:
        machine = Machine(gpu, target, 32 if is_rdna else 64)
        given = random_words(machine.wave_size)
        (results,) = machine.run(machine.load(machine.assemble(text)), 1, len(given), given)
        return given, results


def test_a_scalar_result_is_right_when_no_lane_is_active():
    body = """
    v_cmp_eq_u32 vcc_lo, 0, v1
    s_or_b32 s4, vcc_lo, 0x7fc00000
    s_or_b32 s5, vcc_lo, 2.0
    s_and_saveexec_b32 s8, vcc_lo
    s_min_num_f32 s6, s4, s5
    v_max_num_f32 v3, s6, v1
    s_mov_b32 exec_lo, s8
    v_mov_b32 v2, s6
    ds_store_b32 v0, v3"""
    assert (results_of("gfx1201", "cuda", body)[1].view(np.float32) == 2).all()


def test_a_product_that_overwrites_half_of_its_addend_leaves_the_rest():
    body = """
    v_mov_b32 v13, v1
    v_mfma_f32_16x16x16_f16 v[8:11], v[2:3], v[4:5], v[10:13]
    s_nop 15
    v_mov_b32 v2, v13"""
    np.testing.assert_array_equal(*results_of("gfx942", "cuda", body))
