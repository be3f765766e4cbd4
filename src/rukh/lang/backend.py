"""From IR to machine code, through LLVM's AMDGPU back end."""

import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from subprocess import PIPE, Popen

import llvmlite.binding as llvm

from rukh import forks
from rukh.errors import CompileError
from rukh.lang import linker
from rukh.lang.builder import Builder
from rukh.llvm import backend
from rukh.settings import Settings

_TRIPLE = "amdgcn-amd-amdhsa"


def target_machine(processor: str, wave_size: int, level: int = 2) -> llvm.TargetMachine:
    features = f"+wavefrontsize{wave_size}"
    return backend.target(_TRIPLE).create_target_machine(processor, features, level, "pic", "small")


@contextmanager
def _optimized(
    text: str, processor: str, wave_size: int
) -> Iterator[tuple[llvm.ModuleRef, llvm.TargetMachine]]:
    with target_machine(processor, wave_size) as machine, ExitStack() as stack:
        try:
            module = stack.enter_context(backend.optimized(text, machine, 2))
        except RuntimeError as error:
            raise CompileError(f"LLVM refuses the code: {str(error).strip()}") from None
        yield module, machine


def _compile(text: str, processor: str, wave_size: int) -> bytes:
    with _optimized(text, processor, wave_size) as (module, machine):
        return linker.link(machine.emit_object(module))


def _compile_apart(text: str, processor: str, wave_size: int, suspects: set[str]) -> bytes:
    """LLVM ends the process when it meets an intrinsic that the target lacks."""
    program = f"from {__name__} import serve; serve({processor!r}, {wave_size})"
    command = [sys.executable, "-P", "-c", program]
    with forks.starting_process:
        child = Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    with child:
        # A pickle marks its own end. The pipe has none while the child of a fork keeps it open.
        code, log = child.communicate(pickle.dumps(text))
    if child.returncode:
        reason = "\n".join(log.decode(errors="replace").splitlines()[:3])
        names = " or ".join(sorted(suspects))
        raise CompileError(f"LLVM cannot compile {names} for {processor}: {reason}")
    return code


def code_object(code: Builder) -> bytes:
    """The cache's key is the IR itself, so it misses whenever anything that matters changes."""
    version = backend.source_digest("lang/backend.py", "lang/linker.py")
    disk, text = Settings.from_environment().cache.section(version), code.text()
    data = disk.get(text.encode())
    if data is None:
        job = text, code.target.name, code.wave_size
        data = _compile_apart(*job, code.unchecked) if code.unchecked else _compile(*job)
        disk.put(text.encode(), data)
    return data


def library_bitcode(code: Builder) -> bytes:
    with _optimized(code.text(), code.target.name, code.wave_size) as (module, _):
        # Only now, or the optimiser would have dropped them as unused.
        for function in module.functions:
            if not function.is_declaration:
                function.linkage = "linkonce_odr"
        return bytes(module.as_bitcode())


def serve(processor: str, wave_size: int) -> None:
    """The other process's side of `_compile_apart`."""
    try:
        sys.stdout.buffer.write(_compile(pickle.load(sys.stdin.buffer), processor, wave_size))
    except CompileError as refusal:
        sys.exit(str(refusal))
