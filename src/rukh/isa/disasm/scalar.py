"""The text of scalar ALU and program control instructions."""

from collections.abc import Callable

from rukh.isa.decode.layouts import extract, parse_fields
from rukh.isa.decode.table import Row, symbols
from rukh.isa.disasm.operands import operand_text, plain_constant
from rukh.isa.instruction import Instruction
from rukh.targets import Target

_DELAYS = (
    *("NO_DEP", "VALU_DEP_1", "VALU_DEP_2", "VALU_DEP_3", "VALU_DEP_4", "TRANS32_DEP_1"),
    *("TRANS32_DEP_2", "TRANS32_DEP_3", "FMA_ACCUM_CYCLE_1", "SALU_CYCLE_1", "SALU_CYCLE_2"),
    "SALU_CYCLE_3",
)
_SKIPS = ("SAME", "NEXT", "SKIP_1", "SKIP_2", "SKIP_3", "SKIP_4")


def short_number(value: int) -> str:
    return str(value) if value <= 64 else hex(value)


def _counters(layout: str, value: int, prefix: str = "") -> str:
    """A counter at its largest value is not waited for, and is shown only if all are."""
    fields = parse_fields(layout)
    counts = {name: extract(value, field) for name, field in fields.items()}
    waited = {name: count for name, count in counts.items() if count != extract(-1, fields[name])}
    return " ".join(f"{prefix}{name}({count})" for name, count in (waited or counts).items())


def _wait_counts(target: Target, value: int) -> str:
    def bits(*fields: tuple[int, int]) -> str:
        return ",".join(f"{start + width - 1}:{start}" for start, width in fields)

    layout = f"vmcnt={bits(*target.vmcnt_fields)} expcnt={bits(target.expcnt_field)}"
    return _counters(f"{layout} lgkmcnt={bits(target.lgkmcnt_field)}", value)


def _dependency_counts(target: Target, value: int) -> str:
    layout = "sa_sdst=0 va_vdst=15:12 va_sdst=11:9 va_ssrc=8 va_vcc=1 vm_vsrc=4:2"
    unused = 0xE0
    if target.has_hold_counter:
        layout, unused = f"hold_cnt=7 {layout}", 0x60
    return hex(value) if value & unused else _counters(layout, value, "depctr_")


def _delay(target: Target, value: int) -> str:
    parts = [
        f"{name}({names[number] if number < len(names) else number})"
        for name, number, names in (
            ("instid0", value & 15, _DELAYS),
            ("instskip", value >> 4 & 7, _SKIPS),
            ("instid1", value >> 7 & 15, _DELAYS),
        )
        if number
    ]
    return " | ".join(parts) or "0"


def _hardware_register(target: Target, value: int) -> str:
    number, offset, width = value & 63, value >> 6 & 31, (value >> 11) + 1
    name = symbols(target, "hwreg").get(number, str(number))
    return f"hwreg({name})" if (offset, width) == (0, 32) else f"hwreg({name}, {offset}, {width})"


def message_mask(target: Target) -> int:
    """The bits of a message's number and, before gfx11, of its operation and stream."""
    return 0xFF if target.has_returning_messages else 0x37F


def _message(target: Target, value: int) -> str:
    if name := symbols(target, "sendmsg").get(value & message_mask(target)):
        return f"sendmsg({name})"
    if value & ~message_mask(target):
        return str(value)
    if target.has_returning_messages:
        return f"sendmsg({value}, 0, 0)"
    return f"sendmsg({value & 15}, {value >> 4 & 7}, {value >> 8})"


def _index_mode(target: Target, value: int) -> str:
    names = [name for bit, name in enumerate(("SRC0", "SRC1", "SRC2", "DST")) if value >> bit & 1]
    return hex(value) if value > 15 else f"gpr_idx({','.join(names)})"


def _version(target: Target, value: int) -> str:
    name = symbols(target, "version").get(value & 0xFF, str(value & 0xFF))
    flags = {13: "UC_VERSION_W64_BIT", 14: "UC_VERSION_W32_BIT", 15: "UC_VERSION_MDP_BIT"}
    if value & 0x1F00:
        return hex(value)
    for bit, flag in flags.items():
        if value >> bit & 1:
            name = f"({name})|{flag}" if "|" in name else f"{name}|{flag}"
    return name


_IMMEDIATES: dict[str, Callable[[Target, int], str]] = {
    "s_waitcnt": _wait_counts,
    "s_waitcnt_depctr": _dependency_counts,
    "s_wait_alu": _dependency_counts,
    "s_delay_alu": _delay,
    "s_getreg_b32": _hardware_register,
    "s_setreg_b32": _hardware_register,
    "s_setreg_imm32_b32": _hardware_register,
    "s_sendmsg": _message,
    "s_sendmsghalt": _message,
    "s_sendmsg_rtn_b32": _message,
    "s_sendmsg_rtn_b64": _message,
    "s_set_gpr_idx_on": _index_mode,
    "s_set_gpr_idx_mode": _index_mode,
    "s_version": _version,
    "s_endpgm": lambda _, value: str(value or ""),
}


def _immediate(target: Target, row: Row, value: int) -> str:
    if row.name in _IMMEDIATES:
        return _IMMEDIATES[row.name](target, value)
    styles = {"hex": hex(value), "decimal": str(value), "short": short_number(value)}
    return styles.get(row.traits.get("simm16", ""), "")


def scalar_text(target: Target, instruction: Instruction, row: Row) -> list[str]:
    texts = []
    for spec in row.operands:
        if spec.slot == "literal":
            value = instruction.operands[spec.role].value
            texts.append(plain_constant(value) if instruction.format == "SOPK" else hex(value))
        elif spec.file != "n":
            texts.append(operand_text(instruction.operands[spec.role], spec.style))
    if "simm16" in instruction.fields:
        position = 0 if row.name.startswith("s_setreg") else len(texts)
        texts.insert(position, _immediate(target, row, instruction.fields["simm16"]))
    return [row.name, ", ".join(text for text in texts if text)]
