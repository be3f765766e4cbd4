"""Writes the tables behind Rukh's libhsa-runtime64, from ROCr 6.3.3's headers.

    python scripts/make_hsa_stub.py build/rocm-6.3.3/include/hsa

The C compiler supplies every size and number. The list in docs/runtime.md is rewritten too.
"""

import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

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


def preprocessed(include: Path) -> str:
    command = ["cc", "-E", "-P", f"-I{include}", "-"]
    text = subprocess.check_output(command, input=INCLUDES, text=True)
    return re.sub(r"__attribute__ *\(\((\w|\([^()]*\))*\)\)", "", " ".join(text.split()))


def prototypes(text: str) -> dict[str, list[str]]:
    """Each function's parameter types. Every pointer is given as `void *`."""
    found = {}
    for name, parameters in re.findall(r"\w+ +(hsa_\w+) ?\((?! ?\*)([^;{}]*)\) ?;", text):
        parameters = re.sub(r"\( ?\* ?\w+\) ?\([^()]*\)", "* callback", parameters)
        found[name] = [
            "void *" if "*" in parameter else parameter.rsplit(maxsplit=1)[0].strip()
            for parameter in parameters.split(",")
            if parameter.strip()
        ]
    return found


def evaluate(include: Path, expressions: list[str]) -> dict[str, int]:
    prints = "".join(f'printf("%lld\\n", (long long)({each}));' for each in expressions)
    source = f"{INCLUDES}#include <stdio.h>\nint main(void) {{ {prints} }}"
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-w", f"-I{include}", "-xc", "-", "-o", f"{folder}/print"]
        subprocess.run(command, input=source, text=True, check=True)
        values = subprocess.check_output([f"{folder}/print"]).split()
    return dict(zip(expressions, map(int, values), strict=True))


def forwarders(result: str, widths: dict[str, list[int]]) -> str:
    """What `stubs/stub.h` turns into functions, for any API whose arguments are integers."""
    lines = []
    for name, sizes in sorted(widths.items()):
        names = "abcdefghijklmnop"[: len(sizes)]
        typed = ", ".join(f"u{8 * size} {each}" for size, each in zip(sizes, names, strict=True))
        lines.append(f"FORWARD({result}, {name}, ({typed or 'void'}), {', '.join(names) or 0})\n")
    return "".join(lines)


def tables(include: Path) -> dict[Path, str]:
    text = preprocessed(include)
    functions = {name: kinds for name, kinds in prototypes(text).items() if not NATIVE.match(name)}
    names = [name for name in re.findall(r"[{,] ?(HSA_\w+)", text) if CONSTANT.fullmatch(name)]
    sizes = sorted({f"sizeof({kind})" for kinds in functions.values() for kind in kinds})
    values = evaluate(include, names + sizes)
    # Only the finalizer takes a larger structure by value, and nothing reads it.
    widths = {
        name: [min(values[f"sizeof({kind})"], 8) for kind in kinds]
        for name, kinds in functions.items()
    }
    rows = []
    for name in names:
        status, subject, short = CONSTANT.findall(name)[0]
        rows.append(f"{status or subject}\t{short}\t{values[name]}\n")
    return {
        FUNCTIONS: "/* Written by scripts/make_hsa_stub.py. */\n" + forwarders("u32", widths),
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
