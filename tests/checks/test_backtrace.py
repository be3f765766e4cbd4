"""The host's backtraces, which the checks keep for tens of thousands of launches."""

from rukh.checks.backtrace import Modules


def test_launches_from_one_place_share_a_backtrace(tmp_path):
    (tmp_path / "maps").write_text("1000-2000 r-xp 00003000 08:01 7 /bin/program\n")
    modules = Modules(tmp_path / "maps")
    first = modules.backtrace([0x1011])
    assert first.calls == (("/bin/program", 0x3010),)
    assert modules.backtrace([0x1011]) is first
