"""Chooses the OpenCL platforms that a program's ICD loader finds."""

import os
from contextlib import suppress
from pathlib import Path

from rukh import capi
from rukh.errors import RukhError
from rukh.text import printable

VENDORS_VARIABLE = "OCL_ICD_VENDORS"
_SYSTEM_VENDORS = "/etc/OpenCL/vendors"
_OWN_DRIVER = Path(capi.__file__).parent / "opencl/_opencl.abi3.so"
_OWN_ENTRY = "rukh.icd"


def _names_amds_driver(entry: Path) -> bool:
    with suppress(OSError):  # the loader skips it too
        return entry.is_file() and b"amdocl" in entry.read_bytes()
    return False


class OpenClPlatforms:
    def __init__(self, choice: str | None) -> None:
        """`choice` is "rukh", "amd" or "all". None is all of them, with a notice."""
        vendors = Path(os.environ.get(VENDORS_VARIABLE) or _SYSTEM_VENDORS).absolute()
        entries = vendors.glob("*.icd") if vendors.is_dir() else [vendors]
        others = [it for it in entries if it.suffix == ".icd" and it.name != _OWN_ENTRY]
        amds = [entry for entry in others if _names_amds_driver(entry)]
        if choice == "amd" and not amds:
            raise RukhError(f"AMD's OpenCL platform is not among those in {printable(vendors)}")
        self._others = {"rukh": [], "amd": amds}.get(choice or "all", others)
        self._has_own = choice != "amd"
        self.notice = ""  # for a program that asks for the platforms
        if amds and choice is None:
            self.notice = (
                "the program sees both Rukh's OpenCL platform and AMD's, in the loader's order; "
                "choose one with `--opencl rukh` or `--opencl amd`"
            )

    def write(self, folder: Path) -> None:
        """Makes a folder for the loader."""
        folder.mkdir()
        for entry in self._others:
            (folder / entry.name).symlink_to(entry)
        if self._has_own:
            (folder / _OWN_ENTRY).write_bytes(bytes(_OWN_DRIVER) + b"\n")
