"""No limit, fold or suppression of one finding hides another."""

import json
from pathlib import Path

import numpy as np
import pytest

import rukh
from tests.support.clients import build_host, rukh_run
from tests.support.toolchain import assemble, assemble_kernel, compile_hip, kernel_assembly

FOR_ROCM_5 = "-mcode-object-version=4"
STORE = """\
#line 1 "{file}"
extern "C" __global__ void {name}(int *x) {{ x[__builtin_amdgcn_workitem_id_x()] = {value}; }}
"""


def store(file, value=1, name="store"):
    source = STORE.format(file=file, value=value, name=name)
    return compile_hip(source, "gfx90a", "-g", FOR_ROCM_5)


def suppressing(tmp_path, entry):
    path = tmp_path / "known.toml"
    path.write_text(f"version = 1\n[[suppress]]\n{entry}\n")
    return path


def run_modules(tmp_path, order, modules, *options):
    """Each module is a code object and its kernel's name. Gives the exit status and the JSON."""
    arguments = []
    for number, (code, name) in enumerate(modules):
        (tmp_path / f"{number}.hsaco").write_bytes(code)
        arguments += [tmp_path / f"{number}.hsaco", name]
    program = build_host(Path(__file__).with_name("modules.cpp"))
    options = "--check=all", f"--json={tmp_path}/found.json", *options
    done = rukh_run("gfx90a", program, order, *arguments, options=options)
    assert done.returncode in (0, 66), done.stderr
    return done.returncode, json.loads((tmp_path / "found.json").read_text())


def test_many_suppressed_findings_do_not_hide_an_overrun(tmp_path):
    stores = "".join(f"global_store_dword v1, v0, s[4:5] offset:{n % 8 * 4}\n" for n in range(1100))
    start = "s_load_dwordx2 s[4:5], s[0:1], 0\nv_mov_b32 v1, 0\ns_waitcnt lgkmcnt(0)\n"
    text = kernel_assembly(start + stores, "gfx90a").replace("version: [1, 2]", "version: [1, 1]")
    modules = [(assemble(text, "gfx90a", FOR_ROCM_5), "test"), (store("real.hip"), "store")]
    known = suppressing(tmp_path, 'kernel = "test"')
    status, verdict = run_modules(tmp_path, "together", modules, f"--suppressions={known}")
    assert (status, verdict["suppressed"]) == (66, 1100)
    assert [(found["kind"], found["kernel"]) for found in verdict["findings"]] == [
        ("out-of-bounds", "store")
    ]


@pytest.mark.parametrize("value", [1, 2], ids=["the same code", "another constant"])
@pytest.mark.parametrize("known", ["a.hip", "b.hip"])
def test_each_build_has_its_own_source(tmp_path, value, known):
    builds = store("a.hip"), store("b.hip", value)
    path = suppressing(tmp_path, f'source = "{known}"')
    with rukh.open("gfx90a", check="memory", suppressions=path) as gpu:
        x = gpu.zeros(61, np.int32)
        for kernel in [gpu.load(build)["store"] for build in builds]:
            kernel.launch(groups=1, group_size=64, args=(x,))
        with pytest.raises(rukh.KernelError) as raised:
            gpu.synchronize()
    (found,) = raised.value.findings
    assert ({found.here.source[0].file, known}, found.count) == ({"a.hip", "b.hip"}, 3)


@pytest.mark.parametrize(
    ("order", "runtime"), [("together", "stock"), ("in-turn", "stock"), ("together", "rukh")]
)
def test_each_module_of_a_program_has_its_own_source(tmp_path, order, runtime):
    modules = [(store("a.hip", 1), "store"), (store("b.hip", 2), "store")]
    _, verdict = run_modules(tmp_path, order, modules, f"--runtime={runtime}")
    places = [(found["here"]["source"][0]["file"], found["count"]) for found in verdict["findings"]]
    assert places == [("a.hip", 3), ("b.hip", 3)]


def test_a_finding_is_not_blamed_on_code_that_is_loaded_in_its_place(tmp_path):
    modules = [(store("a.hip", name=name), name) for name in ("first", "other")]
    known = suppressing(tmp_path, 'kernel = "other"')
    status, verdict = run_modules(tmp_path, "in-turn", modules, f"--suppressions={known}")
    assert (status, [found["kernel"] for found in verdict["findings"]]) == (66, ["first"])


@pytest.mark.parametrize(("known", "left"), [("first", "second"), ("second", "first")])
def test_suppressing_one_caller_of_a_kernel_does_not_hide_another(tmp_path, known, left):
    def first():
        kernel.launch(groups=1, group_size=64, args=(x,))

    def second():
        kernel.launch(groups=1, group_size=64, args=(x,))

    path = suppressing(tmp_path, f'caller = "*.{known}"')
    with rukh.open("gfx90a", check="memory", suppressions=path) as gpu:
        kernel, x = gpu.load(store("a.hip"))["store"], gpu.zeros(61, np.int32)
        first()
        second()
        with pytest.raises(rukh.KernelError) as raised:
            gpu.synchronize()
    (found,) = raised.value.findings
    assert (found.launch[0].function.rpartition(".")[2], found.count) == (left, 3)


@pytest.mark.parametrize(("known", "left"), [("byte", "short"), ("short", "byte")])
def test_suppressing_one_instruction_does_not_hide_another_of_its_line(tmp_path, known, left):
    source = """extern "C" __global__ void store(char *x) { x[100] = 1; ((short *)x)[60] = 2; }"""
    path = suppressing(tmp_path, f'instruction = "global_store_{known} *"')
    with rukh.open("gfx90a", check="memory", suppressions=path) as gpu:
        kernel = gpu.load(compile_hip(source, "gfx90a", "-g"))["store"]
        kernel.launch(groups=1, group_size=1, args=(gpu.zeros(8, np.int8),))
        with pytest.raises(rukh.KernelError) as raised:
            gpu.synchronize()
    (found,) = raised.value.findings
    assert found.here.instruction.startswith(f"global_store_{left} ")


def test_a_launch_that_is_too_large_for_the_race_check_is_a_finding():
    with rukh.open("gfx90a", check="race") as gpu:
        kernel = gpu.load(assemble_kernel("s_trap 2", "gfx90a"))["test"]  # which ends it at once
        kernel.launch(groups=1 << 28, group_size=1, args=(None,))
        with pytest.raises(rukh.KernelError) as raised:
            gpu.synchronize()
    assert [(found.check, found.kind) for found in raised.value.findings] == [("race", "too-large")]
