"""Finding GPU code in whatever holds it: a code object, a bundle, or a host program or library."""

import mmap
import os
import stat
from collections.abc import Iterator

from rukh.codeobj import bundle, elf
from rukh.codeobj.bundle import Entry
from rukh.codeobj.code_object import CodeObject
from rukh.codeobj.target_id import TargetId
from rukh.errors import CodeObjectError

MAX_CHOSEN_BYTES = 4 << 30  # of the code that one file has for one GPU


def map_file(path: str | os.PathLike[str]) -> elf.Buffer:
    """The file's bytes, read only as they are touched. The mapping ends with its last view."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise CodeObjectError("not a regular file")
        with open(path, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if status.st_size else b""
    except OSError as error:
        raise CodeObjectError(str(error.strerror)) from None
    except ValueError:  # most likely a code object that was read as text
        raise CodeObjectError("not a path") from None


def units(data: elf.Buffer) -> Iterator[list[Entry]]:
    """For each unit that was compiled on its own, its code for every target. Copies nothing."""
    start = data[: len(bundle.PLAIN_MAGIC)]
    if start.startswith((bundle.PLAIN_MAGIC, bundle.COMPRESSED_MAGIC)):
        yield from bundle.bundles([memoryview(data)], len(data))
    elif start.startswith(elf.MAGIC):
        file = elf.Elf(data)
        if file.header.e_machine == "EM_AMDGPU":
            yield [Entry(CodeObject(bytes(data)).target, file.data)]
        yield from bundle.bundles(map(file.contents, file.named(".hip_fatbin")), len(data))
    elif not start:
        raise CodeObjectError("it is empty")
    else:
        raise CodeObjectError(
            f"not a code object, an offload bundle or a host binary: it begins with {start[:8]!r}"
        )


def code_objects_for(data: elf.Buffer, gpu: TargetId) -> list[CodeObject]:
    """Each unit's best code for the GPU, copied, so that the file may change afterwards."""
    chosen: list[CodeObject] = []
    offered: set[str] = set()
    total = 0
    for entries in units(data):
        offered.update(str(entry.target) for entry in entries)
        if usable := [entry for entry in entries if entry.target.runs_on(gpu)]:
            best = max(usable, key=lambda entry: entry.target.specificity)
            total += len(best.data)
            if total > MAX_CHOSEN_BYTES:
                raise CodeObjectError(f"its code for {gpu} is over {MAX_CHOSEN_BYTES >> 30} GiB")
            chosen.append(CodeObject(bytes(best.data)))
    if not offered:
        raise CodeObjectError("it holds no AMD GPU code")
    if not chosen:
        raise CodeObjectError(
            f"it holds code for {', '.join(sorted(offered))}, but the GPU is {gpu}; "
            f"build it for {gpu.processor}"
        )
    return chosen
