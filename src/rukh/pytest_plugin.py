"""A pytest plugin: the `gpu` fixture, run on each card of `--gpu`, under `--gpu-check`.

pytest loads this in every project where Rukh is installed, so it imports little until it is used.
"""

from __future__ import annotations

import functools
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from fnmatch import fnmatchcase
from types import TracebackType
from typing import TYPE_CHECKING

import pytest

import rukh

if TYPE_CHECKING:
    from rukh.vgpu.machine.profile import Profile

DEFAULT_GPU = "gfx942"
_NEEDS = ("wave_size", "lds", "vram")
_HAS_MATCHED = "rukh_has_matched"
_OPEN_GPU = pytest.StashKey["rukh.Gpu"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("rukh", "virtual AMD GPUs")
    gpus = (
        f"run each GPU test on each of these, such as gfx942,gfx1100 (RUKH_GPU, or {DEFAULT_GPU})"
    )
    group.addoption("--gpu", metavar="LIST", help=gpus)
    checks = "fail on bugs in kernels: all, or some of memory,init,race,wait,sync,hazard; and nan"
    group.addoption("--gpu-check", metavar="LIST", help=checks)
    group.addoption("--gpu-check-kernels", metavar="PATTERN", help="check only these kernels")
    group.addoption("--gpu-suppressions", metavar="FILE", help="findings not to report")
    seed = "shuffle the order in which waves run"
    group.addoption("--gpu-schedule", metavar="SEED", type=int, help=seed)
    timeout = "fail a test whose kernel runs for that long, and say where its waves are"
    group.addoption("--gpu-timeout", metavar="SECONDS", type=float, help=timeout)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "needs_gpu(*patterns, wave_size=None, lds=0, vram=0): "
        "skip the test on a GPU whose name and target match no pattern, or that lacks those",
    )
    option = config.option
    try:
        if option.gpu is not None:
            _profiles(option.gpu)
        if option.gpu_check is not None:
            from rukh.settings import Check

            Check.parse(option.gpu_check)
        if option.gpu_timeout is not None:
            from rukh.engine.watchdog import checked_timeout

            checked_timeout(option.gpu_timeout)
        if option.gpu_suppressions is not None:
            from rukh.checks import read_suppressions

            option.gpu_suppressions = config.invocation_params.dir / option.gpu_suppressions
            read_suppressions(option.gpu_suppressions)
    except rukh.RukhError as error:
        raise pytest.UsageError(str(error)) from None


@functools.cache
def _profiles(names: str | None) -> dict[str, Profile]:
    from rukh.settings import Settings
    from rukh.vgpu.machine.profile import parse_gpus

    chosen = (Settings.from_environment().gpu or DEFAULT_GPU) if names is None else names
    return {profile.name: profile for profile in parse_gpus(chosen)}


def _lack(
    profile: Profile, *patterns: str, wave_size: int | None = None, lds: int = 0, vram: int = 0
) -> str | None:
    target = profile.target
    names = (profile.name, target.name)
    if patterns and not any(fnmatchcase(n, pattern.lower()) for n in names for pattern in patterns):
        return f"needs {' or '.join(patterns)}"
    if wave_size not in (None, target.wave_size):
        return f"needs waves of {wave_size}"
    if lds > target.lds_bytes:
        return f"needs {lds:,} bytes of LDS"
    return f"needs {vram:,} bytes of VRAM" if vram > profile.vram_bytes else None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    own = metafunc.definition.iter_markers("parametrize")
    if "gpu_name" not in metafunc.fixturenames or any("gpu_name" in _names(mark) for mark in own):
        return
    needs = list(metafunc.definition.iter_markers("needs_gpu"))
    for mark in needs:
        if unknown := mark.kwargs.keys() - _NEEDS:
            test, known = metafunc.definition.name, ", ".join(_NEEDS)
            pytest.fail(f"{test}: needs_gpu takes {known}, not {min(unknown)}", pytrace=False)
    cases = []
    for name, profile in _profiles(metafunc.config.option.gpu).items():
        lacks = filter(None, (_lack(profile, *mark.args, **mark.kwargs) for mark in needs))
        cases.append(pytest.param(name, marks=[pytest.mark.skip(reason=lack) for lack in lacks]))
    metafunc.parametrize("gpu_name", cases)


def _names(parametrize: pytest.Mark) -> Sequence[str]:
    names: str | Sequence[str] = parametrize.kwargs.get("argnames") or parametrize.args[0]
    return names.replace(",", " ").split() if isinstance(names, str) else names


@pytest.fixture
def gpu(request: pytest.FixtureRequest, gpu_name: str) -> Iterator[rukh.Gpu]:
    """A fresh virtual GPU. The test runs once for each that `--gpu` names."""
    option = request.config.option
    opened = rukh.open(
        gpu_name,
        check=option.gpu_check,
        check_kernels=option.gpu_check_kernels,
        suppressions=option.gpu_suppressions,
        schedule=option.gpu_schedule,
        timeout=option.gpu_timeout,
    )
    with closing(opened):  # which does not wait for the kernels of a test that has failed
        request.node.stash[_OPEN_GPU] = opened
        yield opened


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """A kernel that the test launched and never waited for can still fail it."""
    try:
        yield
    except rukh.KernelError as error:
        _drop_own_frames(error.__traceback__)
        raise
    opened = item.stash.get(_OPEN_GPU, None)
    if opened is not None:
        try:
            opened._device.finish()
        except rukh.KernelError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Notes whether `--gpu-check-kernels` matched, on the report, which xdist's workers send."""
    report = yield
    opened = item.stash.get(_OPEN_GPU, None)
    if opened is not None and opened._checks:
        vars(report)[_HAS_MATCHED] = opened._checks.has_matched
    return report


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    """Says if no test had a kernel to check, which a passing test's captured output would hide."""
    pattern = config.option.gpu_check_kernels
    reports = (report for group in terminalreporter.stats.values() for report in group)
    if pattern is not None and not any(getattr(each, _HAS_MATCHED, False) for each in reports):
        terminalreporter.line(f"rukh: --gpu-check-kernels {pattern!r} matched no kernel")


def _drop_own_frames(entry: TracebackType | None) -> None:
    """So that a failure is shown at the test's call that waited."""
    while entry and entry.tb_next:
        if entry.tb_next.tb_frame.f_globals.get("__name__", "").startswith("rukh.api."):
            entry.tb_next = None
        entry = entry.tb_next
