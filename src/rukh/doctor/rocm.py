"""Says which cards each ROCm can drive, and tries it."""

import textwrap
from collections.abc import Iterator

from rukh.doctor.installations import Rocm, find_rocms
from rukh.doctor.result import Grade, Result
from rukh.doctor.trial import failure_of_trial
from rukh.targets import TARGETS
from rukh.vgpu.machine.profile import all_profiles, parse_gpus

_PREFERRED_GPU = "gfx90a"
_WIDTH = 90
_NO_ROCM = (
    "no ROCm was found, and a HIP or HSA program needs one. Python and OpenCL programs do not"
)
_WHERE_TO_GET = (
    "install HIP's runtime, as with `apt install libamdhip64-dev`, or set ROCM_PATH to a ROCm."
)


def examine_rocms(gpus: str | None, can_run: bool) -> Iterator[Result]:
    """A result for each ROCm. One that fails is only a note, if another works."""
    if gpus is not None:
        parse_gpus(gpus)  # a wrong name is no fault of a ROCm's
    results = [_examine(rocm, gpus, can_run) for rocm in find_rocms()]
    if not results:
        yield Result(Grade.NOTE, _NO_ROCM, _WHERE_TO_GET)
    one_works = any(result.grade is Grade.OK for result in results)
    for result in results:
        is_spare = one_works and result.grade is Grade.PROBLEM
        yield result._replace(grade=Grade.NOTE) if is_spare else result


def _examine(rocm: Rocm, gpus: str | None, can_run: bool) -> Result:
    try:
        driven = [card.name for card in all_profiles() if rocm.drives(card)]
    except (OSError, ValueError) as error:
        return Result(Grade.PROBLEM, f"{rocm}: cannot read it: {error}", "install it again.")
    targets = [name for name in driven if name in TARGETS]
    products = [name for name in driven if name not in TARGETS]
    cards = f"{_listed('products', products)}\n{_listed('targets', targets)}"
    if not can_run:
        return Result(Grade.NOTE, f"{rocm}: not tried, because of the problems above\n{cards}")

    if gpus is None:
        gpus = _PREFERRED_GPU if _PREFERRED_GPU in targets or not targets else targets[0]
    wanted = parse_gpus(gpus)
    failure = failure_of_trial(gpus, "rocm", str(len(wanted)), *map(str, rocm.libraries))
    if not failure:
        return Result(Grade.OK, f"{rocm}: works on {gpus}\n{cards}")
    if all(card.name in driven for card in wanted):
        remedy = "mend what this or a note above names, or put its libraries on LD_LIBRARY_PATH."
    elif all(card.takes_rocrs_queues for card in wanted):
        remedy = "choose among those cards, or install a newer ROCm."
    else:
        remedy = "choose among those cards. No ROCm runs kernels on `raven`, or before gfx900."
    said = textwrap.indent(failure, "  ")
    return Result(Grade.PROBLEM, f"{rocm}: fails on {gpus}:\n{said}\n{cards}", remedy)


def _listed(kind: str, names: list[str]) -> str:
    line = f"Its {kind}: {' '.join(names) or 'none'}"
    return textwrap.fill(line, _WIDTH, subsequent_indent="  ")
