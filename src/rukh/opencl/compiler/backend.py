"""The worker's side: links bitcode with the built-in functions that it calls, and emits code."""

import pickle
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

import llvmlite.binding as llvm

from rukh.errors import CompileError
from rukh.lang import linker
from rukh.lang.backend import target_machine
from rukh.llvm.backend import optimize
from rukh.opencl.compiler import builtins, frontend
from rukh.opencl.compiler.builtins.mangling import readable
from rukh.opencl.compiler.builtins.printing import name_printf_calls
from rukh.opencl.compiler.errors import BuildError
from rukh.opencl.compiler.options import Generation
from rukh.targets import TARGETS

_OPTIONS = (
    "-amdgpu-internalize-symbols",  # only kernels are entered from outside
    "-amdgpu-simplify-libcall=0",  # it would call built-in functions that have not been made
)
_ATTRIBUTES = re.compile(r"^attributes #\d+ = \{ ", re.MULTILINE)
_ASSEMBLY = re.compile(r' asm (\w+ )*"[^"]')


def _read(unit: bytes, context: llvm.ContextRef, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    try:
        module = llvm.parse_bitcode(unit, context)
    except RuntimeError as error:
        hint = f"it must be from clang {frontend.NEWEST_CLANG} or older"
        raise CompileError(f"the bitcode cannot be read; {hint}: {error}") from None
    module.data_layout = str(machine.target_data)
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


def _flushing(module: str) -> str:
    """Every function gets the attribute, since LLVM inlines none whose mode differs."""
    return _ATTRIBUTES.sub(r'\g<0>"denormal-fp-math-f32"="preserve-sign,preserve-sign" ', module)


def _emit(module: llvm.ModuleRef, machine: llvm.TargetMachine, target: str, level: int) -> bytes:
    if missing := sorted(readable(value.name) for value in _undefined(module)):
        raise CompileError(f"the program uses {', '.join(missing)}, which nothing defines")
    if not _ASSEMBLY.search(str(module)):
        return bytes(machine.emit_object(module))
    code, log = frontend.to_object(module.as_bitcode(), target, level)  # llvmlite cannot assemble
    print(log, end="", file=sys.stderr, flush=True)
    return code


def generate(units: Sequence[bytes], target: str, generation: Generation) -> bytes:
    level = 2 if generation.optimize else 0
    with ExitStack() as stack:
        machine = stack.enter_context(target_machine(target, TARGETS[target].wave_size, level))
        context = stack.enter_context(llvm.create_context())

        def rewritten(edit: Callable[[str], str]) -> llvm.ModuleRef:
            return stack.enter_context(llvm.parse_assembly(edit(str(module)), context))

        module = stack.enter_context(_read(units[0], context, machine))
        for unit in units[1:]:
            module.link_in(_read(unit, context, machine))
        if any(value.name == "printf" for value in _undefined(module)):
            module = rewritten(name_printf_calls)
        _add_builtins(module, context, target)
        if generation.flush:
            module = rewritten(_flushing)
        optimize(module, machine, level)
        return linker.link(_emit(module, machine, target, level))


def _serve() -> None:
    """What is written to stderr is the log."""
    for option in _OPTIONS:
        llvm.set_option("rukh", option)
    while True:
        try:
            code = generate(*pickle.load(sys.stdin.buffer))
        except EOFError:
            return
        except (BuildError, CompileError, RuntimeError) as error:  # the last is llvmlite's
            code, prefix = None, "" if isinstance(error, BuildError) else "error: "
            print(prefix + str(error).strip(), file=sys.stderr, flush=True)
        pickle.dump(code, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
