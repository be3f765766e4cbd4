from pathlib import Path

import pytest

from rukh.cache import DiskCache
from rukh.errors import RukhError
from rukh.settings import Settings, TieringPolicy


def test_values_are_read_as_people_type_them():
    given = {"RUKH_GPU": " mi210 ", "RUKH_THREADS": "3", "RUKH_TIER": "Auto", "RUKH_CACHE_DIR": "c"}
    settings = Settings.from_environment(given | {"RUKH_CACHE_MIB": "2 "})
    assert settings == Settings("mi210", 3, TieringPolicy(), DiskCache(Path("c"), 2 * 1024 * 1024))


def test_empty_means_unset():
    empty = dict.fromkeys(("RUKH_GPU", "RUKH_THREADS", "RUKH_TIER", "RUKH_CACHE_DIR"), "")
    assert Settings.from_environment(empty) == Settings()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("RUKH_THREADS", "0"),
        ("RUKH_THREADS", "many"),
        ("RUKH_THREADS", "9999"),
        ("RUKH_TIER", "3"),
        ("RUKH_CACHE_MIB", "2G"),
        ("RUKH_DEBUGGER", "yes"),
        ("RUKH_CORE_DUMPS", "1"),
    ],
)
def test_a_bad_value_is_named(name, value):
    with pytest.raises(RukhError, match=f"{name} is '{value}'"):
        Settings.from_environment({name: value})
