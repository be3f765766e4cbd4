"""Fits a run of the tests to a sanitizer. `scripts/sanitize` loads it."""

import os
from pathlib import Path

import pytest
import rukh.engine._native

UNSUITED = {
    "test_rounds_of_open_launch_close_and_collect_do_not_grow[8-16]": "it keeps freed memory",
    "test_it_dies_of_the_programs_signal[11]": "it catches SIGSEGV",
}


def pytest_collection_modifyitems(items):
    for item in items:
        if reason := UNSUITED.get(item.name):
            item.add_marker(pytest.mark.skip(f"not under a sanitizer, since {reason}"))


def pytest_configure():
    if "sanitize" not in Path(rukh.engine._native.__file__).parts:
        raise pytest.UsageError("the C in use was built without a sanitizer: run scripts/sanitize")


@pytest.fixture(scope="session", autouse=True)
def spare_other_programs():
    """Programs that tests start get AddressSanitizer too, but would crash with ThreadSanitizer."""
    if "libtsan" in os.environ["LD_PRELOAD"]:
        del os.environ["LD_PRELOAD"], os.environ["PYTHONPATH"]
