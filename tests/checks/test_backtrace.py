"""The host's backtraces, which the checks keep for tens of thousands of launches."""

import re
import shutil
import subprocess

from rukh.checks.backtrace import Modules


def test_launches_from_one_place_share_a_backtrace(tmp_path):
    (tmp_path / "maps").write_text("1000-2000 r-xp 00003000 08:01 7 /bin/program\n")
    modules = Modules(tmp_path / "maps")
    first = modules.backtrace([0x1011])
    assert [(file.path, offset) for file, offset in first.calls] == [("/bin/program", 0x3010)]
    assert modules.backtrace([0x1011]) is first


def test_a_containers_files_give_the_names_even_after_it_has_gone(tmp_path):
    """The host has another library at the same path. `proc` stands for the process's folder."""
    path, proc = tmp_path / "library.so", tmp_path / "proc"
    in_container = proc / "root" / path.relative_to("/")
    in_container.parent.mkdir(parents=True)
    for library, function in (path, "of_the_host"), (in_container, "of_the_container"):
        command = "cc", "-x", "c", "-shared", "-o", library, "-"
        subprocess.run(command, input=f"void {function}(void) {{}}", text=True, check=True)
    symbols = subprocess.check_output(["nm", in_container], text=True)
    address = int(re.search(r"(\w+) T of_the_container", symbols)[1], 16)
    (proc / "maps").write_text(f"0-100000 r-xp 00000000 08:01 7 {path}\n")

    backtrace = Modules(proc / "maps").backtrace([address + 1])
    shutil.rmtree(proc)
    (frame,) = backtrace.frames()
    assert (frame.function, frame.module) == ("of_the_container", str(path))
