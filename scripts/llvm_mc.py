"""Runs llvm-mc on many instructions at once. The table generator and the tests share it."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

from rukh.targets import Target

# Both are `s_nop`, so one that the instruction before it does not consume shows in the text.
FILLER = 0xBF807777
_SEPARATOR = 0xBF807778


class Result(NamedTuple):
    text: str
    size: int  # how many bytes were read
    code: bytes  # the text's own encoding, which differs from the input if that had stray bits


def features(target: Target, wave_size: int) -> str:
    true16 = ",+real-true16" if target.major >= 11 else ""
    return f"+wavefrontsize{wave_size}{true16}"


def _run(
    target: Target, wave_size: int, source: str, *options: str
) -> subprocess.CompletedProcess[str]:
    command = ["llvm-mc-22", "-triple=amdgcn-amd-amdhsa", f"-mcpu={target.name}", "-show-encoding"]
    command += [f"-mattr={features(target, wave_size)}", "--disable-symbolication", *options]
    # LLVM writes warnings a character at a time, which is far cheaper to a file than to a pipe.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        done = subprocess.run(command, input=source, stdout=subprocess.PIPE, stderr=log, text=True)
        log.seek(0)
        done.stderr = log.read()
    return done


def _first_line(output: str) -> tuple[str, bytes] | None:
    found = re.search(r"\s*(.*?) *; encoding: \[([0-9a-fx,]*)\]", output)
    if not found:
        return None
    return found[1], bytes.fromhex(found[2].replace("0x", "").replace(",", ""))


def _block(code: bytes) -> str:
    return f"[0x{code.hex(',').replace(',', ',0x')}]\n"


def _split(output: str) -> list[str]:
    return re.split(r"\ts_nop 0x7778 .*\n", output)[:-1]


def _disassemble_some(
    target: Target, wave_size: int, codes: Sequence[bytes]
) -> list[Result | None]:
    """Stops after the first code that crashes LLVM, as some malformed ones do."""
    filler, separator = FILLER.to_bytes(4, "little"), _block(_SEPARATOR.to_bytes(4, "little"))
    # A lone byte draws a warning. Those are not buffered, so they tell how far a crashed run got.
    source = "".join(f"{_block(code + filler)}{separator}[0xff]\n" for code in codes)
    done = _run(target, wave_size, source, "-disassemble")
    results: list[Result | None] = []
    for code, part in zip(codes, _split(done.stdout), strict=done.returncode >= 0):
        line = _first_line(part)
        size = len(code) + (0 if "\ts_nop 0x7777 " in part else 4)
        results.append(line and Result(line[0], size, line[1]))
    if done.returncode < 0:
        lost = codes[len(results) : done.stderr.count("\n[0xff]\n")]
        results += [*disassemble(target, wave_size, lost), None]
    return results


def disassemble(target: Target, wave_size: int, codes: Sequence[bytes]) -> list[Result | None]:
    """Each code is followed by one `FILLER` word, which serves as its literal if it needs one."""
    results: list[Result | None] = []
    while batch := codes[len(results) : len(results) + 2000]:
        results += _disassemble_some(target, wave_size, batch)
    return results


def known_mnemonics(target: Target, names: Sequence[str]) -> set[str]:
    """Those that the assembler knows for the target, though it may miss their operands."""
    errors = _run(target, target.wave_size, "\n".join(names)).stderr
    unknown = set(re.findall(r":(\d+):\d+: error: (?:.*not supported|invalid instruction)", errors))
    return {name for line, name in enumerate(names, 1) if str(line) not in unknown}


def assemble(target: Target, wave_size: int, lines: Sequence[str]) -> list[Result | None]:
    source = "".join(f"{line}\ns_nop 0x7778\n" for line in lines)
    parts = _split(_run(target, wave_size, source).stdout)
    found = [_first_line(part) for _, part in zip(lines, parts, strict=True)]
    return [line and Result(line[0], len(line[1]), line[1]) for line in found]
