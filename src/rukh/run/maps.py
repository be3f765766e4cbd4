"""A client's /proc/self/maps as it would be on Linux, where ROCr looks for what to dump."""

import os
import re
from pathlib import Path

from rukh.memory.memfd import create_memfd
from rukh.vgpu import Process

_FROM_ARENA = re.compile(rb"^(\S+ \S+ ([0-9a-f]+) .*?)/memfd:rukh-memory.*$", re.MULTILINE)


def open_maps(real: Path, process: Process) -> int:
    """A descriptor of a copy in which the memory that came from a render node has its name."""
    minors = process.render_minors()

    def rename(line: re.Match[bytes]) -> bytes:
        if minor := minors.find(int(line[2], 16)):
            return b"%s/dev/dri/renderD%d" % (line[1], minor)
        return line[1] + b"/dev/kfd"

    text = _FROM_ARENA.sub(rename, real.read_bytes())
    with open(create_memfd("rukh-maps"), "wb") as copy:
        copy.write(text)
        return os.dup(copy.fileno())
