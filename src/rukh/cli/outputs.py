"""Keeps a command's output files from destroying its inputs, or each other."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from rukh.errors import RukhError
from rukh.text import printable

_PROGRAM_STARTS = b"\x7fELF", b"#!"
_WORD_BREAK = re.compile(r"""[\s=,:@<>;&|()'"]""")
_STANDARD_INPUT, _STANDARD_OUTPUTS = "/dev/stdin", ("/dev/stdout", "/dev/stderr")


def refuse_overwriting(what: str, output: Path, inputs: Iterable[str | Path]) -> None:
    """Raises if the output is one of the inputs under any name, through links too."""
    if os.path.exists(output) and not os.path.isfile(output):
        return  # a terminal, a pipe or /dev/null has no contents to lose
    for path in inputs:
        if _is_same(output, path):
            raise RukhError(printable(f"{what} would overwrite {path}; name another file"))


def check_run_outputs(
    outputs: Mapping[str, Path | None],
    command: Sequence[str],
    suppressions: str | None,
    machine: Mapping[str, str | None],
) -> None:
    """Refuses outputs of `rukh run`, by option, that would replace something which the run uses."""
    wanted = {option: path for option, path in outputs.items() if path}
    if not wanted:
        return
    topology = machine["topology"] or _topology_in(machine["machine"])
    named = filter(None, (*_suppression_files(suppressions), machine["machine"], topology))
    inputs = [*named, *_files_named_in(command), _STANDARD_INPUT]
    for option, path in wanted.items():
        refuse_overwriting(option, path, inputs)
        for other, others_path in wanted.items():
            if other != option:
                refuse_overwriting(f"{option}, with {other},", path, [others_path])
        if topology:
            refuse_overwriting(option, path, _files_of_tree(Path(topology)))
        _refuse_program(option, path)


def check_scan_output(option: str, path: Path, file: str, suppressions: str | None) -> None:
    """The same for `rukh scan`."""
    refuse_overwriting(option, path, [file, *_suppression_files(suppressions)])
    _refuse_program(option, path)


def _suppression_files(suppressions: str | None) -> list[str]:
    """The value may be one name with colons in it, or a list."""
    return [suppressions, *suppressions.split(":")] if suppressions else []


def _refuse_program(option: str, path: Path) -> None:
    if _is_program(path):
        raise RukhError(printable(f"{option} would overwrite {path}, a program or library"))


def can_write(path: Path) -> bool:
    if os.path.exists(path):
        return not os.path.isdir(path) and os.access(path, os.W_OK)
    return os.access(Path(os.path.realpath(path)).parent, os.W_OK)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RukhError(printable(f"cannot write {path}: {error.strerror}")) from None


def discard_contents(path: Path | None) -> None:
    """Empties an earlier run's output, if there is one."""
    if path and os.path.isfile(path) and not _is_standard_output(path):
        with writing(path):
            os.truncate(path, 0)


def open_output(path: Path) -> TextIO:
    """Replaces the file, unless the program's own output goes there."""
    return path.open("a" if _is_standard_output(path) else "w", encoding="utf-8")


def _is_same(first: str | Path, second: str | Path) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:  # one of them is yet to be made
        return os.path.realpath(first) == os.path.realpath(second)


def _is_standard_output(path: Path) -> bool:
    return any(_is_same(path, stream) for stream in _STANDARD_OUTPUTS)


def _is_program(path: Path) -> bool:
    """A command does not name all that it runs: its libraries, its interpreter, its children."""
    if os.path.isfile(path):
        with suppress(OSError), path.open("rb") as file:
            return file.read(4).startswith(_PROGRAM_STARTS)
    return False


def _files_named_in(command: Sequence[str]) -> Iterator[str]:
    """Any argument may be a file; so may the value in `--option=value`, or a word for a shell."""
    if program := shutil.which(command[0]):
        yield program
    for argument in command:
        yield from filter(None, dict.fromkeys([argument, *_WORD_BREAK.split(argument)]))


def _topology_in(machine_file: str | None) -> Path | None:
    if machine_file and os.path.isfile(machine_file):  # a pipe can be read only once
        from rukh.vgpu.machine.machine_file import MachineFile

        with suppress(RukhError):  # which is reported when the machine is built
            return MachineFile(Path(machine_file)).topology
    return None


def _files_of_tree(topology: Path) -> Iterator[Path]:
    """A topology that is a folder may hold other files too, such as an earlier trace."""
    from rukh.kfd.capture import files_in

    with suppress(RukhError, OSError):
        yield from files_in(topology)
