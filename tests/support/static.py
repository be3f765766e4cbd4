"""Applies the static checks to code objects and to lists of instructions."""

from functools import cache

from rukh.checks.static.reader import Reader
from rukh.cli.code import stretches
from rukh.codeobj.code_object import CodeObject
from rukh.isa.mode import DENORMALS, WaveContext
from rukh.targets import TARGETS
from tests.support.toolchain import assemble, disassemble


@cache
def reader(target, wave_size=None, xnack=False):
    facts = TARGETS[target]
    return Reader(WaveContext(facts, wave_size or facts.wave_size, DENORMALS), xnack)


def flaws_by_function(code_object, target, check, wave_size=None, xnack=False):
    code, reads, found = CodeObject(code_object), reader(target, wave_size, xnack), {}
    for stretch in stretches(code, TARGETS[target]):
        if stretch.name:
            is_kernel = f"{stretch.name}.kd" in code.symbols or not code.kernel_names
            flow = reads.whole(bytes(stretch.code), stretch.address, is_kernel)
            found[stretch.name] = list(reads.flaws(flow, check))
    return found


def assemble_functions(bodies, target, wave_size=None):
    """A code object with no descriptors, whose functions are `f0`, `f1` and so on."""
    text = "".join(
        f".globl f{n}\n.type f{n},@function\nf{n}:\n{body}\ns_endpgm\n.size f{n}, . - f{n}\n"
        for n, body in enumerate(bodies)
    )
    return assemble(text, target, wave_size=wave_size)


def flaws_of_each(bodies, target, check, wave_size=None, xnack=False):
    """Each body is a kernel's instructions."""
    code_object = assemble_functions(bodies, target, wave_size)
    found = flaws_by_function(code_object, target, check, wave_size, xnack)
    return [found[f"f{n}"] for n in range(len(bodies))]


def flawed_pairs(body, target, check, wave_size=None, xnack=False):
    """The mnemonics of each flaw's cause and victim. Semicolons may part the instructions."""
    body = body.replace(";", "\n")
    [flaws] = flaws_of_each([body], target, check, wave_size, xnack)
    texts = disassemble(assemble_functions([body], target, wave_size)) if flaws else {}
    return [(texts[flaw.cause].split()[0], texts[flaw.pc].split()[0]) for flaw in flaws]
