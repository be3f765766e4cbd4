"""What users see of a finding in Python, and how they silence one."""

import numpy as np
import pytest

import rukh
from tests.support.toolchain import assemble_kernel, compile_hip, disassemble

SOURCE = """\
#line 1 "scale.hip"
__device__ inline void put(float *p, float value) { *p = value; }
template <class T> __global__ void scale(T *x) {
  put(&x[__builtin_amdgcn_workitem_id_x()], 2);
}
template __global__ void scale<float>(float *);
extern "C" __global__ void tickets(int *next, int *out) {
  int id = __builtin_amdgcn_workgroup_id_x() * 256 + __builtin_amdgcn_workitem_id_x();
  if (id % 64 == 0) out[id / 64] = __atomic_fetch_add(next, 1, __ATOMIC_RELAXED);
}
extern "C" __global__ void bump(short *x, int at) {
  __atomic_fetch_add(x + at, 1, __ATOMIC_RELAXED);
}
"""
SCALE = "_Z5scaleIfEvPT_"


def overrun(gpu, *options, launches=1):
    kernel = gpu.load(compile_hip(SOURCE, gpu.target, *options))[SCALE]
    x = gpu.zeros(61, np.float32)
    for _ in range(launches):
        kernel.launch(groups=1, group_size=64, args=(x,))
    return x


def test_a_report_says_what_happened_and_where():
    with rukh.open("gfx90a", check="memory") as gpu:
        x = overrun(gpu, "-g", launches=2)
        with pytest.raises(rukh.KernelError) as raised:
            gpu.synchronize()
    listing = disassemble(compile_hip(SOURCE, "gfx90a", "-g"))
    pc, store = max(item for item in listing.items() if item[1].startswith("global_store"))
    address = x.address + 244
    lines = [line for line in str(raised.value).splitlines() if not line.startswith("    from ")]
    first = overrun.__code__.co_firstlineno
    assert lines == [
        f"out of bounds: 4-byte write at {address:#x}, "
        "0 bytes past the end of a 244-byte allocation",
        f"  kernel void scale<float>(float*), pc {pc:#x}: {store}  (scale.hip:1, from scale.hip:3)",
        "  workgroup (0, 0, 0), wave 0, lane 61",
        f"  launched by overrun ({__file__}:{first + 4})",
        f"  allocated by overrun ({__file__}:{first + 2})",
        "  6 times in all",
    ]
    error = raised.value
    assert (error.kernel, error.pc, error.lane, error.address) == (SCALE, pc, 61, address)


@pytest.mark.parametrize(("options", "lines"), [((), []), (("-gdwarf-4",), [1, 3])])
def test_lines_come_from_whatever_dwarf_there_is(options, lines):
    with rukh.open("gfx90a", check="all") as gpu, pytest.raises(rukh.KernelError) as raised:
        overrun(gpu, *options).numpy()
    assert [line.line for line in raised.value.findings[0].here.source] == lines


def test_an_atomic_on_a_half_may_use_the_rest_of_its_word():
    with rukh.open("gfx90a", check="all") as gpu:
        bump, x = gpu.load(compile_hip(SOURCE, "gfx90a"))["bump"], gpu.zeros(3, np.int16)
        bump.launch(groups=2, group_size=1, args=(x, np.int32(2)))
        assert x.numpy().tolist() == [0, 0, 2]
        bump.launch(groups=1, group_size=1, args=(x, np.int32(4)))
        with pytest.raises(rukh.KernelError, match="2 bytes past the end of a 6-byte allocation"):
            gpu.synchronize()


def test_a_finding_is_raised_once_and_the_gpu_goes_on():
    with rukh.open("gfx90a", check=" Memory, race") as gpu:
        x = overrun(gpu)
        with pytest.raises(rukh.KernelError):
            gpu.synchronize()
        assert x.numpy().tolist() == [2] * 61


@pytest.mark.parametrize("check", [None, "init,race,wait,sync"])
def test_a_check_that_is_off_finds_nothing(check):
    with rukh.open("gfx90a", check=check) as gpu:
        assert overrun(gpu).numpy().tolist() == [2] * 61


def test_the_environment_can_ask_for_checks(monkeypatch):
    monkeypatch.setenv("RUKH_CHECK", "all")
    with rukh.open("gfx90a") as gpu, pytest.raises(rukh.KernelError, match="out of bounds"):
        overrun(gpu).numpy()


def test_an_unknown_check_is_named():
    with pytest.raises(rukh.RukhError, match="no check 'races'; give all, or some of memory, init"):
        rukh.open("gfx90a", check="memory,races")


def is_suppressed(tmp_path, entry):
    path = tmp_path / "suppressions.toml"
    path.write_text(f"\ufeffVersion = 1\r\n\r\n[[suppress]]\r\n{entry}\r\n", encoding="utf-8")
    with rukh.open("gfx90a", check="all", suppressions=path) as gpu:
        try:
            overrun(gpu, "-g").numpy()
        except rukh.KernelError:
            return False
    return True


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ('Kind = "Memory"', True),
        ('kind = "out-of-bounds"', True),
        ('kind = "race"', False),
        ('kernel = "*scale<*>"', True),
        (f'kernel = "{SCALE}"', True),
        ('kernel = "scal"', False),
        ('source = "scale.hip:3"', True),
        ('source = "*.hip"\nreason = "on purpose"', True),
        ('source = "scale.hip:2"', False),
        ('instruction = "global_store_dword v*"', True),
        ('instruction = "global_load*"', False),
        ('caller = "*/test_reports.py:*"', True),
        ('caller = "main_loop"', False),
        ('source = "scale.hip"\nkind = "init"', False),
    ],
)
def test_a_suppression_covers_what_all_its_parts_match(tmp_path, entry, expected):
    assert is_suppressed(tmp_path, entry) is expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("[[suppress]]\nkind = 'race'\nKind = 'init'", "'Kind' is repeated"),
        ("version = 2", "its version is 2"),
        ("version = 1\n[suppress]\nkind = 'race'", r"only `version` and \[\[suppress\]\]"),
        ("version = 1\n[[suppress]]\nkernal = 'x'", "number 1, 'kernal' is not one of"),
        ("version = 1\n[[suppress]]\nkind = 'races'", "its kind 'races' is not one of"),
        ("version = 1\n[[suppress]]\nreason = 'x'", "would hide everything"),
        ("version = 1\nkind race", "line 2"),
        pytest.param("#" * 2**20 + "\n", "over 1 MiB", id="huge"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_suppressions_file_is_named(tmp_path, text, cause):
    path = tmp_path / "bad.toml"
    if text is not None:
        path.write_text(text)
    with pytest.raises(rukh.RukhError, match=f"bad.toml.*{cause}"):
        rukh.open("gfx90a", check="all", suppressions=path)


def order_of_waves(seed):
    with rukh.open("gfx90a", schedule=seed) as gpu:
        kernel = gpu.load(compile_hip(SOURCE, "gfx90a"))["tickets"]
        out = gpu.empty(32, np.int32)
        kernel.launch(groups=8, group_size=256, args=(gpu.zeros(1, np.int32), out))
        return tuple(out.numpy().tolist())


def test_a_seed_decides_the_order_of_waves():
    orders = [order_of_waves(seed) for seed in range(4)]
    assert all(sorted(order) == list(range(32)) for order in orders)
    assert len(set(orders)) == 4
    assert [order_of_waves(seed) for seed in range(4)] == orders
    assert any(
        max(o[n : n + 4]) > min(o[n + 4 :]) for o in orders for n in range(0, 28, 4)
    )  # workgroups overlap too


def test_a_number_is_not_taken_for_a_descriptor_to_read_and_close():
    with pytest.raises(rukh.RukhError, match="path of a file, not True"):
        rukh.open("gfx90a", check="all", suppressions=True)


def test_the_first_of_ten_kernels_to_make_a_nan_is_named():
    steps = ["x[i] - 1"] * 4 + ["x[i] / x[i]"] + ["x[i] * 2 + 1"] * 5
    source = "\n".join(
        f'extern "C" __global__ void step{number}(float *x) '
        f"{{ int i = __builtin_amdgcn_workitem_id_x(); x[i] = {step}; }}"
        for number, step in enumerate(steps, 1)
    )
    with rukh.open("gfx942", check="nan") as gpu:
        module = gpu.load(compile_hip(f'#line 1 "steps.hip"\n{source}', "gfx942", "-g"))
        x = gpu.to_device(np.arange(64, dtype=np.float32))
        for number in range(1, 11):
            module[f"step{number}"].launch(groups=1, group_size=64, args=(x,))
        with pytest.raises(rukh.KernelError) as raised:
            gpu.synchronize()
    [found] = raised.value.findings
    assert (found.kind, found.symbol, found.here.lane) == ("nan", "step5", 4)
    assert [line.line for line in found.here.source] == [5]


@pytest.mark.parametrize(("factor", "blamed"), [(np.nan, []), (1e30, ["v_mfma_f32_16x16x4f32"])])
def test_init_does_not_change_what_nan_says_of_a_matrix_product(factor, blamed):
    body = """
        s_load_dwordx2 s[0:1], s[0:1], 0
        v_lshlrev_b32 v0, 2, v0
        s_waitcnt lgkmcnt(0)
        global_load_dword v1, v0, s[0:1]
        s_waitcnt vmcnt(0)
        v_mfma_f32_16x16x4f32 v[4:7], v1, v1, 0
        s_nop 15
        global_store_dword v0, v4, s[0:1]
    """
    found = []
    with rukh.open("gfx90a", check="init,nan") as gpu:
        kernel = gpu.load(assemble_kernel(body, "gfx90a"))["test"]
        x = gpu.to_device(np.full(64, factor, np.float32))
        kernel.launch(groups=1, group_size=64, args=(x,))
        try:
            gpu.synchronize()
        except rukh.KernelError as error:
            found = error.findings
    assert [finding.here.instruction.partition(" ")[0] for finding in found] == blamed


@pytest.mark.parametrize(("half", "kinds"), [("l", []), ("h", ["missing-wait"])])
def test_only_the_half_that_is_loading_needs_a_wait(half, kinds):
    body = f"""
        s_load_b64 s[0:1], s[0:1], 0
        v_dual_mov_b32 v0, 0 :: v_dual_mov_b32 v133, 0
        s_waitcnt lgkmcnt(0)
        global_load_d16_hi_b16 v133, v0, s[0:1]
        v_add_f16 v2.l, v133.{half}, v0.l
        s_waitcnt vmcnt(0)
    """
    found = []
    with rukh.open("gfx1100", check="all") as gpu:
        kernel = gpu.load(assemble_kernel(body, "gfx1100", vgprs=136))["test"]
        kernel.launch(groups=1, group_size=32, args=(gpu.zeros(1, np.int32),))
        try:
            gpu.synchronize()
        except rukh.KernelError as error:
            found = error.findings
    assert [finding.kind for finding in found] == kinds
