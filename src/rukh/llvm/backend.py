"""The set-up of LLVM, for every target: its lock, target machines, parser and optimiser."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from rukh import forks
from rukh.cache import digest

# llvmlite takes this reentrant lock for each call. Holding it keeps all other threads out of LLVM.
lock = llvm.ffi.lib._lock
forks.wait_for(lock)


@cache
def target(triple: str) -> llvm.Target:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    return llvm.Target.from_triple(triple)


def optimize(module: llvm.ModuleRef, machine: llvm.TargetMachine, level: int) -> None:
    """Runs LLVM's standard passes for a level from 0 to 3."""
    with (
        llvm.create_pipeline_tuning_options(level) as options,
        llvm.create_pass_builder(machine, options) as builder,
        builder.getModulePassManager() as passes,
    ):
        try:
            passes.run(module, builder)
        finally:
            # Closing it frees nothing, since its first base class hides this method.
            NewPassManager._dispose(passes)
            passes.detach()


@contextmanager
def parsed(text: str) -> Iterator[llvm.ModuleRef]:
    """A verified module, in a context of its own. Bad IR raises `RuntimeError`."""
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        yield module


@contextmanager
def optimized(text: str, machine: llvm.TargetMachine, level: int) -> Iterator[llvm.ModuleRef]:
    """Like `parsed`, and optimised for the machine."""
    header = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    with parsed(header + text) as module:
        optimize(module, machine, level)
        yield module


@cache
def source_digest(*patterns: str) -> bytes:
    """For a cache's key: llvmlite's version, this package, and the files that match in Rukh's."""
    root = Path(__file__).parents[1]
    paths = sorted(path for pattern in ("llvm/*.py", *patterns) for path in root.glob(pattern))
    return digest(llvmlite.__version__.encode(), *map(Path.read_bytes, paths))
