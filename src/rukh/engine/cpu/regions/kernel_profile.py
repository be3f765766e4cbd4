"""The value profiles of a kernel's segments, and how the guards compiled from them have fared."""

import marshal
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator

from rukh.analysis.decode_cache import CodeAddress, DecodedInstruction
from rukh.analysis.liveness import Liveness
from rukh.engine.cpu._native import lib
from rukh.engine.cpu.records import Stretch
from rukh.engine.cpu.regions.planner import Region
from rukh.engine.cpu.regions.profile import ValueProfile
from rukh.engine.cpu.regions.segments import Segment, spans
from rukh.engine.cpu.threaded import ThreadedCode, pointer, replace_fallback

_LOOK_AHEAD, _LOOK_AHEAD_PER_INSTRUCTION = 200, 4  # for registers that are never read


def _can_compile(inst: DecodedInstruction) -> bool:
    """An instruction that may differ from a card's stays threaded, which says so when it runs."""
    return bool(inst.usage and inst.bound and not inst.bound.doubt)


class KernelProfile:
    """Its methods take the kernel's lock as they need it. One thread uses it at a time."""

    def __init__(self, threaded: ThreadedCode, sampler: int) -> None:
        self._threaded, self._sampler = threaded, pointer(sampler)
        self._values: dict[CodeAddress, ValueProfile] = {}
        self._sampled: list[CodeAddress] = []
        self._chosen: set[CodeAddress] = set()  # to be compiled
        self._passed: dict[CodeAddress, int] = {}  # as it was when those were last chosen
        self._caution = Counter[CodeAddress]()
        # For the blocks that begin at an address: their segments, and a digest of their profiles.
        self._planned: dict[CodeAddress, tuple[list[CodeAddress], int]] = {}

    def _decode(self, address: CodeAddress) -> DecodedInstruction | None:
        with self._threaded.kernel.lock:
            return self._threaded.kernel.decoded.at(address)

    def liveness(self, segments: Iterable[list[DecodedInstruction]]) -> Liveness:
        addresses = [inst.address for insts in segments for inst in insts]
        budget = _LOOK_AHEAD + _LOOK_AHEAD_PER_INSTRUCTION * len(addresses)
        return Liveness(self._decode, addresses, budget)

    def divide(self, stretch: Stretch) -> Iterator[list[DecodedInstruction]]:
        """The instructions of each of its segments that can be compiled."""
        insts = [*filter(None, map(self._decode, stretch.addresses))]
        with self._threaded.kernel.lock:
            targets = self._threaded.branch_targets()
        for span in spans(insts, 0, targets):
            if _can_compile(insts[span.start]):
                yield insts[span.start : span.stop]

    def values_at(self, address: CodeAddress, liveness: Liveness) -> ValueProfile:
        if address not in self._values:
            live = liveness.before(address).anywhere
            self._values[address] = ValueProfile.empty(self._threaded.kernel.wave_size, live)
        return self._values[address]

    def start_sampling(self, segments: list[list[DecodedInstruction]]) -> None:
        """A sampler stands before threaded code, so it meets only waves that no region serves."""
        liveness, self._sampled = self.liveness(segments), [insts[0].address for insts in segments]
        profiles = [self.values_at(address, liveness) for address in self._sampled]
        with self._threaded.kernel.lock:
            for address, values in zip(self._sampled, profiles, strict=True):
                record = self._threaded.record(address)
                record.value_profile = values.native
                lib.rukh_fence()
                replace_fallback(record, self._sampler)

    def stop_sampling(self) -> None:
        """The caller has the kernel's lock."""
        for record in map(self._threaded.record, self._sampled):
            replace_fallback(record, record.plain)

    def segment(self, insts: list[DecodedInstruction]) -> Segment:
        address = insts[0].address
        stretch, first = self._threaded.places[address]
        patterns = tuple(stretch.column("patterns")[first : first + len(insts)])
        return Segment(insts, patterns, self._values[address].waves(), self._caution[address])

    def hot_segments(self, share: float) -> dict[CodeAddress, Segment]:
        """Those that were hot before, or have since had that share of the hottest one's waves."""
        places = self._threaded.places
        stretches = {places[address][0] for address in self._values if address in places}
        divided = [insts for stretch in stretches for insts in self.divide(stretch)]
        found = [self.segment(insts) for insts in divided if insts[0].address in self._values]
        news = {each.address: each.passed - self._passed.get(each.address, 0) for each in found}
        least = max(share * max(news.values(), default=0), 1)
        self._chosen.update(address for address, passed in news.items() if passed >= least)
        self._passed = {each.address: each.passed for each in found}
        return {each.address: each for each in found if each.address in self._chosen and each.waves}

    def review_failures(self, segments: dict[CodeAddress, Segment], least: int) -> None:
        """Where guards have often failed and the profile shows no reason, there are to be fewer."""
        records = {at: self._threaded.record(at) for at in self._planned.keys() & segments.keys()}
        least = max([least, *(record.failures // 8 for record in records.values())])
        for address, record in records.items():
            path, summary = self._planned[address]
            if record.failures >= least and _summary(segments, path) == summary:
                self._caution[address] += 1
                segments[address].caution += 1
            record.failures = 0

    def note_plan(self, region: Region, segments: dict[CodeAddress, Segment]) -> None:
        paths = dict[CodeAddress, list[CodeAddress]]()
        for head, block in region.blocks.items():
            path = [each.address for each in block.segments] + block.segments[-1].ways
            paths.setdefault(head.address, []).extend(path)
        self._planned |= {at: (path, _summary(segments, path)) for at, path in paths.items()}

    def to_bytes(self) -> bytes:
        def key(address: CodeAddress) -> tuple[int, int]:
            return address.pc - self._threaded.kernel.entry, address.mode

        return marshal.dumps(
            [
                {key(at): values.to_bytes() for at, values in list(self._values.items())},
                sorted(map(key, self._chosen)),
                {key(at): passed for at, passed in self._passed.items()},
                {key(at): caution for at, caution in self._caution.items()},
                {key(at): ([*map(key, path)], it) for at, (path, it) in self._planned.items()},
            ]
        )

    def restore(self, data: bytes) -> None:
        def at(key: tuple[int, int]) -> CodeAddress:
            return CodeAddress(key[0] + self._threaded.kernel.entry, key[1])

        values, chosen, passed, caution, planned = marshal.loads(data)
        self._values = {at(key): ValueProfile.from_bytes(each) for key, each in values.items()}
        self._chosen = set(map(at, chosen))
        self._passed = {at(key): each for key, each in passed.items()}
        self._caution = Counter({at(key): each for key, each in caution.items()})
        self._planned = {at(key): ([*map(at, path)], it) for key, (path, it) in planned.items()}


def _summary(segments: dict[CodeAddress, Segment], path: list[CodeAddress]) -> int:
    summaries = [
        (each.patterns, [(kind.name, waves.summary()) for kind, waves in each.waves.items()])
        for each in filter(None, map(segments.get, path))
    ]
    return zlib.crc32(repr(summaries).encode())
