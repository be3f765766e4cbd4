import pytest

from tests.hsa.conftest import start  # noqa: F401


@pytest.fixture(autouse=True)
def no_other_platform(monkeypatch, tmp_path):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path / "none"))
