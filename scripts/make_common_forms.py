"""Lists the forms of instruction whose handlers are built with the package.

python -m scripts.make_common_forms

They are those that clang makes of the benchmarks' kernels, and of more than one random program.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from rukh.cli.code import stretches
from rukh.codeobj.code_object import CodeObject
from rukh.engine.cpu.prebuilding import FORMS
from rukh.ir.block import Unsupported
from rukh.isa.decode import decode
from rukh.isa.form import bind
from rukh.isa.mode import USUAL_MODE, WaveContext
from rukh.isa.operands import Form
from rukh.targets import TARGETS, Target
from tests.support import random_kernels, speculating
from tests.support.toolchain import compile_opencl

BENCH = Path(__file__).parents[1] / "bench"
NAMES = "gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1151", "gfx1201"
HEAD = "# An instruction of each common form, by mnemonic. Made by scripts/make_common_forms.py."
SEEDS = [seed for seed in range(32) if seed % 8 in (0, 2, 3)]  # with the target's own wave size


def forms_in(code_object: bytes, target: Target) -> dict[Form, bytes]:
    found, context = {}, WaveContext(target, target.wave_size, USUAL_MODE)
    for stretch in stretches(CodeObject(code_object), target):
        offset = 0
        while stretch.name and stretch.wave_size == target.wave_size and offset < len(stretch.code):
            instruction = decode(target, stretch.code, offset, target.wave_size)
            try:
                code = bytes(stretch.code[offset : offset + instruction.size])
                found.setdefault(bind(instruction, context).form, code)
            except Unsupported:
                pass
            offset += instruction.size
    return found


def lines(target: Target) -> Iterator[str]:
    source = "".join((BENCH / name).read_text() for name in ("kernels.cl", "assorted.cl"))
    examples = forms_in(compile_opencl(source, target.name, "-O3", "-w"), target)
    users = Counter(dict.fromkeys(examples, 2))
    for seed in SEEDS:
        programs = random_kernels.Program(seed), speculating.Program(seed)
        for built in random_kernels.build(programs[0], target.name), programs[1].build(target.name):
            found = forms_in(built, target)
            examples = found | examples
            users.update(found.keys())
    by_name = defaultdict[str, list[str]](list)
    for form in (form for form, count in users.items() if count > 1):
        by_name[form.parts[0].name].append(examples[form].hex())
    yield f"\n[{target.name}]"
    yield from (f'{name} = "{" ".join(sorted(codes))}"' for name, codes in sorted(by_name.items()))


if __name__ == "__main__":
    tables = (line for name in NAMES for line in lines(TARGETS[name]))
    FORMS.write_text("\n".join([HEAD, *tables]) + "\n")
