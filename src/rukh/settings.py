"""Rukh's own environment variables, read in one place."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Flag, StrEnum
from pathlib import Path
from typing import TypeVar

from platformdirs import user_cache_path

from rukh.cache import DiskCache
from rukh.errors import RukhError

MAX_THREADS = 1024
_CACHE_MIB, _MAX_CACHE_MIB = 1024, 1 << 20
_MOST_DIGITS = 20
ENGINES = ("cpu", "cuda")
Choice = TypeVar("Choice", bound=StrEnum)


@dataclass(frozen=True)
class TieringPolicy:
    """When the CPU engine compiles what. Heat counts samples, each of about 1,000 executions.

    Compiling an instruction costs as much as running it 100,000 times in threaded code. What
    compiling too soon can lose grows with the kernel, so the heat that it takes does too.
    """

    starts_threaded: bool = True  # if not, all code is compiled when a wave first reaches it
    hot: int = 16  # the heat of an instruction at which a small kernel is compiled; 0 for never
    hottest: int = 256  # the most that a big kernel's needs
    small_kernel: int = 400  # instructions
    first_look: int = 128  # samples of a kernel, after which its heat is first looked at
    profile_samples: int = 192  # of a kernel, for which its waves' values are profiled
    first_launch_seconds: float = 0.3  # for which compiling waits, unless that launch ends
    waits_for_compiler: bool = False  # for tests, whose every launch should see its result
    remembers: bool = True  # whether kernels are kept in the disk cache, and found there
    # The heat at which a big kernel gets a specialised handler from the cache, or a new one.
    worth_loading: int = 8
    worth_compiling: int = 200
    only_specialises: bool = False  # a kernel of any size, though `hot` is 0
    specialises_at_once: bool = False  # whatever the heat, in any kernel
    few_lanes: int | None = None  # the most that go one by one; None to reckon it by segment


THREADED_ONLY = TieringPolicy(hot=0)
DEBUGGED = TieringPolicy(hot=0, remembers=False)  # whose code changes with each breakpoint


class Tiers(StrEnum):
    """The values of RUKH_TIER."""

    AUTO = "auto"  # threaded code at first, compiled code where it gets hot
    THREADED = "1"
    COMPILED = "2"  # compile all code, however cold: slow, and meant for testing Rukh

    @property
    def policy(self) -> TieringPolicy:
        if self is Tiers.COMPILED:
            return TieringPolicy(starts_threaded=False, hot=0, remembers=False)
        return THREADED_ONLY if self is Tiers.THREADED else TieringPolicy()


class HostCode(StrEnum):
    """Which of the host's instructions the CPU engine's code may use."""

    NATIVE = "native"  # all that this processor has
    BASELINE = "baseline"  # those that every processor of its architecture has
    AVX2 = "avx2"
    AVX512 = "avx512"


class Numerics(StrEnum):
    """How dot and matrix instructions round, and which NaN arithmetic gives."""

    EXACT = "exact"  # as a card does, wherever that is known
    FAST = "fast"  # as is quickest on the host


class Check(Flag):
    """The checks that can watch a kernel."""

    NONE = 0
    MEMORY = 1
    INIT = 2
    RACE = 4
    WAIT = 8
    SYNC = 16
    HAZARD = 32
    ALL = 63  # but for these two, which correct programs can fail
    LEAK = 64
    NAN = 128

    @classmethod
    def parse(cls, names: str) -> "Check":
        """From a list such as `memory,race`."""
        chosen = cls.NONE
        for name in filter(None, map(str.strip, names.split(","))):
            if name.upper() not in cls.__members__:
                known = ", ".join(str(check.name).lower() for check in cls)
                raise RukhError(f"there is no check {name!r}; give all, or some of {known}")
            chosen |= cls[name.upper()]
        return chosen


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def _is_second(environment: Mapping[str, str], name: str, default: str, other: str) -> bool:
    value = environment.get(name, "").strip().lower() or default
    if value not in (default, other):
        raise RukhError(f"{name} is {value!r}; give {default} or {other}")
    return value == other


def _number(environment: Mapping[str, str], name: str, default: int, low: int, high: int) -> int:
    value = environment.get(name, "").strip() or str(default)
    if not value.isdecimal() or len(value) > _MOST_DIGITS or not low <= int(value) <= high:
        raise RukhError(f"{name} is {value[:40]!r}; give a number from {low} to {high}")
    return int(value)


def _choice(environment: Mapping[str, str], name: str, default: Choice) -> Choice:
    choices = type(default)
    value = environment.get(name, "").strip().lower() or default
    if value not in set(choices):
        raise RukhError(f"{name} is {value!r}; give one of {', '.join(choices)}")
    return choices(value)


def _cache(environment: Mapping[str, str]) -> DiskCache:
    folder = Path(environment.get("RUKH_CACHE_DIR") or user_cache_path("rukh"))
    mebibytes = _number(environment, "RUKH_CACHE_MIB", _CACHE_MIB, 0, _MAX_CACHE_MIB)
    return DiskCache(folder, mebibytes << 20)


@dataclass(frozen=True)
class Settings:
    gpu: str | None = None
    threads: int = field(default_factory=_usable_cores)
    tiering: TieringPolicy = field(default_factory=TieringPolicy)
    cache: DiskCache = field(default_factory=lambda: _cache({}))
    clang: str | None = None  # the front end for OpenCL C, if it is not to be sought on PATH
    checks: Check = Check.NONE
    checked_kernels: str | None = None  # a pattern for their names, if not all are checked
    schedule: int | None = None  # the seed by which waves take turns at random
    engine: str = "cpu"
    waits_for_card: bool = False  # for a kernel's compiling, in place of running it on the CPU
    debugger: bool = False  # whether trap handlers are told that one is attached
    driver_dumps: bool = False  # whether core dumps are the driver's job, and not the runtime's
    host_code: HostCode = HostCode.NATIVE
    numerics: Numerics = Numerics.EXACT

    def checking(
        self, checks: str | None, schedule: int | None, kernels: str | None = None
    ) -> "Settings":
        """With a caller's choices; the environment's checks stay if it names none."""
        chosen = self.checks if checks is None else Check.parse(checks)
        if kernels is not None and not chosen:
            raise RukhError("a pattern for the kernels to check needs some checks")
        seed = None if schedule is None else int(schedule)
        return replace(self, checks=chosen, checked_kernels=kernels, schedule=seed)

    def running_on(self, engine: str | None, numerics: str | None = None) -> "Settings":
        """With a caller's choices, where it makes any."""
        if engine is not None and engine not in ENGINES:
            raise RukhError(f"there is no engine {engine!r}; give one of {', '.join(ENGINES)}")
        if numerics is not None and numerics not in list(Numerics):
            raise RukhError(f"there are no numerics {numerics!r}; give {' or '.join(Numerics)}")
        chosen = Numerics(numerics or self.numerics)
        return replace(self, engine=engine or self.engine, numerics=chosen)

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> "Settings":
        defaults = cls()
        return cls(
            debugger=_is_second(environment, "RUKH_DEBUGGER", "0", "1"),
            driver_dumps=_is_second(environment, "RUKH_CORE_DUMPS", "runtime", "driver"),
            waits_for_card=_is_second(environment, "RUKH_CUDA_COMPILE", "background", "wait"),
            gpu=environment.get("RUKH_GPU", "").strip() or None,
            clang=environment.get("RUKH_CLANG", "").strip() or None,
            threads=_number(environment, "RUKH_THREADS", defaults.threads, 1, MAX_THREADS),
            tiering=_choice(environment, "RUKH_TIER", Tiers.AUTO).policy,
            host_code=_choice(environment, "RUKH_HOST_CODE", defaults.host_code),
            numerics=_choice(environment, "RUKH_NUMERICS", defaults.numerics),
            checks=Check.parse(environment.get("RUKH_CHECK", "")),
            cache=_cache(environment),
        ).running_on(environment.get("RUKH_ENGINE", "").strip().lower() or None)
