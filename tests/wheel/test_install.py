"""Installs Rukh as a new user would. `make conformance` builds the wheel and the clean root."""

import os
import platform
import shutil
import subprocess
import sys
import zipfile
from io import BytesIO
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from tests.support.clients import BUILD, PATIENCE, build_hip

pytestmark = pytest.mark.conformance

CHECKOUT = Path(__file__).parents[2]
ROOT, TOOLS = BUILD / "clean-root", BUILD / "wheel-tools"
CONDA_TRIPLE = f"{platform.machine()}-conda-linux-gnu"
NOBODY = 65534
COMPILERS = "cc gcc g++ c++ clang clang-22 hipcc as ld"
PYTHONS = {"Debian": "/usr/bin/python3"}
PYTHONS |= {f"3.{minor}": f"/opt/python-3.{minor}/bin/python" for minor in range(11, 15)}

# The mounts are private, and end with the command.
ENTER = f"""
root=$0 home=$1 && shift
for folder in dev proc sys; do mount --rbind "/$folder" "$root/$folder"; done
mount --types tmpfs none "$root/tmp"
mount --bind "$home" "$root/home"
exec chroot --userspec={NOBODY}:{NOBODY} "$root" env --chdir /home \
  HOME=/home PATH=/home/venv/bin:/usr/bin LC_ALL=C.UTF-8 sh -ec "$@"
"""

# Every level has a pack, and its keys are those that this Python gives the forms.
HANDLERS_SUIT = """
from rukh.engine.cpu import prebuilding, prebuilt
from rukh.llvm.host import Host, architectures_levels

keys = set(map(prebuilt.key_of, prebuilding.common_forms()))
packs = [prebuilt.pack_for(Host.at_level(level)) for level in architectures_levels()]
assert all(set(pack.names) == keys for pack in packs)
assert len({pack.code for pack in packs}) == len(packs)
"""


@pytest.fixture(scope="module")
def wheel():
    (path,) = CHECKOUT.glob(f"dist/rukh-*-abi3-manylinux_2_28_{platform.machine()}.whl")
    return path


def run(*command):
    """What it prints. It sees none of the settings that lead to this checkout."""
    ours = "PYTHON", "RUKH_", "XDG_", "TMPDIR"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=PATIENCE, cwd="/"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def folder(tmp_path):
    """It is removed afterwards, since an environment takes 300 MB."""
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.mark.skipif(os.geteuid() != 0, reason="entering the root takes root")
@pytest.mark.parametrize("python", PYTHONS)
def test_an_ordinary_user_with_no_compiler(wheel, folder, python):
    def as_user(script):
        return run("unshare", "--mount", "sh", "-ec", ENTER, ROOT, folder, script)

    shutil.copy(wheel, folder)
    program = build_hip(CHECKOUT / "tests/manual/saxpy.hip", "5.2.3", "gfx90a")
    shutil.copy(program, folder / "saxpy")
    (folder / "handlers.py").write_text(HANDLERS_SUIT)
    os.chown(folder, NOBODY, NOBODY)
    assert as_user(f"id -u; for it in {COMPILERS}; do command -v $it || :; done") == f"{NOBODY}\n"

    as_user(f"{PYTHONS[python]} -m venv venv && pip install --no-compile ./{wheel.name}")
    assert "pixels match NumPy exactly" in as_user("rukh demo")
    report = as_user("rukh doctor")
    assert "works on gfx90a" in report and "ok       prebuilt handlers" in report
    for options in "", "--runtime rukh --check all":  # the program checks its own results
        as_user(f"rukh run --gpu mi210 {options} -- ./saxpy")
    as_user("python handlers.py")


def test_the_libraries_load_on_glibc_2_28(wheel, folder):
    libraries, program = TOOLS / CONDA_TRIPLE / "sysroot/lib64", folder / "program"
    (loader,) = libraries.glob("ld-linux-*")
    linking = f"-Wl,--dynamic-linker={loader},--disable-new-dtags,-rpath={libraries}", "-ldl"
    source = Path(__file__).with_name("old_glibc.c")
    run(TOOLS / f"bin/{CONDA_TRIPLE}-gcc", source, "-o", program, *linking)
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", "--no-compile", wheel)
    (opencl,) = folder.glob("venv/lib/*/site-packages/rukh/capi/opencl/_opencl.abi3.so")

    command = folder / "venv/bin/rukh", "run", "--gpu", "mi210", "--runtime", "rukh"
    for options in (), ("--check", "all"):  # each has a preloaded library of its own
        lines = run(*command, *options, "--", program, opencl).splitlines()
        vendor = "/sys/class/drm/renderD128/device/vendor"
        assert lines[:3] == ["glibc 2.28", "/dev/kfd is a device", vendor]
        assert lines[-2:] == ["agent gfx90a", "1 OpenCL device"]


def test_the_wheel_has_every_file_and_no_path_of_the_builders(wheel):
    tracked = run("git", "-C", CHECKOUT / "src", "ls-files", "rukh").split()
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        libraries = [archive.read(name) for name in names if name.endswith(".so")]
    assert {name for name in tracked if not name.endswith(".map")} <= set(names)
    assert libraries and not [name for name in names if name.endswith(".pyc")]
    for library in libraries:
        tags = ELFFile(BytesIO(library)).get_section_by_name(".dynamic").iter_tags()
        assert not {"DT_RPATH", "DT_RUNPATH"} & {tag.entry.d_tag for tag in tags}


def test_an_install_from_a_git_url(folder):
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--no-compile", f"git+{CHECKOUT.as_uri()}")
    assert "pixels match NumPy exactly" in run(folder / "bin/rukh", "demo")
    report = run(folder / "bin/rukh", "doctor")
    assert "works on gfx90a" in report and "ok       prebuilt handlers" in report
