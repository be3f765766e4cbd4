"""What slows runs down, or stops only some of them: limits, variables, the cache and the tools."""

import os
import resource
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rukh.doctor.result import Grade, Result
from rukh.settings import Settings

# Each with its option of `ulimit`, and what it bounds.
_SIZE_LIMITS = (
    (resource.RLIMIT_AS, "-v", "addresses, of which ROCm reserves far more than it uses"),
    (resource.RLIMIT_DATA, "-d", "private memory"),
    (resource.RLIMIT_FSIZE, "-f", "a file, and the GPUs' memory is one"),
)
_USUAL_OPEN_FILES = 1024
_USUAL_MAPPINGS = 65530
_HIDING_VARIABLES = (
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
)


def limits() -> Iterator[Result]:
    for kind, option, bounded in _SIZE_LIMITS:
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            text = f"`ulimit {option}` allows only {limit:,} bytes of {bounded}"
            yield Result(Grade.NOTE, text, f"`ulimit {option} unlimited`")
    if (files := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) < _USUAL_OPEN_FILES:
        text = f"`ulimit -n` allows only {files} open files, and each thread of a program takes one"
        yield Result(Grade.NOTE, text, f"`ulimit -n {_USUAL_OPEN_FILES}`")
    with suppress(OSError):
        if (mappings := int(Path("/proc/sys/vm/max_map_count").read_text())) < _USUAL_MAPPINGS:
            text = f"a process may have only {mappings:,} mappings, and an allocation takes two"
            yield Result(Grade.NOTE, text, f"`sysctl vm.max_map_count={_USUAL_MAPPINGS}`")


def folders() -> Iterator[Result]:
    """Those that ROCm needs, and Rukh does not."""
    if not os.path.isdir("/sys/devices/system/cpu"):
        text = "/sys is not mounted, and without it ROCm finds no GPU"
        yield Result(Grade.NOTE, text, "mount it in this chroot or container.")
    temporary = Path(os.environ.get("TMPDIR") or "/tmp")
    try:
        _write_in(temporary)
    except OSError as error:
        text = f"cannot write in {temporary} ({error.strerror}), where HIP compiles its own kernels"
        yield Result(Grade.NOTE, text, "set TMPDIR to a writable folder.")


def _write_in(folder: Path) -> None:
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        file.write(b"\0")


def variables() -> Iterator[Result]:
    for name in _HIDING_VARIABLES:
        if name in os.environ:
            text = f"{name} is {os.environ[name]!r}, which can hide virtual GPUs from a program"
            yield Result(Grade.NOTE, text, f"`unset {name}`")
    if (name := "HSA_OVERRIDE_GFX_VERSION") in os.environ:
        text = f"{name} is {os.environ[name]!r}, so ROCm loads that target's code on every card"
        yield Result(Grade.NOTE, text, f"`unset {name}`, and name the target with --gpu.")


def cache(settings: Settings) -> Result:
    folder = settings.cache.root
    cost = "so every run compiles its kernels again"
    if not settings.cache.limit:
        return Result(Grade.NOTE, f"the cache is off, {cost}", "`unset RUKH_CACHE_MIB`")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _write_in(folder)
    except OSError as error:
        text = f"cannot write the cache in {folder} ({error.strerror}), {cost}"
        return Result(Grade.NOTE, text, "set RUKH_CACHE_DIR to a writable folder.")
    return Result(Grade.OK, f"the cache, in {folder}")


def processor(settings: Settings) -> Iterator[Result]:
    from rukh.engine.cpu.prebuilt import pack_for  # LLVM loads only once the probes have forked
    from rukh.llvm.host import Host, architectures_levels

    host = Host.chosen(settings.host_code)
    level = host.levels[0]
    text = f"host code: {level}, on {settings.threads} thread{'s' * (settings.threads > 1)}"
    if len(host.levels) == 1 < len(architectures_levels()):
        remedy = "use a processor with AVX2, pass that through to a virtual machine, "
        yield Result(Grade.NOTE, f"{text}, which is slow", f"{remedy}and unset RUKH_HOST_CODE.")
    else:
        yield Result(Grade.OK, text)
    if pack_for(host):
        yield Result(Grade.OK, "prebuilt handlers")
    else:
        text = "no prebuilt handlers suit this processor and llvmlite, so first runs are slower"
        yield Result(Grade.NOTE, text, "`python -m rukh.engine.cpu.prebuilding`")


def opencl_compiler() -> Result:
    from rukh.opencl.compiler.frontend import NEWEST_CLANG, available

    if available():
        return Result(Grade.OK, "clang, for OpenCL C")
    remedy = f"install clang {NEWEST_CLANG}, or give its path in RUKH_CLANG."
    return Result(Grade.NOTE, "there is no clang, which only OpenCL C source needs", remedy)
