"""Kernels that clang compiles and links against the output of `rukh devlib`."""

import re

import numpy as np
import pytest
from click.testing import CliRunner

from rukh import lang
from rukh.cli import main
from rukh.math.library import exports
from tests.math.measure import FLOATS, TARGETS, worst_error
from tests.support.clients import ROCM_6
from tests.support.toolchain import CLANG, compile_opencl, run_tool

C_TYPES = {"float16": ("half", "f16"), "float32": ("float", "f32"), "float64": ("double", "f64")}
SECOND_RESULTS = {"frexp": "int", "fract": None, "lgamma_r": "int"}
KERNEL = """
{T} __ocml_{name}_{suffix}({T}, private {U} *);
kernel void {name}_{suffix}(global {T} *first, global {U} *second, global {T} *x, uint n) {{
    uint i = __builtin_amdgcn_workgroup_id_x() * 64 + __builtin_amdgcn_workitem_id_x();
    if (i < n) {{ {U} other; first[i] = __ocml_{name}_{suffix}(x[i], &other); second[i] = other; }}
}}
"""
HALVES = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n"


def linked(source, target, library):
    # For OpenCL before gfx9, clang would have the kernel flush subnormal floats.
    options = "-fdenormal-fp-math-f32=ieee", "-mlink-builtin-bitcode", str(library)
    return compile_opencl(HALVES + source, target, *(x for o in options for x in ("-Xclang", o)))


@pytest.fixture(scope="module")
def devlib(tmp_path_factory):
    folder = tmp_path_factory.mktemp("devlib")

    def write(target):
        path = folder / f"{target}.bc"
        if not path.exists():
            result = CliRunner().invoke(main, ["devlib", "--gpu", target, "-o", str(path)])
            assert result.exit_code == 0, result.output
        return path

    return write


def hold_second_results(gpu, library):
    source = "".join(
        KERNEL.format(name=name, T=kind, U=second or kind, suffix=suffix)
        for name, second in SECOND_RESULTS.items()
        for kind, suffix in C_TYPES.values()
    )
    module = gpu.load(linked(source, gpu.target, library))
    for name, second in SECOND_RESULTS.items():
        for dtype in FLOATS:

            def run(x, kernel=module[f"{name}_{C_TYPES[dtype][1]}"], second=second):
                outputs = [
                    gpu.empty(len(x), kind) for kind in (x.dtype, (second and "i4") or x.dtype)
                ]
                kernel.launch(-(-len(x) // 64), 64, (*outputs, gpu.to_device(x), len(x)))
                return tuple(output.numpy() for output in outputs)

            worst_error(name, dtype, run)


@pytest.mark.parametrize("target", ["gfx600"])
def test_clang_links_part_of_the_library(gpu, tmp_path):
    chosen = [
        e for e in exports() if e.symbol.startswith(tuple(f"__ocml_{n}" for n in SECOND_RESULTS))
    ]
    (tmp_path / "part.bc").write_bytes(lang.bitcode(chosen, gpu.target))
    hold_second_results(gpu, tmp_path / "part.bc")


@pytest.mark.conformance
@pytest.mark.parametrize("target", TARGETS)
def test_clang_links_the_library_on_every_generation(gpu, devlib):
    hold_second_results(gpu, devlib(gpu.target))


@pytest.mark.conformance
@pytest.mark.parametrize("target", ["gfx600", "gfx950"])
def test_packed_and_complex_arguments_cross_the_call(gpu, devlib):
    source = """
        half2 __ocml_frexp_2f16(half2, private int2 *), __ocml_pown_2f16(half2, int2);
        short2 __ocml_signbit_2f16(half2);
        double2 __ocml_csqrt_f64(double2);
        float __ocml_cabs_f32(float2), __ocml_cvtrtp_f32_s32(int);
        kernel void k(global float2 *x) {
            half2 h = __builtin_convertvector(x[0], half2);
            int2 n;
            x[1] = __builtin_convertvector(__ocml_frexp_2f16(h, &n), float2);
            x[2] = __builtin_convertvector(__ocml_pown_2f16(h, n), float2);
            x[3] = __builtin_convertvector(__ocml_signbit_2f16(h), float2);
            double2 z = __builtin_convertvector(x[0], double2);
            x[4] = __builtin_convertvector(__ocml_csqrt_f64(z), float2);
            x[5] = (float2)(__ocml_cabs_f32(x[0]), __ocml_cvtrtp_f32_s32((n.x << 23) + 1));
        }
    """
    x = gpu.to_device(np.float32([[-3, 4]] * 6))
    gpu.load(linked(source, gpu.target, devlib(gpu.target)))["k"].launch(1, 1, (x,))
    assert x.numpy()[1:].tolist() == [[-0.75, 0.5], [9, 64], [-1, 0], [1, 2], [5, 2**24 + 2]]


def signatures(library):
    text = run_tool(
        CLANG,
        "-target",
        "amdgcn-amd-amdhsa",
        "-nogpulib",
        "-O0",
        "-S",
        "-emit-llvm",
        library,
        "-o",
        "-",
    )
    kind = r"<2 x \w+>|\b(?:half|float|double|[si]\d+)\b|ptr addrspace\(\d\)"
    heads = re.findall(r"^define (.*)@(__ocml_\w+)(\(.*)", re.sub(r"range\(.*?\)", "", text), re.M)
    return {name: re.findall(kind, result + parameters) for result, name, parameters in heads}


@pytest.mark.conformance
def test_names_and_signatures_are_those_of_rocms_own_library(devlib):
    ours, theirs = signatures(devlib("gfx950")), signatures(ROCM_6 / "lib/amdgcn/bitcode/ocml.bc")
    assert len(theirs) > 500
    # remquo2 is a helper of remquo, which ocml.h does not declare.
    assert {n: s for n, s in theirs.items() if ours.get(n) != s and "remquo2" not in n} == {}


def test_a_bad_target_or_wave_size_is_refused_and_nothing_is_written(tmp_path):
    for options, message in (["gfx1"], "gfx1"), (["gfx900", "--wave-size", "32"], "no waves of 32"):
        result = CliRunner().invoke(
            main, ["devlib", "-o", str(tmp_path / "a.bc"), "--gpu", *options]
        )
        assert result.exit_code == 1
        assert message in result.output
    assert not list(tmp_path.iterdir())
