"""Turns a translated kernel's LLVM IR into PTX."""

import re
from ctypes import sizeof
from functools import cache
from pathlib import Path
from string import Template
from typing import NamedTuple

from rukh.engine.cuda import abi
from rukh.ir.block import Space
from rukh.llvm.backend import optimized, target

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


class Caller(NamedTuple):
    """A function that fills in a `Frame` for each half of a wave, and calls `serve` on them. With
    those stores at each access instead, ptxas takes several times as long.

    It takes the frames, the site, and a constant for all addresses; then each half's address,
    length and data.
    """

    kind: int  # of the first half
    halves: int
    data: int  # words for each half
    results: int

    @property
    def name(self) -> str:
        return "serve_" + "_".join(map(str, self))

    @property
    def result(self) -> str:
        return f".param .align 16 .b8 result[{4 * self.halves * self.results}]"

    def definition(self) -> str:
        at, kind = abi.offsets(abi.Frame), abi.Kind.unpack(self.kind)
        bits = 64 if kind.space is Space.GLOBAL else 32
        given = [".reg .b32 frames", ".reg .b32 site", f".reg .b{bits} constant"]
        before, calls, after = [".reg .b32 word; .reg .b64 wide;"], [], []
        for half in range(self.halves):
            frame, words = half * sizeof(abi.Frame), [f"data{half}{n}" for n in range(self.data)]
            given += [f".reg .b{bits} address{half}"]
            given += [f".reg .b32 {name}" for name in (f"length{half}", *words)]
            fields = {at["data"] + 4 * n: word for n, word in enumerate(words)}
            fields[at["kind"]] = str(kind._replace(half=kind.half + half).pack())
            fields |= {at["site"]: "site", at["length"]: f"length{half}"}
            before += [f"st.local.b32 [frames+{frame + n}], {x};" for n, x in fields.items()]
            total = "wide" if bits == 64 else "word"
            before.append(f"add.s{bits} {total}, address{half}, constant;")
            if bits == 32:
                before.append("cvt.u64.u32 wide, word;")
            before.append(f"st.local.b64 [frames+{frame + at['address']}], wide;")
            calls.append(f"add.u32 word, frames, {frame}; call.uni serve, (word);")
            for n in range(self.results):
                after.append(f"ld.local.b32 word, [frames+{frame + at['data'] + 4 * n}];")
                after.append(f"st.param.b32 [result+{4 * (half * self.results + n)}], word;")
        returns = f"({self.result}) " if self.results else ""
        head = f".func {returns}{self.name}({', '.join(given)})"
        return "\n".join([head, "{", *before, *calls, *after, "ret;", "}\n"])


def to_ptx(text: str, wave_size: int) -> str:
    machine = target(_TRIPLE).create_target_machine(_ARCHITECTURE, _VERSION, opt=2)
    with machine, optimized(text, machine, 1) as module:
        ptx = machine.emit_assembly(module)
    head, entry, body = re.sub(r"\s*//.*", "", ptx).partition(".visible .entry")
    # Knowing that a warp never diverges, ptxas leaves out the code that would reconverge it.
    body = re.sub(r"\bbra\b(?!\.)", "bra.uni", body)
    body = body.replace("{", f"{{ .local .align 16 .b8 frame[{2 * sizeof(abi.Frame)}];", 1)
    called = sorted(set(re.findall(r"serve_([\d_]+)", body)))
    callers = "".join(Caller(*map(int, each.split("_"))).definition() for each in called)
    return f"{head}\n{support(wave_size)}{callers}{entry}{body}"
