"""The checks, as the engine's observer."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from rukh.cache import digest
from rukh.checks._native import ffi, lib
from rukh.checks.shadow_map import ShadowMap
from rukh.engine import AddressSpace
from rukh.engine.pointers import address_of
from rukh.settings import Check

if TYPE_CHECKING:  # these and the modules that use them are slow to import
    from rukh.analysis.decode_cache import DecodeCache, DecodedInstruction
    from rukh.ir.block import IrBlock

_ORDER = Check.MEMORY, Check.WAIT, Check.INIT, Check.RACE, Check.SYNC  # of one event's findings


class Checks:
    """A `rukh.engine.Observer`."""

    def __init__(self, checks: Check) -> None:
        tables = (
            ffi.addressof(lib, f"{each.name}_check".lower()) for each in _ORDER if each in checks
        )
        self.handlers = [address_of(table) for table in tables]
        self._tracks_values = Check.INIT in checks
        sources = (Path(__file__).parent / name for name in ("shadows.py", "native/api.h"))
        self.instrumentation = (
            digest(*map(Path.read_bytes, sources)) if self._tracks_values else b""
        )

    @classmethod
    def of(cls, checks: Check) -> "Checks | None":
        return cls(checks) if checks else None

    def instrument(self, ir: "IrBlock") -> None:
        from rukh.checks.shadows import add_shadows

        if self._tracks_values:
            add_shadows(ir)

    def note(self, inst: "DecodedInstruction", decoded: "DecodeCache") -> Any:
        from rukh.checks.facts import facts_of

        return facts_of(inst, decoded)

    def observe(self, space: AddressSpace) -> ShadowMap:
        return ShadowMap(space, poisons=self._tracks_values)
