"""Kernels' names and source paths in all that Rukh prints: demangled, short, and harmless."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import rukh
from rukh.cli import main
from tests.support.toolchain import compile_hip, disassemble

BODY = "(int *x) { x[__builtin_amdgcn_workitem_id_x()] = 1; }\n"
TILES = ", ".join(f"Tile<{n}>" for n in range(70))
LONG = f"""\
template <int> struct Tile;
template <class...> struct Config;
template <class> __global__ void sort{BODY}
template __global__ void sort<Config<{TILES}>>(int *);
"""
DECLARATION = f"void sort<Config<{TILES} > >(int*)"
SHORT = "void sort<Config<...> >(int*) #"
FORGED = "x\nrukh: no findings\x1b[2J"
ESCAPED = "x\\nrukh: no findings\\x1b[2J"


def failure(code, overrun=False, **options):
    """The error of a launch of the only kernel, with too short an array or else a null pointer."""
    with rukh.open("gfx90a", **options) as gpu, pytest.raises(rukh.KernelError) as raised:
        (kernel,) = gpu.load(code).values()
        kernel.launch(1, 64, (gpu.zeros(61, np.int32) if overrun else None,))
        gpu.synchronize()
    return raised.value


def printed(tmp_path, code, command, *options):
    (tmp_path / "k.hsaco").write_bytes(code)
    arguments = [command, str(tmp_path / "k.hsaco"), *options]
    result = CliRunner().invoke(main, arguments, color=True)  # or click would drop the escapes
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("check", [None, "memory"], ids=["fault", "finding"])
def test_a_long_name_is_shortened_and_the_instruction_has_its_own_line(check):
    code = compile_hip(LONG.replace("sort", "sort_by_key_and_value"), "gfx90a")
    error = failure(code, overrun=bool(check), check=check)
    _, name, place, *_ = str(error).splitlines()
    assert name.startswith("  kernel void sort_by_key_and_value<Config<...> >(int*) #")
    assert place == f"  pc {error.pc:#x}: {disassemble(code)[error.pc]}"
    assert error.kernel.startswith("_Z21sort_by") and len(error.kernel) > 600


def test_every_spelling_names_the_kernel(tmp_path):
    code = compile_hip(LONG, "gfx90a")
    error = failure(code, overrun=True, check="memory")
    assert error.findings[0].as_json()["kernel"] == DECLARATION
    assert json.loads(printed(tmp_path, code, "scan", "--json"))["targets"][0]["kernels"] == [
        error.kernel
    ]
    shown = printed(tmp_path, code, "scan").splitlines()[1].removeprefix("  kernel").strip()
    assert shown.startswith(SHORT)
    for name in (error.kernel, DECLARATION, DECLARATION.removesuffix("(int*)"), shown):
        assert printed(tmp_path, code, "disasm", "--kernel", name).startswith(f"{shown} for gfx90a")
        (tmp_path / "known.toml").write_text(f'version = 1\n[[suppress]]\nkernel = "{name}"')
        with rukh.open("gfx90a", check="memory", suppressions=tmp_path / "known.toml") as gpu:
            x = gpu.zeros(61, np.int32)
            gpu.load(code)[error.kernel].launch(1, 64, (x,))
            assert x.numpy().all()


def test_control_characters_in_names_and_paths_are_escaped(tmp_path):
    stand_in = "k" * len(FORGED)
    source = f'#line 1 "{stand_in}.hip"\nextern "C" __global__ void {stand_in}{BODY}'
    code = compile_hip(source, "gfx90a", "-g").replace(stand_in.encode(), FORGED.encode())
    found = failure(code, overrun=True, check="memory")
    assert f"({ESCAPED}.hip:1)" in str(found)
    assert found.findings[0].as_json()["symbol"] == FORGED
    with rukh.open("gfx90a") as gpu:
        module = gpu.load(code)
        with pytest.raises(rukh.LaunchError) as launching:
            module[FORGED].launch(1, 64, ())
        with pytest.raises(KeyError) as looking:
            module["other"]
    missing = CliRunner().invoke(main, ["scan", FORGED], color=True).stderr
    listings = (printed(tmp_path, code, command) for command in ("scan", "disasm"))
    for text in map(
        str, (found, failure(code), launching.value, looking.value, missing, *listings)
    ):
        assert ESCAPED in text and "\x1b" not in text and "\nrukh" not in text
