"""Kernels as clang compiles them, less one instruction that they need.

What is needed is decided from the assembly's text or from the kernel's results, never by a check:

- Padding (`s_nop`, `s_wait_alu`, `s_waitcnt_depctr`) is needed if LLVM put it there, unless its
  neighbours are a pair for which AMD's manuals ask for none.
- A wait is needed if the instruction after it names the destination of a load that it counts,
  unless it begins a function that nothing calls.
- A barrier is needed if, with no checks, the kernel's results change in some order of its waves.
"""

import random
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

import rukh
from bench.suite import GROUP, Case, Suite
from tests.support.toolchain import CLANG, assemble, run_tool

TARGETS = ("gfx906", "gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201")
PADDED_TARGETS = tuple(target for target in TARGETS if target != "gfx1030")
SORTS = ("padding", "wait", "barrier")

_BENCH = Path(__file__).parents[2] / "bench"
_OWN = Path(__file__).with_suffix(".cl")
SUITE = Suite([_BENCH / "kernels.cl", _BENCH / "assorted.cl", _OWN])
_KERNEL = re.compile(r"(?ms)^KERNEL\((\w+), \w+\) \{(?:[^\n]*\}$|.*?^\})")
_BODIES = {found[1]: found[0] for found in _KERNEL.finditer(SUITE.source)}
_SCHEDULES = (None, 1)

_PADDING = ("s_nop", "s_wait_alu", "s_waitcnt_depctr")
_READS_A_MASK = ("v_cndmask_", "v_addc_", "v_subb")
_WAIT = re.compile(r"s_waitcnt |s_wait_(load|ds|km)cnt")
_VECTOR_LOAD = re.compile(r"(global|buffer|scratch|flat)_load")
_OTHER_LOAD = re.compile(r"s_(buffer_)?load|ds_(read|load|\w+_rtn|b?permute|swizzle)")


class Mutant(NamedTuple):
    sort: str
    case: Case
    target: str
    line: int  # of the assembly

    def __str__(self):
        lines = assembly(self.case.name, self.target)
        around = "; ".join(lines[self.line - 1 : self.line + 2])
        return f"{self.case.name} on {self.target}, without the middle of: {around}"

    @property
    def code_object(self):
        lines = list(assembly(self.case.name, self.target))
        if lines.pop(self.line).startswith("s_barrier_signal"):
            rest = enumerate(lines[self.line :], self.line)
            del lines[next(n for n, line in rest if line.startswith("s_barrier_wait"))]
        return assemble("\n".join(lines), self.target)


@cache
def assembly(name, target):
    """The lines for one kernel. Code is not stripped of its indent within the metadata."""
    source = _KERNEL.sub(lambda found: found[0] * (found[1] == name), SUITE.source)
    options = ("-x", "cl", "-cl-std=CL2.0", "-O3", "-w", "-S", "-fno-verbose-asm", "-nogpulib")
    machine = ("-target", "amdgcn-amd-amdhsa", f"-mcpu={target}")
    text = run_tool(CLANG, *options, *machine, "-", "-o", "-", stdin=source)
    return tuple(line.removeprefix("\t") for line in text.splitlines())


def original(case, target):
    return assemble("\n".join(assembly(case.name, target)), target)


def run(code_object, case, target, **options):
    """The output of one workgroup."""
    with rukh.open(target, **options) as gpu:
        arrays = [gpu.to_device(array) for array in _arrays(case)]
        gpu.load(code_object)[case.name].launch(1, GROUP, (*arrays, np.uint32(case.n)))
        return arrays[0].numpy().tobytes()


_arrays = cache(Case.arrays)


def _registers(text):
    found = re.findall(r"\b([vsa])(?:(\d+)|\[(\d+):(\d+)\])", text)
    return {
        (file, number)
        for file, only, first, last in found
        for number in range(int(only or first), int(only or last) + 1)
    }


def _beyond(lines, at, step, skipped):
    """The nearest instruction in one direction that is not among those skipped."""
    at += step
    while lines[at].startswith((".", *skipped)):
        at += step
    return lines[at]


def _pads(lines, at):
    if not lines[at].startswith("s_nop"):
        return lines[at].startswith(_PADDING)
    before, after = _beyond(lines, at, -1, _PADDING), _beyond(lines, at, 1, _PADDING)
    follows_packed = lines[at] == "s_nop 0" and before.startswith("v_pk_")
    return not (after.startswith(_READS_A_MASK) or follows_packed)


def _guards_a_register(lines, at):
    if not _WAIT.match(lines[at]):
        return False
    loads = [_VECTOR_LOAD] * bool(re.search("vmcnt|loadcnt", lines[at]))
    loads += [_OTHER_LOAD] * bool(re.search("kmcnt|dscnt", lines[at]))
    loaded = " ".join(line.split()[1] for line in lines for load in loads if load.match(line))
    user = _beyond(lines, at, 1, ("s_wait", "s_nop", "s_delay_alu", "s_clause"))
    return bool(_registers(loaded) & _registers(user))


def _is_barrier(lines, at):
    return lines[at] == "s_barrier" or lines[at].startswith("s_barrier_signal")


@cache
def _right_output(case, target):
    return run(original(case, target), case, target)


def _changes_results(mutant):
    case, target = mutant.case, mutant.target
    right = _right_output(case, target)
    try:
        return any(run(mutant.code_object, case, target, schedule=s) != right for s in _SCHEDULES)
    except rukh.KernelError:
        return True


def _is_needed(mutant):
    if mutant.sort == "barrier":
        return _changes_results(mutant)
    lines = assembly(mutant.case.name, mutant.target)
    begins_a_function = re.fullmatch(r"\w+:", lines[mutant.line - 1])
    return not begins_a_function or any(line.startswith("s_swappc") for line in lines)


def choose(sort, count, seed):
    """Each is from a random kernel, on a random target, at a random place."""
    chance, chosen = random.Random(f"{sort} {seed}"), {}
    is_site = {"padding": _pads, "wait": _guards_a_register, "barrier": _is_barrier}[sort]
    own = [case for case in SUITE.cases if f"KERNEL({case.name}," in _OWN.read_text()]
    synchronised = [case for case in SUITE.cases if "SYNC" in _BODIES[case.name]]
    pools = {"padding": [SUITE.cases, own], "wait": [SUITE.cases], "barrier": [synchronised]}[sort]
    while sum(chosen.values()) < count:
        case = chance.choice(chance.choice(pools))
        target = chance.choice(PADDED_TARGETS if sort == "padding" else TARGETS)
        lines = assembly(case.name, target)
        if sites := [at for at in range(len(lines)) if is_site(lines, at)]:
            mutant = Mutant(sort, case, target, chance.choice(sites))
            if mutant not in chosen:
                chosen[mutant] = _is_needed(mutant)
    return [mutant for mutant, is_needed in chosen.items() if is_needed]
