import re
import subprocess
import sys

import msgpack
import pytest

from rukh.codeobj.code_object import CodeObject
from rukh.codeobj.descriptor import KernelDescriptor
from rukh.codeobj.metadata import kernel_records
from rukh.codeobj.target_id import TargetId
from rukh.errors import CodeObjectError
from rukh.targets import GENERIC_ELF_MACHINES
from tests.codeobj.samples import GLOBALS
from tests.support.toolchain import assemble, assemble_kernel, compile_hip, compile_opencl, run_tool

SCALE = """
__attribute__((reqd_work_group_size(8, 4, 2)))
kernel void scale(global float *data, char c, double factor, local int *shared) {
  data[0] *= factor + c + shared[0];
}
"""


@pytest.mark.parametrize("version", [4, 5, 6])
def test_metadata_of_each_version(version):
    code = CodeObject(compile_opencl(SCALE, "gfx90a", f"-mcode-object-version={version}"))
    kernel = code.kernel("scale")
    assert (code.version, list(code.kernel_names)) == (version, ["scale"])
    assert [(a.kind, a.offset, a.size, a.type_name) for a in kernel.arguments if not a.hidden] == [
        ("global_buffer", 0, 8, "float*"),
        ("by_value", 8, 1, "char"),
        ("by_value", 16, 8, "double"),
        ("dynamic_shared_pointer", 24, 4, "int*"),
    ]
    assert (kernel.required_group_size, kernel.max_group_size) == ((8, 4, 2), 64)


def test_metadata_may_have_integer_keys():
    """As rocBLAS's hand-written DGEMM kernels for gfx90a do."""
    kernel = {".name": "gemm", "custom.config": {"AssertSizeMultiple": {3: 32}}}
    note = memoryview(msgpack.packb({"amdhsa.kernels": [kernel]}))
    assert kernel_records(note) == {"gemm": kernel}


def test_descriptor_has_what_the_assembler_was_told():
    data = assemble_kernel("", "gfx942", buffers=3, lds=512, scratch=48, vgprs=16)
    code = CodeObject(data)
    descriptor = code.descriptor("test.kd")
    assert descriptor.group_segment_fixed_size == 512
    assert descriptor.private_segment_fixed_size == 48
    assert descriptor.kernarg_size == 24
    entry = code.symbols["test.kd"].value + descriptor.kernel_code_entry_byte_offset
    assert entry == code.symbols["test"].value
    assert descriptor.compute_pgm_rsrc1 & 0x3F == 16 // 8 - 1  # granules of registers
    assert descriptor.compute_pgm_rsrc2 & 1 == 1  # has scratch
    assert descriptor.compute_pgm_rsrc3 & 0x3F == 16 // 4 - 1  # where accumulators begin
    assert descriptor.kernel_code_properties == 1 << 3  # wants the arguments' address


def test_short_descriptor():
    with pytest.raises(CodeObjectError, match="64 bytes, not 63"):
        KernelDescriptor.parse(bytes(63))


def test_descriptor_module_does_not_load_the_elf_library():
    script = "import sys, rukh.codeobj.descriptor; sys.exit('elftools' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_symbols_agree_with_readelf(tmp_path):
    data = compile_hip(GLOBALS, "gfx90a")
    (tmp_path / "code").write_bytes(data)
    listing = run_tool("llvm-readelf-22", "--dyn-syms", tmp_path / "code")
    rows = re.findall(r": (\w{16}) +(\d+) (\w+) +GLOBAL .* (\S+)$", listing, re.MULTILINE)
    assert len(rows) >= 5
    assert {name: (s.value, s.size) for name, s in CodeObject(data).symbols.items()} == {
        name: (int(value, 16), int(size)) for value, size, _, name in rows
    }


def test_relocations():
    source = """
    .data
    .globl table, here
    .weak optional
    table: .quad local + 8, here + 1, optional
    local: .long 0
    here: .long 0
    """
    code = CodeObject(assemble(source, "gfx90a"))
    base, table = 0x7F12_0000_0000, code.symbols["table"].value
    patches = {r.address - table: int.from_bytes(r.patch(base), "little") for r in code.relocations}
    assert patches == {0: base + table + 24 + 8, 8: base + table + 28 + 1, 16: 0}


def test_undefined_symbol_is_named():
    code = CodeObject(assemble(".data\n.quad missing", "gfx90a", "-Wl,-z,undefs"))
    with pytest.raises(CodeObjectError, match="uses 'missing' but does not define it"):
        code.relocations[0].patch(0)


@pytest.mark.parametrize(
    "target",
    ["gfx600", "gfx90a:sramecc-:xnack+", "gfx942:xnack-", "gfx1201", *GENERIC_ELF_MACHINES],
)
def test_target_is_the_one_compiled_for(target):
    assert str(CodeObject(assemble("s_endpgm", target)).target) == target


@pytest.mark.parametrize(
    ("code", "gpu", "runs"),
    [
        ("gfx90a", "gfx90a:sramecc+:xnack-", True),
        ("gfx90a:xnack-", "gfx90a:sramecc+:xnack-", True),
        ("gfx90a:xnack+", "gfx90a:sramecc+:xnack-", False),
        ("gfx90a:sramecc-", "gfx90a:sramecc+:xnack-", False),
        ("gfx1030", "gfx1032", False),
        ("gfx10-3-generic", "gfx1032", True),
        ("gfx11-generic", "gfx1151", True),
        ("gfx9-generic", "gfx90a:sramecc+:xnack-", False),
        ("gfx9-4-generic:xnack-", "gfx950:sramecc+:xnack-", True),
    ],
)
def test_which_code_runs_where(code, gpu, runs):
    assert TargetId.parse(code).runs_on(TargetId.parse(gpu)) == runs


def test_unlinked_object():
    with pytest.raises(CodeObjectError, match="not linked"):
        CodeObject(compile_opencl(SCALE, "gfx90a", "-c"))


def test_old_version():
    data = bytearray(compile_opencl(SCALE, "gfx90a"))
    data[8] = 1
    with pytest.raises(CodeObjectError, match="version 3 is not supported"):
        CodeObject(bytes(data))
