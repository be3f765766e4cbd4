"""Writes the tables behind Rukh's libhsa-runtime64, from ROCr 6.3.3's headers.

    python -m scripts.make_hsa_stub build/rocm-6.3.3/include/hsa

The C compiler supplies every size and number. The list in docs/runtime.md is rewritten too.
"""

import re
import sys
import textwrap
from pathlib import Path

from scripts.c_headers import Headers, forwarder

ROOT = Path(__file__).parents[1]
FUNCTIONS = ROOT / "src/rukh/service/stubs/hsa/functions.h"
CONSTANTS = ROOT / "src/rukh/service/hsa/constants.tsv"
MANUAL = ROOT / "docs/runtime.md"
MARK = "<!-- Written by scripts/make_hsa_stub.py from here on. -->\n"

HEADERS = "hsa", "hsa_ext_amd", "hsa_ext_image", "hsa_ext_finalize", "hsa_ven_amd_loader"
INCLUDES = "".join(f'#include "{name}.h"\n' for name in HEADERS)
# What stubs/hsa/native.c defines.
NATIVE = re.compile(
    "hsa_(signal|queue)_(load|store|silent|add|subtract|and|or|xor|exchange|cas|wait)_.*"
    "|hsa_amd_signal_wait_any"
)
CONSTANT = re.compile(
    r"HSA_(?:AMD_|EXT_|VEN_AMD_LOADER_)?(?:(STATUS)|(?!CODE_)(\w+?)_INFO)_(?!TYPE_[A-Z]{3})(\w+)"
)


def tables(include: Path) -> dict[Path, str]:
    headers = Headers(include, INCLUDES)
    declared = headers.prototypes(r"hsa_\w+")
    # Only the finalizer takes a structure larger than a register by value, and nothing reads it.
    widths = headers.widths({name: declared[name] for name in declared if not NATIVE.match(name)})
    forwarders = "".join(forwarder("u32", *function) for function in sorted(widths.items()))
    names = list(filter(CONSTANT.fullmatch, re.findall(r"[{,] ?(HSA_\w+)", headers.text)))
    values = headers.evaluate(names)
    rows = []
    for name in names:
        status, subject, short = CONSTANT.findall(name)[0]
        rows.append(f"{status or subject}\t{short}\t{values[name]}\n")
    return {
        FUNCTIONS: "/* Written by scripts/make_hsa_stub.py. */\n" + forwarders,
        CONSTANTS: "# Written by scripts/make_hsa_stub.py.\n" + "".join(rows),
    }


def manual() -> str:
    from rukh.service.hsa.service import FUNCTIONS as served

    rows: dict[str, list[str]] = {}
    for name in re.findall(r"hsa_\w+(?=,)", FUNCTIONS.read_text()):
        if name not in served:
            prefix = re.findall("hsa_(?:ven_amd_|amd_|ext_)?[a-z]+_", name)[0]
            rows.setdefault(prefix, []).append(f"`{name.removeprefix(prefix)}`")
    table = "".join(f"| `{prefix}` | {', '.join(rest)} |\n" for prefix, rest in rows.items())
    heading = textwrap.dedent("""
        | Prefix | Functions |
        |---|---|
    """)
    return MANUAL.read_text().partition(MARK)[0] + MARK + heading + table


if __name__ == "__main__":
    for path, content in tables(Path(sys.argv[1])).items():
        path.write_text(content)
    MANUAL.write_text(manual())
