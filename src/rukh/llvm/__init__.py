"""What every user of llvmlite shares: its lock, and its optimiser."""

from llvmlite import binding
from llvmlite.binding.newpassmanagers import NewPassManager

from rukh import forks

# llvmlite takes this reentrant lock for each call. Holding it keeps all other threads out of LLVM.
lock = binding.ffi.lib._lock
forks.wait_for(lock)


def optimize(module: binding.ModuleRef, machine: binding.TargetMachine, level: int) -> None:
    """Runs LLVM's standard passes for a level from 0 to 3."""
    with (
        binding.create_pipeline_tuning_options(level) as options,
        binding.create_pass_builder(machine, options) as builder,
        builder.getModulePassManager() as passes,
    ):
        try:
            passes.run(module, builder)
        finally:
            # Closing it frees nothing, since its first base class hides this method.
            NewPassManager._dispose(passes)
            passes.detach()
