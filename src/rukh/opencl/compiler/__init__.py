"""From OpenCL C to code objects. docs/opencl-c.md is the manual.

clang makes bitcode, and a worker process adds the built-in functions, optimises and emits code.
It writes just those that are called, from their mangled names, in the kernel language. It is a
separate process because LLVM reports some errors, such as too much local memory, by exiting.
llvmlite cannot assemble, so clang emits a program that has inline assembly. The worker's result is
cached under a digest of the bitcode.

These functions may be called from several threads at once. A target is a name such as gfx90a.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rukh.opencl.compiler import frontend, workers
from rukh.opencl.compiler.errors import BinaryError, BuildError, NoCompilerError, OptionError
from rukh.opencl.compiler.frontend import available
from rukh.opencl.compiler.language import VERSIONS, extensions, features
from rukh.opencl.compiler.options import Generation, compile_options, makes_library
from rukh.opencl.compiler.printf import printf_header, printf_used, render_printf
from rukh.opencl.compiler.program import Compiled, Kind, load

__all__ = [
    "VERSIONS",
    "BinaryError",
    "BuildError",
    "Compiled",
    "Kind",
    "NoCompilerError",
    "OptionError",
    "available",
    "build",
    "compile",
    "extensions",
    "features",
    "link",
    "load",
    "printf_header",
    "printf_used",
    "render_printf",
]


def compile(
    source: bytes,
    target: str,
    options: str = "",
    headers: Mapping[str, bytes] | None = None,
    directory: str = ".",
) -> Compiled:
    """An object. Files that it includes are sought from `directory`, the client's own."""
    chosen = compile_options(options, directory)
    bitcode, log = frontend.to_bitcode(source, target, chosen, headers or {})
    return Compiled(Kind.OBJECT, target, units=(bitcode,), generation=chosen.generation, log=log)


def link(programs: Sequence[Compiled], target: str, options: str = "") -> Compiled:
    """An executable, or with `-create-library` a library, from objects and libraries."""
    library = makes_library(options)
    if not programs or any(not p.units or p.target != target for p in programs):
        raise BuildError(f"error: a link takes one or more objects or libraries for {target}\n")
    units = tuple(unit for program in programs for unit in program.units)
    generation = Generation(*map(all, zip(*(p.generation for p in programs), strict=True)))
    if library:
        return Compiled(Kind.LIBRARY, target, units=units, generation=generation)
    code, log = workers.generate(units, target, generation)
    return Compiled(Kind.EXECUTABLE, target, code=code, log=log)


def build(
    source: bytes | Compiled, target: str, options: str = "", directory: str = "."
) -> Compiled:
    """An executable, from source or from a program of any kind."""
    if isinstance(source, Compiled):
        compile_options(options, directory)
        return source if source.kind is Kind.EXECUTABLE else link([source], target)
    workers.prepare()  # which loads LLVM while clang runs
    compiled = compile(source, target, options, directory=directory)
    try:
        linked = link([compiled], target)
    except BuildError as error:
        raise BuildError(compiled.log + error.log) from None
    return replace(linked, log=compiled.log + linked.log)
