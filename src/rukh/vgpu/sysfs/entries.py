"""The kinds of entry in the tree."""

import posixpath
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias


class Link(NamedTuple):
    """A symbolic link."""

    target: str  # an absolute path

    def text(self, path: str) -> str:
        """What the link at that path holds. Those of sysfs are all relative, and end in a name."""
        folder, name = posixpath.split(self.target)
        return posixpath.join(posixpath.relpath(folder, posixpath.dirname(path)), name)


class Shared(dict[str, "Entry"]):
    """A folder that also has the host's entries, but for those whose names start with `hiding`."""

    def __init__(self, entries: "Mapping[str, Entry]", hiding: tuple[str, ...] = ()) -> None:
        super().__init__(entries)
        self.hiding = hiding


Folder: TypeAlias = dict[str, "Entry"]
# A string or a number is a file of one line, and bytes are a file's exact contents.
Value: TypeAlias = str | int | bytes | Link | Folder
# A function is called whenever its entry is looked up.
Entry: TypeAlias = Value | Callable[[], Value]


def value_of(entry: Entry) -> Value:
    return entry() if callable(entry) else entry
