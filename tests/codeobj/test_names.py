import pytest

from rukh.codeobj.names import demangle


def test_a_template():
    assert (
        demangle("_ZN4demo5scaleIfLi4EEEvPT_j")
        == "void demo::scale<float, 4>(float*, unsigned int)"
    )


@pytest.mark.parametrize(
    "name", ["saxpy", "f", "i", "", "_Z", "_Z9short", "_Z1f" + "P" * 100_000 + "i"], ids=len
)
def test_other_names_are_kept(name):
    assert demangle(name) == name
