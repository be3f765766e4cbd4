import pytest

from tests.support.machine import CDNA, VARIANTS, Machine


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Compiling is slow, so RDNA's wave64 gets most of its second tier in the long suite."""
    for item in items:
        given = getattr(getattr(item, "callspec", None), "params", {})
        compiles_again = given.get("tier") == "2" and given.get("variant") == "gfx1100-wave64"
        if compiles_again and item.path.name != "test_cross_lane.py":
            item.add_marker(pytest.mark.conformance)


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
