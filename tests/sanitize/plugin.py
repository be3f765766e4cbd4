"""Fits a run of the tests to a sanitizer. `scripts/sanitize` loads it."""

import os
from pathlib import Path

import pytest
import rukh.engine._native


def pytest_configure():
    if "sanitize" not in Path(rukh.engine._native.__file__).parts:
        raise pytest.UsageError("the C in use was built without a sanitizer: run scripts/sanitize")


@pytest.fixture(scope="session", autouse=True)
def spare_other_programs():
    """Programs that tests start get AddressSanitizer too, but would crash with ThreadSanitizer."""
    if "libtsan" in os.environ["LD_PRELOAD"]:
        del os.environ["LD_PRELOAD"], os.environ["PYTHONPATH"]
