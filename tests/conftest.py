"""What all tests share: one translation cache, and virtual GPUs."""

import os
import resource
import signal
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

import rukh

TARGETS = ("gfx90a", "gfx942", "gfx1100")
TIERS = ("1", "2")


def pytest_configure():
    # Workers of xdist, and programs that tests start, inherit this.
    os.environ.setdefault("RUKH_CACHE_DIR", str(Path(__file__).parents[1] / "build" / "cache"))
    # Kernels fail on purpose, and must not leave core dumps about.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    # A run in the background starts with SIGINT ignored, and tests of Ctrl-C would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """The long suites put limits on the programs that they run, and none on a whole test."""
    for item in items:
        if item.get_closest_marker("conformance") or item.get_closest_marker("compat"):
            item.add_marker(pytest.mark.timeout(0))


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param


@pytest.fixture(params=TIERS, ids="tier{}".format)
def tier(request):
    return request.param


@pytest.fixture
def memory_cap():
    """The process can map only 256 MiB more, so that asking for much is a MemoryError."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (256 << 20), before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


def _open(name, tier="auto", threads=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RUKH_TIER", tier)
        if threads:
            patch.setenv("RUKH_THREADS", str(threads))
        return rukh.open(name)


@pytest.fixture
def open_gpu():
    """Opens GPUs that close with the test: `open_gpu("gfx942", tier="2", threads=1)`."""
    with ExitStack() as opened:
        yield lambda *how, **more: opened.enter_context(closing(_open(*how, **more)))


@pytest.fixture(scope="module")
def gpus():
    """Opens each GPU once for a whole file, and again after a kernel has failed on it."""
    latest = {}
    with ExitStack() as opened:

        def get(name, tier="auto"):
            try:
                latest[name, tier].synchronize()
            except (KeyError, rukh.KernelError):
                latest[name, tier] = opened.enter_context(closing(_open(name, tier)))
            return latest[name, tier]

        yield get


@pytest.fixture
def gpu(open_gpu, target, tier):
    """Runs a test on each target and tier. Parametrize `target` or `tier` to choose others."""
    return open_gpu(target, tier)
