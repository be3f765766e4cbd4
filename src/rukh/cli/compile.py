"""`rukh compile`: the kernels of a Python file, as a code object."""

import ast
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

import click

from rukh.cli.machines import choose_target, target_option, wave_size_option
from rukh.cli.outputs import refuse_overwriting, writing
from rukh.errors import RukhError
from rukh.text import printable


def _definition(text: str) -> tuple[str, Any]:
    from rukh import lang

    name, _, value = (part.strip() for part in text.partition("="))
    kind = getattr(lang, value.rstrip("* "), None)
    if isinstance(kind, type) and hasattr(kind, "bits"):
        return name, lang.pointer_to(kind) if value.endswith("*") else kind
    try:
        return name, ast.literal_eval(value)
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
        raise RukhError(
            f"-D {printable(text[:100])}: give PARAMETER=VALUE, "
            "with a type such as u32 or f32*, or a Python literal"
        ) from None


def _run(file: Path) -> dict[str, Any]:
    """As `python FILE` would, but without its `if __name__ == "__main__"` part."""
    folder = str(file.resolve().parent)
    sys.path.insert(0, folder)
    try:
        return runpy.run_path(str(file))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f" at line {frame.lineno}" for frame in frames if frame.filename == str(file)]
        reason = "".join(traceback.format_exception_only(error)).rstrip()
        raise RukhError(
            f"running {printable(file)} fails{''.join(lines[-1:])}:\n{reason}"
        ) from None
    finally:
        sys.path.remove(folder)


@click.command("compile")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@target_option
@click.option("-o", "--output", type=Path, help="Default: FILE's name with .hsaco.")
@click.option("--kernel", "names", metavar="NAME", multiple=True, help="Default: all in FILE.")
@click.option(
    "-D",
    "definitions",
    metavar="PARAMETER=VALUE",
    multiple=True,
    help="A parameter's type, such as u32 or f32*, or a compile-time parameter's value.",
)
@wave_size_option
def compile_file(
    file: Path,
    gpu: str | None,
    output: Path | None,
    names: tuple[str, ...],
    definitions: tuple[str, ...],
    wave_size: int | None,
) -> None:
    """Compile the kernels of a Python file to a code object."""
    from rukh.lang.compiler import KernelFunction, compile_together

    target, arguments = choose_target(gpu), dict(map(_definition, definitions))
    output = output or Path(f"{file.stem}.hsaco")
    refuse_overwriting("the output", output, [file])

    found = {name: value for name, value in _run(file).items() if isinstance(value, KernelFunction)}
    imported = (
        getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()]
    )
    refuse_overwriting("the output", output, filter(None, imported))
    if not found:
        raise RukhError(f"{printable(file)} defines no @rukh.kernel")
    for name in names:
        if name not in found:
            raise RukhError(f"{printable(file)} has no kernel {name!r}; it has {', '.join(found)}")
    chosen = dict.fromkeys(found[name] for name in names or found)
    kernels = [function.options(wave_size=wave_size) for function in chosen]
    code = compile_together(kernels, target, arguments)
    with writing(output):
        output.write_bytes(code)
