import pytest

import rukh


@pytest.fixture(scope="module")
def gpus():
    """Opens each GPU once for a whole file. Most kernels run once, which suits tier 1."""
    opened = {}

    def get(name):
        if name not in opened:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("RUKH_TIER", "1")
                opened[name] = rukh.open(name)
        return opened[name]

    yield get
    for gpu in opened.values():
        gpu.close()


@pytest.fixture
def target():
    return "gfx950"


@pytest.fixture
def gpu(gpus, target):
    return gpus(target)
