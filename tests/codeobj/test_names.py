import pytest

from rukh.codeobj.names import demangle, is_named, shown_name, spellings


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


def nested(count, last="i"):
    """The symbol of `void lib::sort<Config<Tile<0>, Tile<1>, ...>, int>(int*)`."""
    tiles = "".join(f"4TileILi{n}EE" for n in range(count))
    return f"_ZN3lib4sortI6ConfigI{tiles}E{last}EEvPi"


@pytest.mark.parametrize(
    ("symbol", "start"),
    [
        (nested(50), "void lib::sort<Config<...>, int>(int*) #"),
        (nested(500), "lib::sort<...>(...) #"),
        ("_Z4many" + "Pf" * 300, "many(...) #"),
        ("Cijk_" + "MT64x64_" * 75, "Cijk_MT64x64_"),
    ],
    ids=["templates", "too long to demangle", "parameters", "not C++"],
)
def test_a_long_name_is_shortened_and_still_names_its_kernel(symbol, start):
    shown = shown_name(symbol)
    assert shown.startswith(start) and len(shown) <= 120
    assert is_named(symbol, shown) and not is_named(symbol + "i", shown)


def test_spellings():
    symbol = "_ZN12_GLOBAL__N_15scaleIfEEvPFT_iE"
    name = "(anonymous namespace)::scale<float>"
    declaration = f"{name}(float (*)(int))"
    assert spellings(symbol) == {symbol, name, declaration, f"void {name}", f"void {declaration}"}


def test_control_characters_are_escaped():
    assert shown_name("größe\n\x1b[2J\u202e\x9b") == "größe\\n\\x1b[2J\\u202e\\x9b"
