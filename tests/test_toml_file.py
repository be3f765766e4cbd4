import pytest

from rukh.errors import RukhError
from rukh.toml_file import parse_toml


@pytest.mark.parametrize("part", ["a.", '"#".', "'#' . ", '"\\"".'])
def test_a_key_of_very_many_parts_is_refused(part):
    with pytest.raises(RukhError, match="nested too deeply"):
        parse_toml(part * 100_000 + "a = 1")


def test_dots_elsewhere_are_not():
    text = f"# {'.' * 200}\nsizes = [{'1.5, ' * 200}]\na.b.c = '{'.' * 200}'"
    assert parse_toml(text) == {"sizes": [1.5] * 200, "a": {"b": {"c": "." * 200}}}
