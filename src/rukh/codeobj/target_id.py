"""A processor with its xnack and sramecc settings, and which code runs on which GPU."""

from dataclasses import dataclass

from rukh.targets import GENERIC_ELF_MACHINES, TARGETS

_PROCESSORS = {target.elf_machine: name for name, target in TARGETS.items()} | {
    machine: name for name, machine in GENERIC_ELF_MACHINES.items()
}
# Two bits of e_flags for each feature: unsupported, either, off, on.
_SETTINGS = (None, None, False, True)


@dataclass(frozen=True)
class TargetId:
    """A setting of None means "either" for code, and "no such feature" for a GPU."""

    processor: str
    sramecc: bool | None = None
    xnack: bool | None = None

    @classmethod
    def parse(cls, text: str) -> "TargetId":
        """From clang's notation, such as `gfx90a:sramecc+:xnack-`."""
        processor, *features = text.split(":")
        settings = {feature[:-1]: feature.endswith("+") for feature in features}
        return cls(processor, settings.get("sramecc"), settings.get("xnack"))

    @classmethod
    def from_elf_flags(cls, flags: int) -> "TargetId":
        machine = flags & 0xFF
        processor = _PROCESSORS.get(machine, f"an unknown target (ELF machine {machine:#x})")
        return cls(processor, _SETTINGS[flags >> 10 & 3], _SETTINGS[flags >> 8 & 3])

    def __str__(self) -> str:
        features = {"sramecc": self.sramecc, "xnack": self.xnack}
        return self.processor + "".join(
            f":{name}{'+' if on else '-'}" for name, on in features.items() if on is not None
        )

    def runs_on(self, gpu: "TargetId") -> bool:
        family = TARGETS[gpu.processor].generic if gpu.processor in TARGETS else None
        return (
            self.processor in (gpu.processor, family)
            and self.sramecc in (None, bool(gpu.sramecc))
            and self.xnack in (None, bool(gpu.xnack))
        )

    @property
    def specificity(self) -> tuple[bool, int]:
        """Of two builds that both run on a GPU, the one with the greater value suits it better."""
        return self.processor in TARGETS, (self.sramecc is not None) + (self.xnack is not None)
