"""Holds the rules of imports that import-linter cannot see.

Its graph has no extension modules and no imported names, and its rule against cycles passes over a
package's `__init__.py`.
"""

import ast
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp

SOURCE = Path(__file__).parents[1] / "src"
# The packages that have a `_native` module, each with any other package that may import it.
NATIVE = {
    "rukh.capi.opencl": (),
    "rukh.checks": (),
    "rukh.engine": (),
    "rukh.engine.cpu": (),
    "rukh.engine.cuda": (),
    "rukh.hsa": (),
    "rukh.kfd": (),
    "rukh.replay": (),
    "rukh.rpc": ("rukh.run",),
    "rukh.vgpu": (),
}


def is_within(name: str, *packages: str) -> bool:
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def imports(text: str) -> Iterator[tuple[int, str]]:
    """The line and the full name of each thing that is imported."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((node.lineno, prefix + alias.name) for alias in node.names)


def objection(importer: str, name: str) -> str | None:
    package, is_native, _ = f"{name}.".partition("._native.")
    if is_native and not (package in NATIVE and is_within(importer, package, *NATIVE[package])):
        return f"the native module of {package} is not for {importer}"
    is_private = is_within(name, "rukh.engine.cpu") and "._" in name
    if is_private and is_within(importer, "rukh.engine.cuda"):
        return f"{name} is private to the CPU engine"
    return None


def cycle() -> list[str]:
    graph = grimp.build_graph("rukh", exclude_type_checking_imports=True, cache_dir=None)
    edges = {each: graph.find_modules_directly_imported_by(each) - {each} for each in graph.modules}
    try:
        TopologicalSorter(edges).prepare()
    except CycleError as error:
        return [f"a cycle of files: {' -> '.join(reversed(error.args[1]))}"]
    return []


def main() -> None:
    found = cycle()
    for path in sorted(SOURCE.rglob("*.py")):
        importer = ".".join(path.relative_to(SOURCE).with_suffix("").parts)
        for line, name in imports(path.read_text()):
            if reason := objection(importer, name):
                found.append(f"{path}:{line}: {reason}")
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
