"""Files that hold GPU code, built by clang."""

import struct
import tempfile
from functools import cache
from pathlib import Path

import msgpack
import zstandard

from tests.support.toolchain import CLANG, run_tool

GLOBALS = """
__device__ int counter = 5;
__device__ int *pointer = &counter;
__device__ int zeros[100];
extern "C" __global__ void bump(int *out) { out[0] = (*pointer += 1) + zeros[out[1]]; }
"""

_PRELUDE = """
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
"""


def storing(name, value):
    return f'extern "C" __global__ void {name}(int *out) {{ *out = {value}; }}'


@cache
def hip_file(source, targets, *options):
    """A host object file with a fat binary; with `--offload-device-only`, the bundle alone."""
    architectures = [f"--offload-arch={target}" for target in targets.split()]
    with tempfile.TemporaryDirectory() as folder:
        path, output = Path(folder, "unit.hip"), Path(folder, "unit.o")
        path.write_text(_PRELUDE + source)
        flags = ("-O2", "-c", "-fPIC", "-nogpulib", "-nogpuinc", *architectures, *options)
        run_tool(CLANG, *flags, path, "-o", output)
        return output.read_bytes()


def bundle(source, targets, *options):
    return hip_file(source, targets, "--offload-device-only", *options)


@cache
def library(*objects):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{index}.o") for index in range(len(objects))]
        for path, data in zip(paths, objects, strict=True):
            path.write_bytes(data)
        output = Path(folder, "library.so")
        run_tool("ld.lld-22", "-shared", *paths, "-o", output)
        return output.read_bytes()


def kpack(contents, compressed=True, **overrides):
    """An archive of `{"LIBRARY#N": {target: code}}`, laid out as AMD's rocm-kpack documents."""
    toc, stored = {}, []
    for key, targets in contents.items():
        for target, code in targets.items():
            record = {"type": "hsaco", "ordinal": len(stored), "original_size": len(code)}
            toc.setdefault(key, {})[target] = record
            stored.append(code)
    if compressed:
        frames = [zstandard.compress(code) for code in stored]
        body = struct.pack("<I", len(frames))
        body += b"".join(struct.pack("<I", len(frame)) + frame for frame in frames)
        table = {"compression_scheme": "zstd-per-kernel", "zstd_offset": 64, "zstd_size": len(body)}
    else:
        body, table = b"", {"compression_scheme": "none", "blobs": []}
        for code in stored:
            table["blobs"].append({"offset": 64 + len(body), "size": len(code)})
            body += code
    header = struct.pack("<4sIQ48x", b"KPAK", 1, 64 + len(body))
    return header + body + msgpack.packb({"format_version": 1, "toc": toc} | table | overrides)


def split_library(name, *search_paths):
    """A library whose GPU code is in kpack archives. Its own fat binary has a stale kernel."""
    reference = msgpack.packb({"kpack_search_paths": search_paths, "kernel_name": name})
    with tempfile.TemporaryDirectory() as folder:
        path, section = Path(folder, "library.so"), Path(folder, "section")
        path.write_bytes(library(hip_file(storing("stale", 0), "gfx90a")))
        section.write_bytes(reference)
        run_tool("llvm-objcopy-22", f"--add-section=.rocm_kpack_ref={section}", path)
        return path.read_bytes()
