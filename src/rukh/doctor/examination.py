"""The doctor's steps, in order."""

import platform
import resource
import textwrap
from collections.abc import Iterator
from importlib.metadata import version

from rukh.doctor import conditions
from rukh.doctor.probes import probe_host
from rukh.doctor.result import Grade, Result
from rukh.doctor.trial import failure_of_trial
from rukh.settings import Settings

_TRIAL_GPU = "gfx90a"


def examine(gpus: str | None) -> Iterator[Result]:
    """`gpus` lists the cards that a ROCm must drive. Without it or RUKH_GPU, any card will do."""
    settings = Settings.from_environment()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a probe or a ROCm may crash where it fails
    yield Result(Grade.OK, _versions())
    probed = list(probe_host())
    yield from probed
    yield from conditions.limits()
    yield from conditions.folders()
    yield from conditions.variables()
    yield conditions.cache(settings)
    yield from conditions.processor(settings)
    yield conditions.opencl_compiler()

    can_run = all(result.grade is Grade.OK for result in probed)
    if can_run:
        yield (trial := _try_a_kernel())
        can_run = trial.grade is Grade.OK

    from rukh.doctor.rocm import examine_rocms  # NumPy starts threads, so only after the probes

    yield from examine_rocms(settings.gpu if gpus is None else gpus, can_run)


def _versions() -> str:
    return (
        f"Rukh {version('rukh')}, Python {platform.python_version()}, "
        f"{' '.join(platform.libc_ver())}, Linux {platform.release()} on {platform.machine()}"
    )


def _try_a_kernel() -> Result:
    if failure := failure_of_trial(_TRIAL_GPU, "kernel"):
        text = f"a kernel does not run under `rukh run`:\n{textwrap.indent(failure, '  ')}"
        remedy = "mend what this or a note above names. If nothing explains it, report a bug."
        return Result(Grade.PROBLEM, text, remedy)
    return Result(Grade.OK, "a kernel runs under `rukh run`")
