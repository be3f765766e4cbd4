"""Turns a translated kernel's LLVM IR into PTX."""

import re
from ctypes import sizeof
from functools import cache
from pathlib import Path
from string import Template

import llvmlite.binding as llvm

from rukh.engine.cuda import abi
from rukh.isa.trace import Space

SYMBOL = "kernel"
LEAST_CAPABILITY = 8, 0  # for bf16 on tensor cores
_TRIPLE, _ARCHITECTURE, _VERSION = "nvptx64-nvidia-cuda", "sm_80", "+ptx78"


@cache
def support(wave_size: int) -> str:
    names = abi.offsets(abi.Parameters) | abi.offsets(abi.Frame)
    names |= {each.name: each.value for kind in (abi.Request, abi.State, Space) for each in kind}
    template = Template(Path(__file__).with_name("support.ptx").read_text())
    declarations = ".extern .shared .align 16 .b8 lds[];\n"
    return declarations + template.substitute(names, wave_size=wave_size)


@cache
def _target() -> llvm.Target:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(_TRIPLE)


def to_ptx(text: str, wave_size: int) -> str:
    machine = _target().create_target_machine(_ARCHITECTURE, _VERSION, opt=2)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
        module.verify()
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1))
        builder.getModulePassManager().run(module, builder)
        ptx = machine.emit_assembly(module)
    head, entry, body = re.sub(r"\s*//.*", "", ptx).partition(".visible .entry")
    # Knowing that a warp never parts, ptxas leaves out the code that would bring it together.
    body = re.sub(r"\bbra\b(?!\.)", "bra.uni", body)
    body = body.replace("{", f"{{ .local .align 16 .b8 frame[{sizeof(abi.Frame)}];", 1)
    return f"{head}\n{support(wave_size)}{entry}{body}"
