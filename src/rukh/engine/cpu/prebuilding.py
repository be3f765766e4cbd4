"""Builds the handlers of the common forms, for `prebuilt.py`. Installing the package runs this.

python -m rukh.engine.cpu.prebuilding
"""

import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path

from rukh.cache import digest
from rukh.engine.cpu import prebuilt
from rukh.engine.cpu.handlers import excess_parameters, handler_text
from rukh.engine.cpu.lower.functions import SYMBOL
from rukh.isa.decode import decode
from rukh.isa.form import bind
from rukh.isa.mode import USUAL_MODE, WaveContext
from rukh.isa.operands import Form
from rukh.llvm.emitter import WEIGHTS
from rukh.llvm.host import Host
from rukh.llvm.jit import compile_object
from rukh.settings import HostCode, Settings
from rukh.targets import TARGETS

FORMS = Path(__file__).with_name("common_forms.toml")


def common_forms() -> Iterator[Form]:
    for name, examples in tomllib.loads(FORMS.read_text()).items():
        target = TARGETS[name]
        for code in " ".join(examples.values()).split():
            instruction = decode(target, bytes.fromhex(code), 0, target.wave_size)
            bound = bind(instruction, WaveContext(target, target.wave_size, USUAL_MODE))
            if not excess_parameters(bound):
                yield bound.form


def build(forms: Iterable[Form], host: Host) -> prebuilt.Pack:
    names, functions = {}, dict[bytes, str]()
    for form in forms:
        text = handler_text(form, host)
        name = names[prebuilt.key_of(form)] = digest(text.encode())
        renamed = text.replace(f"@{SYMBOL}(", f"@{prebuilt.symbol_of(name)}(")
        functions[name] = renamed.removesuffix(WEIGHTS)
    code = compile_object("".join([*functions.values(), WEIGHTS]), host, host.machine())
    return prebuilt.Pack(prebuilt.version(), host.triple, names, code)


def own_level() -> HostCode:
    """The one that was asked for, or else the widest that this processor has."""
    return Host.chosen(Settings.from_environment().host_code).levels[0]


def write_pack(level: HostCode) -> None:
    build(common_forms(), Host.at_level(level)).write(prebuilt.path_of(level))


if __name__ == "__main__":
    write_pack(own_level())
