"""Turns a translated kernel's LLVM IR into PTX."""

import re
from functools import cache
from pathlib import Path
from string import Template

from rukh.engine.cuda import abi
from rukh.engine.cuda._native import lib
from rukh.engine.cuda.callers import Caller, search
from rukh.ir.block import Space
from rukh.llvm.backend import optimized, target

_TRIPLE, _ARCHITECTURE, _VERSION = "nvptx64-nvidia-cuda", "sm_80", "+ptx78"


@cache
def support(wave_size: int, local_bytes: int) -> str:
    names: dict[str, object] = {**abi.offsets("rukh_parameters"), **abi.FRAME_OFFSETS}
    names |= {each.name: each.value for kind in (abi.Request, Space) for each in kind}
    names |= {"ASKED": lib.RUKH_ASKED, "REFUSED": lib.RUKH_REFUSED, "search": search("x", "n", "z")}
    first, second = (abi.local_scratch(half, local_bytes) for half in (0, 1))
    names |= {"local_bytes": local_bytes, "local_start": first, "local_pitch": second - first}
    template = Template(Path(__file__).with_name("support.ptx").read_text())
    declarations = ".extern .shared .align 16 .b8 lds[];\n"
    return declarations + template.substitute(names, wave_size=wave_size)


def to_ptx(text: str, wave_size: int, local_bytes: int) -> str:
    machine = target(_TRIPLE).create_target_machine(_ARCHITECTURE, _VERSION, opt=2)
    with machine, optimized(text, machine, 1) as module:
        ptx = machine.emit_assembly(module)
    head, entry, body = re.sub(r"\s*//.*", "", ptx).partition(".visible .entry")
    # Knowing that a warp never diverges, ptxas leaves out the code that would reconverge it.
    body = re.sub(r"\bbra\b(?!\.)", "bra.uni", body)
    frames = abi.local_scratch(wave_size // abi.WARP if local_bytes else 0, local_bytes)
    body = body.replace("{", f"{{ .local .align 16 .b8 frame[{frames}];", 1)
    called = sorted(set(re.findall(r"serve_([\d_]+)", body)))
    callers = (Caller(*map(int, each.split("_"))).definition(local_bytes) for each in called)
    return f"{head}\n{support(wave_size, local_bytes)}{''.join(callers)}{entry}{body}"
