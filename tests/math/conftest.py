import pytest


@pytest.fixture
def target():
    return "gfx950"


@pytest.fixture
def gpu(gpus, target):
    """Most kernels run once, which suits tier 1."""
    return gpus(target, tier="1")
