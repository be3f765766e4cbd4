#!/usr/bin/env python3
"""Builds the bundle that `rukh demo` ships, with clang-22, lld-22 and clang-tools-22.

Usage: build_demo.py [OUTPUT]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from rukh.targets import TARGETS

DEMO = Path(__file__).parents[1] / "src" / "rukh" / "demo"
HOST = "host-x86_64-unknown-linux-gnu"  # the bundler wants a host entry, though an empty one
COMPILE = "clang-22 -cl-std=CL2.0 -target amdgcn-amd-amdhsa -nogpulib -O2 --ld-path=ld.lld-22"


def build(output: Path) -> None:
    """One code object for each generic target, and for each target that has none."""
    processors = sorted({target.generic or name for name, target in TARGETS.items()})
    with tempfile.TemporaryDirectory() as folder:
        parts = [Path(folder, processor) for processor in processors]
        for part in parts:
            command = [*COMPILE.split(), f"-mcpu={part.name}", "-Wl,-s", "-o", str(part)]
            subprocess.run([*command, DEMO / "mandelbrot.cl"], check=True)
        labels = ",".join([HOST, *(f"hipv4-amdgcn-amd-amdhsa--{name}" for name in processors)])
        bundler = ["clang-offload-bundler-22", "--type=o", "--compress", f"--targets={labels}"]
        inputs = [f"--input={part}" for part in (os.devnull, *parts)]
        subprocess.run([*bundler, *inputs, f"--output={output}"], check=True)


if __name__ == "__main__":
    build(Path(sys.argv[1]) if len(sys.argv) > 1 else DEMO / "mandelbrot.hsaco")
