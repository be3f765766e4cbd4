"""Turns off CuPy's memory pools once it is imported, since it has no variable for that.

Under `rukh run --check`, any Python that the program starts finds this first on its path. So it
imports nothing of Rukh's, and then gives way to the `sitecustomize` that it hides, if there is one.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType


class _CupyFinder:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "cupy":
            return None
        position = sys.meta_path.index(self)
        del sys.meta_path[position]
        try:
            spec = importlib.util.find_spec(name)
        finally:
            sys.meta_path.insert(position, self)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_without_pools(cupy: ModuleType) -> None:
                execute(cupy)
                cupy.cuda.set_allocator(None)
                cupy.cuda.set_pinned_memory_allocator(None)

            spec.loader.exec_module = execute_without_pools  # type: ignore[method-assign, assignment]
        return spec


def _give_way() -> None:
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    own = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, own)


if __name__ == "sitecustomize":
    if os.environ.get("RUKH_CUPY_POOL") == "0":
        sys.meta_path.insert(0, _CupyFinder())
    _give_way()
