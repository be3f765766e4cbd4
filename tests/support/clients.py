"""Builds HIP programs with the real toolchains, and runs programs under `rukh run`.

Programs are kept under build/, by the digest of their sources and options. `scripts/install-tools`
installs ROCm 5.2.3, and `scripts/install-clients` the libraries and ROCm 6.3.3.
"""

import fcntl
import hashlib
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from rukh.targets import TARGETS

BUILD = Path(__file__).parents[2] / "build"
ROCM_6 = BUILD / "rocm-6.3.3"
PATIENCE = 900  # seconds before a program is taken to hang


def _compiler(rocm, target):
    if rocm == "5.2.3":
        return ["hipcc", f"--offload-arch={target}"]
    # conda-forge has no HIP headers, so Debian's serve.
    return [
        *("clang++-22", f"--offload-arch={target}", "--rocm-path=/usr"),
        f"--rocm-device-lib-path={ROCM_6}/lib/amdgcn/bitcode",
        f"-D__AMDGCN_WAVEFRONT_SIZE={TARGETS[target].wave_size}",
        *(f"-L{ROCM_6}/lib", f"-Wl,-rpath,{ROCM_6}/lib", "-lamdhip64", "-lhiprtc"),
    ]


def build_hip(source, rocm, target, *options):
    return _build(source, [*_compiler(rocm, target), "-std=c++17", "-O2", "-w", source, *options])


def build_host(source, *options):
    """A program with no kernels of its own, on Debian's libraries."""
    flags = "-std=c++17", "-O1", "-D__HIP_PLATFORM_AMD__"
    return _build(source, ["c++", *flags, source, *options, "-lamdhip64"])


def build_host_c(source):
    """A C program on libc alone."""
    return _build(source, ["cc", "-O1", "-Wall", source])


def build_hsa(source, *options):
    """A C program on the HSA API."""
    return _build(source, ["cc", "-O1", "-Wall", source, *options, "-lhsa-runtime64", "-pthread"])


def build_opencl(source):
    """A C program on the ICD loader."""
    return _build(source, ["cc", "-O1", "-Wall", source, "-lOpenCL", "-pthread"])


def build_libdrm(source):
    """A C program on libdrm. Debian ships no drm/drm.h, which Linux's kfd_ioctl.h includes."""
    headers = BUILD / "include"
    headers.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (headers / "drm").symlink_to("/usr/include/libdrm")
    flags = "-O1", "-Wall", f"-I{headers}", "-I/usr/include/libdrm"
    return _build(source, ["cc", *flags, source, "-ldrm_amdgpu", "-ldrm"])


def build_library(source):
    """A shared library in C, to preload."""
    return _build(source, ["cc", "-O1", "-Wall", "-shared", "-fPIC", source, "-pthread"])


def _build(source, command):
    digest = hashlib.sha256(repr(command).encode())
    for file in (source, *sorted(source.parent.glob("*.h"))):
        digest.update(file.read_bytes())
    program = BUILD / "programs" / f"{source.stem}-{digest.hexdigest()[:16]}"
    program.parent.mkdir(parents=True, exist_ok=True)
    with program.with_suffix(".lock").open("w") as lock:  # among the workers of xdist
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            partial = program.with_suffix(".partial")
            environment = os.environ | {"HIP_PLATFORM": "amd"}
            subprocess.run([*command, "-o", partial], env=environment, check=True)
            partial.rename(program)
    return program


def rukh_run_command(gpus, *command, options=()):
    """`gpus` is a list of cards, or the path of a machine file."""
    machine = ("--machine", str(gpus)) if isinstance(gpus, Path) else ("--gpu", gpus)
    return [sys.executable, "-m", "rukh", "run", *machine, *options, "--", *map(str, command)]


def rukh_run(gpus, *command, options=(), stdin="", **environment):
    return subprocess.run(
        rukh_run_command(gpus, *command, options=options),
        input=stdin,
        capture_output=True,
        text=True,
        env=os.environ | environment,
        timeout=PATIENCE,
    )


def run_cases(gpus, program, *names, options=(), **environment):
    """Runs cases of a program that checks itself, and gives what else it printed."""
    done = rukh_run(gpus, program, *names, options=options, **environment)
    assert done.returncode == 0, done.stdout + done.stderr
    lines = done.stdout.splitlines()
    assert [line for line in lines if line.startswith("ok ")] == [f"ok {name}" for name in names]
    return [line for line in lines if not line.startswith("ok ")]
