"""Finding GPU code in whatever holds it: a code object, bundle, archive, program or library."""

import mmap
import os
import stat
from collections.abc import Iterator

from rukh.codeobj import bundle, elf, kpack
from rukh.codeobj.code_object import CodeObject
from rukh.codeobj.entry import Entry, best_for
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


def units(data: elf.Buffer, path: str | os.PathLike[str] | None = None) -> Iterator[list[Entry]]:
    """For each unit that was compiled on its own, its code for every target. Copies nothing.

    `path` is where the data came from, beside which a library's kpack archives are found.
    """
    start = data[: len(bundle.PLAIN_MAGIC)]
    if start.startswith((bundle.PLAIN_MAGIC, bundle.COMPRESSED_MAGIC)):
        yield from bundle.bundles([memoryview(data)], len(data))
    elif start.startswith(kpack.MAGIC):
        yield from kpack.in_order(kpack.read_archive(data))
    elif start.startswith(elf.MAGIC):
        file = elf.Elf(data)
        if file.header.e_machine == "EM_AMDGPU":
            yield [Entry.of(CodeObject(bytes(data)).target, file.data)]
        if references := file.named(kpack.REFERENCE_SECTION):  # its fat binary is a husk
            section = file.contents(references[0])
            yield from kpack.in_order(kpack.follow_reference(section, path, map_file))
        else:
            yield from bundle.bundles(map(file.contents, file.named(".hip_fatbin")), len(data))
    elif not start:
        raise CodeObjectError("it is empty")
    else:
        raise CodeObjectError(
            "not a code object, an offload bundle, a kpack archive or a host binary: "
            f"it begins with {start[:8]!r}"
        )


def code_objects_for(
    data: elf.Buffer, gpu: TargetId, path: str | os.PathLike[str] | None = None
) -> list[CodeObject]:
    """Each unit's best code for the GPU, copied, so that the file may change afterwards."""
    chosen: list[CodeObject] = []
    offered: set[str] = set()
    total, in_archives = 0, False
    for entries in units(data, path):
        offered.update(str(entry.target) for entry in entries)
        in_archives |= any(entry.in_archive for entry in entries)
        if best := best_for(gpu, entries):
            total += best.size
            if total > MAX_CHOSEN_BYTES:
                raise CodeObjectError(f"its code for {gpu} is over {MAX_CHOSEN_BYTES >> 30} GiB")
            chosen.append(CodeObject(best.read()))
    if not offered:
        raise CodeObjectError("it holds no AMD GPU code")
    if not chosen:
        remedy = "get the kpack archive" if in_archives else "build it"
        raise CodeObjectError(
            f"it holds code for {', '.join(sorted(offered))}, but the GPU is {gpu}; "
            f"{remedy} for {gpu.processor}"
        )
    return chosen
