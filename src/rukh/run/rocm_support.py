"""Says when a program's ROCm is too old for a card, which ROCm itself never does."""

import mmap
import os
import re
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from rukh.kfd.procfs import mapped_file
from rukh.text import printable
from rukh.vgpu import Gpu

# Each has a table of the targets that it supports, by name, and leaves out any other card.
_LIBRARIES = re.compile(rb"(?m) (/.*/lib(?:hsa-runtime64|amdhip64)[^/\n]*\.so[.\w-]*)$")
_KNOWN_TO_ALL = "gfx1030"  # a library without this name keeps its table in some other form
_OVERRIDE = b"\0HSA_OVERRIDE_GFX_VERSION"


def unknown_cards(proc_folder: Path, gpus: Collection[Gpu]) -> list[str]:
    """A message for each kind of card that a library of the process does not know."""
    messages = {}
    with suppress(OSError, ValueError):  # the process or the file may have gone
        if _OVERRIDE in b"\0" + (proc_folder / "environ").read_bytes():
            return []
        for path in sorted(set(_LIBRARIES.findall((proc_folder / "maps").read_bytes()))):
            file = mapped_file(proc_folder, os.fsdecode(path))
            for profile in (gpu.profile for gpu in gpus):
                target = profile.target.name
                if not knows(file.readable, target):
                    card = target if profile.name == target else f"{profile.name} ({target})"
                    messages[card] = (
                        f"this ROCm does not know {card}, so the program will not find that card: "
                        f"{printable(file.path)} has no support for it"
                    )
    return list(messages.values())


def knows(library: str, target: str) -> bool:
    """Whether ROCr or HIP, given by its path, has the target in its table."""
    return _mentions(library, target) or not _mentions(library, _KNOWN_TO_ALL)


@lru_cache(256)
def _mentions(path: str, target: str) -> bool:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as contents:
        return contents.find(target.encode()) >= 0
