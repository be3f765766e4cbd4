"""Finding a function's syntax tree, and pointing at a place in it."""

import ast
import linecache
from functools import cached_property, lru_cache
from types import CodeType

from rukh.errors import CompileError

Definition = ast.FunctionDef | ast.Lambda


class Source:
    def __init__(self, path: str, lines: tuple[str, ...]) -> None:
        self.path = path
        self._lines = lines

    @cached_property
    def _definitions(self) -> dict[tuple[str, int], list[Definition]]:
        found: dict[tuple[str, int], list[Definition]] = {}
        for node in ast.walk(ast.parse("".join(self._lines), self.path)):
            if isinstance(node, ast.FunctionDef):
                first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
                found[node.name, first] = [node]
            elif isinstance(node, ast.Lambda):
                found.setdefault(("<lambda>", node.lineno), []).append(node)
        return found

    def find(self, code: CodeType) -> Definition | None:
        candidates = self._definitions.get((code.co_name, code.co_firstlineno), [])
        if len(candidates) < 2:
            return next(iter(candidates), None)
        # Of the lambdas on one line, it is the innermost whose body holds all the instructions.
        spans = [
            ((line, column), (end_line, end_column))
            for line, end_line, column, end_column in code.co_positions()
            if line and end_line and column is not None and end_column
        ]
        for node in reversed(candidates):
            assert isinstance(node.body, ast.expr)
            start = node.body.lineno, node.body.col_offset
            end = node.body.end_lineno or 0, node.body.end_col_offset or 0
            if spans and all(start <= first and last <= end for first, last in spans):
                return node
        return None

    def error(self, node: ast.stmt | ast.expr | ast.arg, message: str) -> CompileError:
        line = self._lines[node.lineno - 1].rstrip().encode()
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        before, marked = line[: node.col_offset].decode(), line[node.col_offset : end].decode()
        shown = f"    {line.decode().lstrip()}\n    {' ' * len(before.lstrip())}{'^' * len(marked)}"
        text = f"{self.path}:{node.lineno}:{len(before) + 1}: {message}\n{shown}"
        return CompileError(text, file=self.path, line=node.lineno)


_source = lru_cache(maxsize=128)(Source)
_specs: dict[str, object] = {}  # by path; each import or reload of a module makes a new one


def source_of(code: CodeType, namespace: dict[str, object]) -> Source:
    """The file is read again only once its module has been, since it may be edited meanwhile."""
    path, spec = code.co_filename, namespace.get("__spec__")
    if _specs.get(path) is not spec:
        linecache.checkcache(path)
        _specs[path] = spec
    return _source(path, tuple(linecache.getlines(path, namespace)))


def assigned_names(nodes: list[ast.AST]) -> list[str]:
    """The variables that these statements assign, leaving out those of scopes within them."""
    names: dict[str, None] = {}
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names[node.id] = None
        elif isinstance(node, ast.FunctionDef):
            names[node.name] = None
        elif not isinstance(node, ast.Lambda | ast.comprehension):
            names |= dict.fromkeys(assigned_names(list(ast.iter_child_nodes(node))))
    return list(names)
