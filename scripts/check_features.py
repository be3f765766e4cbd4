"""Fails if code outside the target table and the decoder tells targets apart by version."""

import ast
import re
import sys
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src" / "rukh"
ALLOWED = SOURCE / "targets", SOURCE / "isa" / "decode"
VERSION = re.compile(r"\bIsa\.|\.(isa|gfx_target_version)\b|(target|[)\]])\.version|\.version\[")


def uses_a_version(node: ast.AST) -> bool:
    if isinstance(node, ast.Compare):
        return bool(VERSION.search(ast.unparse(node)))
    return isinstance(node, ast.Attribute) and node.attr == "major"


def main() -> None:
    found = [
        f"{path}:{node.lineno}: ask for a feature of targets/features.py, not for a version"
        for path in sorted(SOURCE.rglob("*.py"))
        if not any(map(path.is_relative_to, ALLOWED))
        for node in ast.walk(ast.parse(path.read_text()))
        if uses_a_version(node)
    ]
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
