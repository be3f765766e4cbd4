"""The library has every overload that clang's own header declares."""

import re

import llvmlite.binding as llvm
import pytest

from rukh.opencl.compiler import builtins, frontend
from rukh.opencl.compiler.builtins import mangling
from tests.support.toolchain import CLANG, run_tool


@pytest.mark.conformance
@pytest.mark.parametrize(("target", "standard"), [("gfx600", "1.2"), ("gfx1100", "3.0")])
def test_every_overload_is_defined(target, standard):
    language = f"-mcpu={target}", *frontend._language(target, standard)
    clang = CLANG, "-x", "cl", "--target=amdgcn-amd-amdhsa", "-nogpulib", "-cl-no-stdinc", *language
    header = run_tool(*clang, "-include", "opencl-c.h", "-E", "-P", "-", stdin="")
    header = re.sub(r".*atomic_fetch_max.*uintptr_t.*", "", header)  # which repeat those of ulong
    source = re.sub(r"(\(\(overloadable\)\)[^;]*\));", r"\1 {}", header)
    text = run_tool(*clang, "-w", "-O0", "-S", "-emit-llvm", "-o", "-", "-", stdin=source)
    functions = [f for f in llvm.parse_assembly(text).functions if not f.is_declaration]
    assert len(functions) > 8000
    missing = []
    for function in functions:
        signature = tuple(map(str, function.global_value_type.elements))
        if definition := builtins.definition(function.name, signature, target):
            llvm.parse_assembly(definition).verify()
        else:
            missing.append(function.name)
    assert not missing


def test_a_generic_pointer_s_unwritten_space_counts_as_a_substitution():
    """As clang spells atomic_compare_exchange_strong_explicit for an int on gfx90a."""
    symbol = "_Z39atomic_compare_exchange_strong_explicitPVU7_AtomiciPii12memory_orderS4_"
    *_, success, failure = mangling.parameters(symbol)
    assert success == failure and not failure.space
