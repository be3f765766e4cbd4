"""Tools written in Python, which replace entries of the runtime as C tools do those of ROCr."""

import runpy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rukh.hsa.environment import Environment
from rukh.hsa.status import guarded
from rukh.text import say


def is_python(tool: str) -> bool:
    return tool.endswith(".py")


class Table:
    """Each attribute is a function of the runtime. Assigning one replaces it for every caller."""

    _places: Mapping[str, tuple[object, str]]  # each entry's object, and its method's name

    def __init__(self, places: Mapping[str, tuple[object, str]]) -> None:
        vars(self)["_places"] = places

    def __dir__(self) -> list[str]:
        return list(self._places)

    def _place(self, name: str) -> tuple[object, str]:
        if name not in self._places:
            raise AttributeError(f"the table has no {name!r}, only {', '.join(dir(self))}")
        return self._places[name]

    def __getattr__(self, name: str) -> Any:
        return getattr(*self._place(name))

    def __setattr__(self, name: str, function: Callable[..., object]) -> None:
        setattr(*self._place(name), function)


def _restore(table: Table, entries: Mapping[str, object]) -> None:
    for name, function in entries.items():
        if getattr(table, name) != function:
            setattr(table, name, function)


@contextmanager
def python_tools(table: Table, environment: Environment) -> Iterator[list[str]]:
    """Starts the .py files in HSA_TOOLS_LIB, each once, and gives the names of those that fail."""
    names = {Path(name).resolve(): name for name in environment.tools if is_python(name)}
    failed: list[str] = []
    with ExitStack() as started:
        for path, name in names.items():
            entries = {entry: getattr(table, entry) for entry in dir(table)}
            try:
                tool = runpy.run_path(str(path))
                if "on_load" not in tool:
                    raise AttributeError("it has no function on_load(table, failed)")
                if tool["on_load"](table, tuple(failed)) is not False:
                    started.callback(_restore, table, entries)
                    started.callback(guarded, tool.get("on_unload", lambda: None))
                    continue
            except Exception as error:
                if environment.report_tool_failures:
                    cause = f"{type(error).__name__}: {error}"
                    say(f"the tool {name!r} failed to load: {cause}")
            _restore(table, entries)
            failed.append(name)
        yield failed
