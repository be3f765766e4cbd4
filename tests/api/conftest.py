import pytest


@pytest.fixture
def gpu(open_gpu):
    """Little of the API depends on the target or the tier."""
    return open_gpu("gfx90a")
