"""The worker's side: links bitcode with the built-in functions that it calls, and emits code."""

import pickle
import sys
from collections.abc import Iterator, Sequence

import llvmlite.binding as llvm

from rukh.errors import CompileError
from rukh.lang import linker
from rukh.lang.backend import optimize, target_machine
from rukh.opencl.compiler import builtins
from rukh.opencl.compiler.builtins.mangling import readable
from rukh.opencl.compiler.builtins.printing import name_printf_calls
from rukh.opencl.compiler.frontend import NEWEST_CLANG
from rukh.targets import TARGETS

_OPTIONS = (
    "-amdgpu-internalize-symbols",  # only kernels are entered from outside
    "-amdgpu-simplify-libcall=0",  # it would call built-in functions that have not been made
)


def _read(unit: bytes, context: llvm.ContextRef) -> llvm.ModuleRef:
    try:
        module = llvm.parse_bitcode(unit, context)
    except RuntimeError as error:
        hint = f"it must be from clang {NEWEST_CLANG} or older"
        raise CompileError(f"the bitcode cannot be read; {hint}: {error}") from None
    for function in module.functions:
        # As in C99, a function that is only `inline` has no definition to call. Here it has.
        if function.linkage == llvm.Linkage.available_externally:
            function.linkage = "linkonce_odr"
    return module


def _undefined(module: llvm.ModuleRef) -> Iterator[llvm.ValueRef]:
    for value in (*module.functions, *module.global_variables):
        if value.is_declaration and not value.name.startswith("llvm."):
            yield value


def _add_builtins(module: llvm.ModuleRef, context: llvm.ContextRef, target: str) -> None:
    """Some of them call others."""
    seen: set[str] = set()
    while wanted := [f for f in _undefined(module) if f.is_function and f.name not in seen]:
        signatures = {f.name: tuple(map(str, f.global_value_type.elements)) for f in wanted}
        seen.update(signatures)
        for name, types in signatures.items():
            if text := builtins.definition(name, types, target):
                part = llvm.parse_assembly(text, context)
                part.triple, part.data_layout = module.triple, module.data_layout
                module.link_in(part)


def generate(units: Sequence[bytes], target: str, optimized: bool) -> bytes:
    level = 2 if optimized else 0
    machine = target_machine(target, TARGETS[target].wave_size, level)
    with machine, llvm.create_context() as context:
        modules = [_read(unit, context) for unit in units]
        try:
            for module in modules:
                module.data_layout = str(machine.target_data)
            for other in modules[1:]:
                modules[0].link_in(other)
            if any(function.name == "printf" for function in _undefined(modules[0])):
                text = name_printf_calls(str(modules[0]))
                modules.insert(0, llvm.parse_assembly(text, context))
            _add_builtins(modules[0], context, target)
            optimize(modules[0], machine, level)
            if missing := sorted(readable(value.name) for value in _undefined(modules[0])):
                raise CompileError(f"the program uses {', '.join(missing)}, which nothing defines")
            return linker.link(machine.emit_object(modules[0]))
        except RuntimeError as error:
            raise CompileError(str(error).strip()) from None
        finally:
            for module in modules:
                module.close()


def _serve() -> None:
    """What is written to stderr is the log."""
    for option in _OPTIONS:
        llvm.set_option("rukh", option)
    while True:
        try:
            code = generate(*pickle.load(sys.stdin.buffer))
        except EOFError:
            return
        except CompileError as error:
            code = None
            print(f"error: {error}", file=sys.stderr, flush=True)
        pickle.dump(code, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
