"""Loads, stores and atomics, with what each does worked out from its mnemonic."""

import re

import numpy as np

from tests.isa.general.harness import case, span

FAMILY = "(ds|global|flat|scratch|buffer|s_buffer|s_scratch|s)"
SIZES = {"byte": 1, "short": 2, "dword": 4}


def lane_bytes(wave, first, count, lane):
    """Of scalar registers, if the lane is None."""
    words = wave.s[first + 20 :] if lane is None else wave.v[first:, lane]
    return words[:count].tobytes()


def put(wave, first, lane, data):
    words = np.frombuffer(data, np.uint32)
    (wave.s[first + 20 :] if lane is None else wave.v[first:, lane])[: len(words)] = words


class Addresses:
    """Points each lane at 16 bytes of its own. Data is from v12 or s32, results from v20."""

    def __init__(self, wave, family, in_order=False):
        self.wave, self.family = wave, family
        self.scalar = family == "s" or family.startswith("s_")
        self.offset = 0 if family == "flat" and wave.major <= 8 else 16
        starts = 4 * wave.lanes if in_order else 16 * wave.chance.permutation(wave.size)
        memory, extra = wave.lds if family == "ds" else wave.memory, 0
        wave.describe()
        wave.v[8] = starts
        if family == "flat":
            wave.v[8:10] = (wave.address + starts).view(np.uint32).reshape(-1, 2).T
        elif family == "scratch":
            wave.v[8] = starts = wave.lanes % 2 * 4
            self.offset = 8
        elif family in ("buffer", "s_scratch"):
            wave.s[20] = extra = 64 if family == "buffer" else 4
        self.places = {
            lane: (wave.scratch[lane] if family == "scratch" else memory)[start:]
            for lane in wave.active_lanes
            for start in [starts[lane] + self.offset + extra]
        }
        if self.scalar:
            self.places = {None: memory[64 * extra or self.offset :]}

    def data(self, count, first=12):
        return span("s", first + 20, count) if self.scalar else span("v", first, count)

    def text(self, name, result=None, data=None, tail=""):
        offset = f"offset:{self.offset}" if self.offset else ""
        words = 4 if self.wave.major <= 7 else 1
        operands = {
            "ds": [result, "v8", data],
            "flat": [result, "v[8:9]", data],
            "global": [result, "v8", data, "s[16:17]"],
            "scratch": [result, "v8", data, "off"],
            "buffer": [data or result, "v8", "s[16:19]", "s20 offen"],
            "s": [data or result, "s[16:17]", str(self.offset // words)],
            "s_buffer": [data or result, "s[16:19]", str(self.offset // words)],
            "s_scratch": [data or result, "s[16:17]", "s20"],
        }[self.family]
        if "addtid" in name:
            operands.remove("v8")
        return f"{name} {', '.join(filter(None, operands))} {offset * (not self.scalar)} {tail}"


def element(suffix):
    """The size in bytes, and whether it is signed."""
    if old := re.search(r"([us]?)(byte|short|dword)(?:x(\d+))?", suffix):
        return SIZES[old[2]] * int(old[3] or 1), old[1] == "s"
    new = re.search(r"(?:^|_)([uib])(\d+)", suffix)
    return int(new[2]) // 8, new[1] == "i"


def extended(place, size, signed):
    value = int.from_bytes(place[:size].tobytes(), "little", signed=signed)
    return value.to_bytes(max(size, 4), "little", signed=signed)


def store(place, data):
    place[: len(data)] = np.frombuffer(data, np.uint8)


def addressed_by_lane(wave, family, name):
    where = Addresses(wave, family, in_order="addtid" in name)
    if family == "ds" and "addtid" in name:
        wave["m0"] = 0xABC0040
        where.places = {lane: place[0x40:] for lane, place in where.places.items()}
    return where


@case(r"(global|scratch)_load_lds_(\w+)")
def load_to_lds(wave, name, family, suffix, tail=""):
    where, (size, signed) = Addresses(wave, family), element(suffix)
    wave["m0"] = 0x120
    yield where.text(name, tail=tail)
    for lane, place in where.places.items():
        slot = 0x120 + where.offset + lane * (16 if size > 4 else 4)
        store(wave.lds[slot:], extended(place, size, signed))


@case("buffer_store_lds_dword")
def store_from_lds(wave, name):
    wave.describe()
    wave["m0"], wave["exec"] = 0x120, 1 << 9
    yield f"{name} s[16:19], 32 offset:16 lds"
    wave.memory[48:52] = wave.lds[0x120 + 16 + 4 * 9 :][:4]


@case(r"ds_read_b(64|96)_tr_b(\d+)")
def transposed_from_lds(wave, name, width, bits):
    """Each 16 lanes' elements, read in order, are a matrix whose rows have 16."""
    wave["exec"], words = wave.everyone, int(width) // 32
    where = Addresses(wave, "ds")
    yield where.text(name, span("v", 20, words))
    read = np.array([place[: 4 * words] for place in where.places.values()])
    matrices = np.unpackbits(read, bitorder="little").reshape(4, -1, 16, int(bits))
    columns = np.packbits(matrices.transpose(0, 2, 1, 3), bitorder="little")
    wave.v[20 : 20 + words] = columns.view(np.uint32).reshape(64, words).T


@case(r"global_load_tr_b(64|128)")
def transposed(wave, name, bits):
    wave["exec"] = wave.everyone
    where, size, halves = Addresses(wave, "global"), int(bits) // 8, wave.size // 32
    yield where.text(name, span("v", 20, size // 4 // halves))
    elements = np.array([where.places[lane][:size] for lane in range(32)]).view(f"u{size // 8}")
    if bits == "64":  # hipBLASLt gives lane l the row 4 * (l >> 3) + (l & 3) of block l >> 2 & 1
        elements = elements.reshape(2, 2, 2, 4, 8).swapaxes(1, 2)
    columns = elements.reshape(4, 8, 8).transpose(0, 2, 1).reshape(32, 8)
    words = np.vstack(np.hsplit(columns, halves)).copy().view(np.uint32).T
    wave.v[20 : 20 + len(words)] = words


@case(r"ds_(read|load|write|store|wrxchg|storexchg)_?2(?:addr)?(st64|_stride64)?(?:_rtn)?_b(\d+)")
def two_addresses(wave, name, verb, strided, bits):
    size, words = int(bits) // 8, int(bits) // 32
    loads, stores = verb not in ("write", "store"), verb not in ("read", "load")
    wave.v[8] = wave.chance.permutation(wave.size) * size
    distances = (1, 3) if strided else (64, 129)
    operands = [span("v", 20, 2 * words)] * loads + ["v8"]
    operands += [span("v", 12, words), span("v", 16, words)] * stores
    yield f"{name} {', '.join(operands)} offset0:{distances[0]} offset1:{distances[1]}"
    for n, distance in enumerate(distances):
        for lane in wave.active_lanes:
            place = wave.lds[wave.v[8, lane] + distance * size * (64 if strided else 1) :]
            if loads:
                put(wave, 20 + n * words, lane, place[:size].tobytes())
            if stores:
                store(place, lane_bytes(wave, 12 + 4 * n, words, lane))


@case(rf"{FAMILY}_(?:read|load)_(?!.*format)(\w+)")
def load(wave, name, family, suffix):
    where, (size, signed) = addressed_by_lane(wave, family, name), element(suffix)
    yield where.text(name, where.data(-(-size // 4)))
    for lane, place in where.places.items():
        data = extended(place, size, signed)
        if "d16" in name:
            old = bytes(4) if wave.setting.clears_other_half else lane_bytes(wave, 12, 1, lane)
            data = old[:2] + data[:2] if "_hi" in name else data[:2] + old[2:]
        put(wave, 12, lane, data)


@case(rf"{FAMILY}_(?:write|store)_(?!.*format|src2)(\w+)")
def plain_store(wave, name, family, suffix):
    where, size = addressed_by_lane(wave, family, name), element(suffix)[0]
    yield where.text(name, data=where.data(-(-size // 4)))
    for lane, place in where.places.items():
        store(place, lane_bytes(wave, 12, 4, lane)[2 * ("_hi" in name) :][:size])


@case("ds_(append|consume)")
def count_lanes(wave, name, verb):
    wave["m0"] = 0 if wave.major >= 12 else 24
    yield f"{name} v20 offset:{40 - wave['m0']}"
    counter = wave.lds[40:44].view(np.int32)
    wave.write(20, counter.view(np.uint32))
    counter += len(wave.active_lanes) * (1 if verb == "append" else -1)


@case("ds_condxchg32_rtn_b64")
def exchange_marked_words(wave, name):
    where = Addresses(wave, "ds")
    yield where.text(name, "v[20:21]", "v[12:13]")
    for lane, place in where.places.items():
        cells = place[:8].view(np.uint32)
        wave.v[20:22, lane], new = cells, wave.v[12:14, lane]
        cells[:] = np.where(new >= 2**31, new % 2**31, cells)


def add_bfloats(old, x, _):
    """The operands have so few bits that their sum is a float32."""
    total = sum((each.astype(np.uint32) << 16).view(np.float32) for each in (old, x))
    fraction, exponent = np.frexp(total)
    return np.ldexp(np.rint(fraction * 256), exponent - 8).view(np.uint32) >> 16


UPDATES = {
    "add|pk_add": lambda old, x, _: old + x,
    "sub": lambda old, x, _: old - x,
    "rsub": lambda old, x, _: x - old,
    "csub|sub_clamp": lambda old, x, _: np.where(old < x, 0, old - x),
    "cond_sub": lambda old, x, _: np.where(old < x, old, old - x),
    "inc": lambda old, x, _: np.where(old >= x, 0, old + 1),
    "dec": lambda old, x, _: np.where((old == 0) | (old > x), x, old - 1),
    "[usf]?min(_num)?": lambda old, x, _: np.minimum(old, x),
    "[usf]?max(_num)?": lambda old, x, _: np.maximum(old, x),
    "and": lambda old, x, _: old & x,
    "or": lambda old, x, _: old | x,
    "xor": lambda old, x, _: old ^ x,
    "swap|wrxchg|storexchg|write": lambda old, x, _: x,
    "mskor": lambda old, x, y: old & ~x | y,
    "wrap": lambda old, x, y: np.where(old >= x, old - x, old + y),
    "f?cmpswap|cmpstore": lambda old, x, y: np.where(old == y, x, old),
    "cmpst": lambda old, x, y: np.where(old == x, y, old),
}


class Atomic:
    def __init__(self, wave, verb, suffix):
        self.wave = wave
        self.update = next(f for pattern, f in UPDATES.items() if re.fullmatch(pattern, verb))
        self.operands = 2 if re.search("cmp|mskor|wrap", verb) else 1
        self.size = 8 if suffix in ("x2", "u64", "i64", "b64", "f64") else 4
        self.bfloat = suffix == "bf16"
        if self.bfloat:
            self.update, self.kind = add_bfloats, np.dtype("u2")
        elif suffix == "f16":
            self.kind = np.dtype("f2")
        else:
            initials = verb[0] + (suffix or "u")[0]
            signed = verb in ("smin", "smax") or initials[1] == "i"
            self.kind = np.dtype(f"{'f' if 'f' in initials else 'i' if signed else 'u'}{self.size}")

    def values(self):
        """The bytes of the old value and two operands, some of them equal or zero."""
        chance = self.wave.chance
        shape = 3, self.size // self.kind.itemsize
        if self.bfloat:
            values = chance.uniform(-8, 8, shape).astype("f4").view("u4") >> 16
        elif self.kind.kind == "f":
            values = chance.normal(size=shape)
        else:
            values = np.frombuffer(chance.bytes(3 * self.size), self.kind).reshape(shape).copy()
        values[0] *= chance.random() > 0.1
        values[chance.integers(3)] = values[0]
        return [row.astype(self.kind).tobytes() for row in values]

    def apply(self, place, x, y):
        """Returns the old bytes."""
        old = place[: self.size].tobytes()
        new = self.update(*(np.frombuffer(each, self.kind) for each in (old, x, y)))
        store(place, new.astype(self.kind).tobytes())
        return old


@case(r"ds_(\w+?)_src2_(\w+)")
def both_operands_in_lds(wave, name, verb, suffix, in_register=False):
    atomic = Atomic(wave, verb, suffix)
    starts = 1024 + 8 * wave.chance.permutation(wave.size)
    distance = -200 % 2**15  # in words
    wave.v[8] = starts | (distance << 17) * in_register
    values = {lane: atomic.values() for lane in wave.active_lanes}
    for lane, (old, x, _) in values.items():
        store(wave.lds[starts[lane] :], old)
        store(wave.lds[starts[lane] - 800 :], x)
    yield f"{name} v8 offset:{0x8000 if in_register else distance}"
    for lane, (_, x, y) in values.items():
        atomic.apply(wave.lds[starts[lane] :], x, y)


@case(
    rf"{FAMILY}_atomic_(\w+?)(?:_(x2|[uibf]\d+|bf16))?",
    r"(ds)_(?!b?permute|swizzle)(\w+?)(?:_rtn)?_([uibf]\d+|bf16)",
)
def atomic_update(wave, name, family, verb, suffix):
    atomic, where = Atomic(wave, verb, suffix), Addresses(wave, family)
    words = atomic.size // 4
    values = {lane: atomic.values() for lane in where.places}
    for lane, (old, x, y) in values.items():
        store(where.places[lane], old)
        put(wave, 12, lane, x + y)
    if family == "ds":
        returns, tail = "_rtn" in name, ""
        data = ", ".join(span("v", 12 + n * words, words) for n in range(atomic.operands))
    else:
        returns = not (wave.target == "gfx908" and atomic.kind.kind == "f")
        tail = "sc0" if wave.target in ("gfx942", "gfx950") and not where.scalar else "glc"
        tail = ("th:TH_ATOMIC_RETURN" if wave.major >= 12 else tail) * returns
        data = where.data(words * atomic.operands)
    yield where.text(name, span("v", 20, words) * returns, data, tail)
    for lane, (_, x, y) in values.items():
        old = atomic.apply(where.places[lane], x, y)
        if returns:
            put(wave, 12 if family == "buffer" or where.scalar else 20, lane, old)
