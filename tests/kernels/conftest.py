import pytest

from tests.support.machine import CDNA, VARIANTS, Machine


@pytest.fixture(params=VARIANTS)
def variant(request):
    return request.param


@pytest.fixture
def threads():
    """More than one even on a host with one core, so that workgroups really contend."""
    return 3


@pytest.fixture
def machine(open_gpu, variant, tier, threads):
    target = variant.removesuffix("-wave64")
    wave_size = 64 if variant in CDNA or variant != target else 32
    return Machine(open_gpu(target, tier, threads), target, wave_size)
