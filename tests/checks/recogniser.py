"""Asks LLVM's hazard recogniser what it puts between instructions.

An instruction is given as LLVM's machine IR, but with registers as assembly writes them, and
without the implicit operands that every vector instruction has.
"""

import re

from tests.support.toolchain import run_tool

_REGISTERS = re.compile(r"\b([vsa])(?:(\d+)\b|\[(\d+):(\d+)\])")
_PADDING = re.compile(
    r"[sv]_nop|s_waitcnt_depctr|s_wait_alu|s_mov_b32 null|v_mov_b32_e32 (\w+), \1$"
)
_FUNCTION = re.compile(r"(?ms)^f(\d+):.*?\n(.*?)^\ts_endpgm")


def _registers(found):
    first, last = int(found[2] or found[3]), int(found[2] or found[4])
    return "$" + "_".join(f"{found[1]}gpr{number}" for number in range(first, last + 1))


def _machine_ir(instruction):
    text = _REGISTERS.sub(_registers, instruction)
    if re.search(r"\bS_", text):
        return text
    comma = "," if " " in text else ""
    return f"{text}{comma} implicit $mode, implicit $exec"


def padded(sequences, target, wave_size=None, xnack=False):
    """Each sequence as lines of assembly, with whatever LLVM has added to it."""
    kernels = "".join(
        f"  define amdgpu_cs void @f{n}() {{ ret void }}\n" for n in range(len(sequences))
    )
    bodies = "".join(
        f"---\nname: f{n}\nbody: |\n  bb.0:\n"
        + "".join(f"    {_machine_ir(each)}\n" for each in (*sequence, "S_ENDPGM 0"))
        + "...\n"
        for n, sequence in enumerate(sequences)
    )
    features = ["+xnack" if xnack else "-xnack", *["+wavefrontsize64"] * (wave_size == 64)]
    text = run_tool(
        *("llc-22", "-x=mir", "-mtriple=amdgcn", f"-mcpu={target}", f"-mattr={','.join(features)}"),
        *("-start-before=post-RA-hazard-rec", "-amdgpu-enable-delay-alu=0", "-asm-verbose=0"),
        "-disable-symbolication",
        stdin=f"--- |\n{kernels}...\n{bodies}",
    )
    found = [re.findall(r"(?m)^\t(\w.*)", body) for _, body in _FUNCTION.findall(text)]
    assert len(found) == len(sequences)
    return found


def is_padding(line):
    return bool(_PADDING.match(line))


def wait_states(lines):
    return sum(int(line.split()[1], 0) + 1 for line in lines if line.startswith("s_nop"))
