"""Reads a C API's headers for the scripts that write stub libraries' tables."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


@dataclass(frozen=True)
class Headers:
    """`source` includes them from `folder`. The C compiler supplies every size and number."""

    folder: Path
    source: str

    def preprocess(self, *options: str) -> str:
        command = ["cc", "-E", *options, f"-I{self.folder}", "-"]
        return subprocess.check_output(command, input=self.source, text=True)

    @cached_property
    def text(self) -> str:
        """The declarations, on one line and without attributes."""
        text = " ".join(self.preprocess("-P").split())
        return re.sub(r"__attribute__ *\(\((\w|\([^()]*\))*\)\)", "", text)

    def prototypes(self, names: str) -> dict[str, list[str]]:
        """The parameter types of the functions that match. Every pointer is given as `void *`."""
        found = {}
        for name, parameters in re.findall(
            rf"[\w*] +({names}) ?\((?! ?\*)([^;{{}}]*)\) *;", self.text
        ):
            parameters = re.sub(r"\( ?\* ?\w+\) ?\([^()]*\)", "* callback", parameters)
            found[name] = [
                "void *"
                if re.search(r"[*\[]", parameter)
                else parameter.rsplit(maxsplit=1)[0].strip()
                for parameter in parameters.split(",")
                if parameter.strip() not in ("", "void")
            ]
        return found

    def evaluate(self, expressions: list[str]) -> dict[str, int]:
        prints = "".join(f'printf("%lld\\n", (long long)({each}));' for each in expressions)
        source = f"{self.source}#include <stdio.h>\nint main(void) {{ {prints} }}"
        with tempfile.TemporaryDirectory() as folder:
            command = ["cc", "-w", f"-I{self.folder}", "-xc", "-", "-o", f"{folder}/print"]
            subprocess.run(command, input=source, text=True, check=True)
            values = subprocess.check_output([f"{folder}/print"]).split()
        return dict(zip(expressions, map(int, values), strict=True))

    def widths(self, functions: dict[str, list[str]]) -> dict[str, list[int]]:
        """The bytes of each parameter. A larger structure than a register holds counts as one."""
        sizes = self.evaluate(sorted({f"sizeof({k})" for ks in functions.values() for k in ks}))
        return {
            name: [min(sizes[f"sizeof({kind})"], 8) for kind in kinds]
            for name, kinds in functions.items()
        }


def forwarder(result: str, name: str, widths: list[int]) -> str:
    """The line that `rpc/stub/stub.h` turns into a function, whose arguments are all integers."""
    names = "abcdefghijklmnop"[: len(widths)]
    typed = ", ".join(f"u{8 * size} {each}" for size, each in zip(widths, names, strict=True))
    return f"FORWARD({result}, {name}, ({typed or 'void'}), {', '.join(names) or 0})\n"
