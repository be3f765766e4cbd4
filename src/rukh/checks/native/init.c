/* Unwritten values that decide something.
 *
 * Generated code carries a shadow of every register through each operation. This keeps the shadows
 * of memory, and remembers where unwritten values came from. Device memory needs no shadow: it is
 * filled with RUKH_POISON when allocated, so writes by the host count without being seen.
 *
 * It watches the registers that are not known to be clean, and no others need any work. An
 * instruction works out shadows only if this asks it to, which it does if an operand is unwritten.
 * Until one is, a register's shadow stays blank: it is unwritten while it is watched, but for a
 * VGPR's `clean_lanes`. */
#include "checks.h"

/* Where an uninitialised value came from. All zeros is a register that nothing has written. */
typedef struct {
  int32_t load; /* its place, or 0 */
  uint8_t memory_xor_register, computed, is_clean;
} origin;

enum { SCALARS = sizeof(((rukh_wave *)0)->scalars) / 4 };

static const origin CLEAN = {.is_clean = true};

static inline enum rukh_memory memory_of(origin from) {
  return from.memory_xor_register ^ RUKH_IN_REGISTER;
}

/* Of LDS; or of a wave's scratch, with every lane's first byte, then every lane's second, and so on. */
typedef struct {
  uint64_t *unwritten; /* a bit for each byte that has any unwritten bits */
  /* For such a byte, its written bits; and above them its origin, as a difference from this memory.
   * So zero is right for a byte that nothing has been stored in. */
  uint16_t *details;
  bool has_details;
} memory_shadow;

typedef struct {
  const rukh_facts *latest; /* instruction */
  bool is_tainted;          /* it may use unwritten bits, even if those have no known origin */
  bool shadows_all;         /* instructions, since some have used registers that cannot be watched */
  bool has_blank_scalars;   /* all of them are */
  bool is_blank[RUKH_LOCATIONS]; /* its shadow and its origin are zero */
  origin of_operands, of_register[RUKH_LOCATIONS];
  uint64_t clean_lanes[RUKH_LOCATIONS]; /* some that are known to be, of a register that is not */
  memory_shadow scratch;
} wave_state;

typedef struct {
  memory_shadow lds;
  uint32_t written_start, written_end; /* of a part of LDS that has no unwritten bits */
  bool has_begun;
  uint8_t first_watchers[SCALARS]; /* its own bit for each scalar register that starts unwritten */
  wave_state waves[];
} slot_state;

enum { MEMORY_SHIFT = 8, COMPUTED = 0x400 };

static slot_state *slot(const rukh_view *v) { return v->of_slot; }
static wave_state *own(const rukh_view *v) { return &slot(v)->waves[v->wave->index]; }

static void note_written_part(const rukh_view *v, uint32_t start, uint32_t end) {
  slot(v)->written_start = start, slot(v)->written_end = end;
  v->engine->ignore_loads(v, start, end);
}

static void unwrite_memory(const rukh_view *v, memory_shadow *shadow, size_t bytes) {
  size_t words = bytes / 64 + 1;
  if (!shadow->unwritten) shadow->unwritten = checked_memory(v, 8 * words);
  if (!shadow->details) shadow->details = checked_memory(v, 2 * bytes);
  memset(shadow->unwritten, 0xff, 8 * words);
  if (shadow->has_details) memset(shadow->details, 0, 2 * bytes);
  shadow->has_details = false;
}

static inline uint64_t all_lanes(const rukh_view *v) {
  return UINT64_MAX >> (64 - v->startup->wave_size);
}

static inline uint32_t *shadow_row(const rukh_view *v, const rukh_wave *wave, uint32_t location) {
  uint32_t *rows = shadow_of(wave, RUKH_UNWRITTEN_BITS)->vectors;
  return rows + (location - RUKH_FIRST_VECTOR) * v->startup->wave_size;
}

static void make_blank(const rukh_view *v, const rukh_wave *wave, uint32_t location) {
  wave_state *state = &slot(v)->waves[wave->index];
  memset(shadow_row(v, wave, location), 0, 4 * v->startup->wave_size);
  state->of_register[location] = (origin){0};
  state->is_blank[location] = true;
}

/* Gives a register of the current wave its true shadow, for generated code to work on. */
static inline void fill_in(const rukh_view *v, uint32_t location) {
  wave_state *state = own(v);
  if (!state->is_blank[location]) return;
  state->is_blank[location] = false;
  if (location < RUKH_FIRST_VECTOR) {
    shadow_of(v->wave, RUKH_UNWRITTEN_BITS)->scalars[location] = is_watched(v, location) ? UINT32_MAX : 0;
    state->has_blank_scalars = false;
    return;
  }
  uint32_t *row = shadow_row(v, v->wave, location);
  uint64_t unwritten = all_lanes(v) & ~state->clean_lanes[location];
  if (unwritten == all_lanes(v)) return (void)memset(row, 0xff, 4 * v->startup->wave_size);
  for (; unwritten; unwritten &= unwritten - 1) row[__builtin_ctzll(unwritten)] = UINT32_MAX;
}

static void begin_slot(const rukh_view *v) {
  const rukh_startup *startup = v->startup;
  uint8_t *first = slot(v)->first_watchers;
  for (uint32_t n = startup->user_scalars; n < RUKH_VCC + 2; n++) first[n] = v->own_bit;
  for (uint32_t n = 0; n < startup->initialiser_count; n++) first[startup->initialisers[n].slot] = 0;
  /* Code may name more VGPRs than its descriptor asks for. */
  for (uint32_t wave = 0; wave < v->group_waves; wave++) {
    uint8_t *watchers = watchers_of(v->waves[wave]), own_bit = v->own_bit;
    for (uint32_t n = RUKH_FIRST_VECTOR; n < RUKH_LOCATIONS; n++) watchers[n] |= own_bit;
  }
  slot(v)->has_begun = true;
}

static void unwrite_vectors(const rukh_view *v, const rukh_wave *wave, uint32_t first, uint32_t count) {
  wave_state *state = &slot(v)->waves[wave->index];
  uint8_t *watchers = watchers_of(wave), own_bit = v->own_bit;
  for (uint32_t location = first; location < first + count; location++) {
    if (!state->is_blank[location]) make_blank(v, wave, location);
    state->clean_lanes[location] = 0;
    watchers[location] |= own_bit;
  }
}

static void unwrite_registers(const rukh_view *v, const rukh_wave *wave) {
  wave_state *state = &slot(v)->waves[wave->index];
  uint8_t *restrict watchers = watchers_of(wave), others = ~v->own_bit;
  const uint8_t *restrict first_watchers = slot(v)->first_watchers;
#pragma GCC ivdep
  for (uint32_t n = 0; n < SCALARS; n++) watchers[n] = (watchers[n] & others) | first_watchers[n];
  watchers[RUKH_INSTRUMENTED] &= others;
  if (!state->has_blank_scalars) {
    memset(shadow_of(wave, RUKH_UNWRITTEN_BITS)->scalars, 0, 4 * SCALARS);
    memset(state->of_register, 0, SCALARS * sizeof(origin));
    memset(state->is_blank, true, SCALARS);
  }
  unwrite_vectors(v, wave, RUKH_FIRST_VECTOR, registers_in_file(v->startup, 0));
  unwrite_vectors(v, wave, RUKH_FIRST_ACCUMULATOR, registers_in_file(v->startup, 1));
  for (uint32_t n = RUKH_FIRST_VECTOR; n < RUKH_FIRST_VECTOR + v->startup->id_dimensions; n++) {
    state->clean_lanes[n] = all_lanes(v);
    watchers[n] &= others;
  }
  state->of_operands = CLEAN;
  state->is_tainted = state->shadows_all = false;
  state->has_blank_scalars = true;
}

static void group_begins(const rukh_view *v) {
  const rukh_startup *startup = v->startup;
  size_t scratch_bytes = (size_t)v->dispatch->private_bytes * startup->wave_size;
  if (!slot(v)->has_begun) begin_slot(v);
  unwrite_memory(v, &slot(v)->lds, v->wave->lds_bytes);
  if (slot(v)->written_end) note_written_part(v, 0, 0);
  for (uint32_t n = 0; n < v->wave_count; n++) {
    if (scratch_bytes) unwrite_memory(v, &slot(v)->waves[n].scratch, scratch_bytes);
    unwrite_registers(v, v->waves[n]);
  }
}

static void slot_ends(void *of_slot, uint32_t group_waves) {
  slot_state *state = of_slot;
  for (uint32_t n = 0; n <= group_waves; n++) {
    memory_shadow *shadow = n < group_waves ? &state->waves[n].scratch : &state->lds;
    free(shadow->unwritten);
    free(shadow->details);
  }
}

static void blame(const rukh_view *v, enum rukh_kind kind, const rukh_facts *facts, uint32_t lane) {
  origin from = own(v)->of_operands;
  rukh_finding finding = {kind, .here = side_of(v, facts->place, lane, RUKH_READS), .memory = memory_of(from)};
  if (from.load) finding.other = side_of(v, from.load, lane, RUKH_READS);
  report(v, finding);
}

static void alarm(const rukh_view *v, const void *note, uint32_t kind, uint64_t lanes) {
  blame(v, kind, note, lanes == UINT64_MAX ? first_active_lane(v) : (uint32_t)__builtin_ctzll(lanes));
}

/* Of a VGPR. */
static inline void note_clean(const rukh_view *v, uint32_t location, uint64_t lanes) {
  if ((own(v)->clean_lanes[location] |= lanes) != all_lanes(v)) return;
  unwatch_register(v, location);
  if (!own(v)->is_blank[location] && !own(v)->shadows_all) make_blank(v, v->wave, location);
}

/* What it finds to be written is noted as such, which spares the next look. */
static bool is_unwritten(const rukh_view *v, uint32_t location, uint64_t exec) {
  const rukh_wave *shadow = shadow_of(v->wave, RUKH_UNWRITTEN_BITS);
  if (location < RUKH_FIRST_VECTOR) {
    if (own(v)->is_blank[location]) return true;
    if (!shadow->scalars[location]) unwatch_register(v, location);
    return shadow->scalars[location];
  }
  uint64_t doubtful = exec & ~own(v)->clean_lanes[location];
  if (!doubtful) return false;
  if (own(v)->is_blank[location]) return true;
  uint32_t width = v->startup->wave_size, any = 0;
  const uint32_t *lanes = shadow_row(v, v->wave, location);
  if (lanes[__builtin_ctzll(doubtful)] | lanes[63 - __builtin_clzll(doubtful)]) return true;
  for (uint32_t first = 0; first < width; first += 32)
    for (uint32_t n = 0; n < 32; n++) any |= lanes[first + n];
  for (; any && doubtful; doubtful &= doubtful - 1)
    if (lanes[__builtin_ctzll(doubtful)]) return true;
  note_clean(v, location, any ? exec : all_lanes(v));
  return false;
}

/* Of two origins, the one that would be reported sooner. */
static void merge(origin *into, origin other) {
  bool worse = other.computed > into->computed ||
               (other.computed == into->computed && memory_of(*into) == RUKH_IN_GLOBAL);
  if (into->is_clean || worse) *into = other;
}

/* The next instruction is heard of too: it must see what became of exec, and end the request. */
static inline void ask_for_shadows(const rukh_view *v) {
  watch_register(v, RUKH_INSTRUMENTED);
  watch_register(v, RUKH_EXEC);
}

/* The instruction's results may have unwritten bits. */
static void taint(const rukh_view *v, const rukh_facts *facts, uint64_t exec) {
  wave_state *state = own(v);
  origin from = state->of_operands;
  for (uint32_t n = 0; n < facts->reads; n++) {
    uint32_t location = facts->locations[n] & RUKH_LOCATION_BITS;
    if (is_watched(v, location)) fill_in(v, location);
  }
  for (uint32_t n = 0; n < facts->writes; n++) {
    uint32_t location = facts->locations[facts->reads + n] & RUKH_LOCATION_BITS;
    bool has_older_bits = location >= RUKH_FIRST_VECTOR && is_watched(v, location) &&
                          (state->clean_lanes[location] | exec) != all_lanes(v);
    fill_in(v, location);
    if (!from.is_clean || !has_older_bits) state->of_register[location] = from;
    state->clean_lanes[location] = 0;
    watch_register(v, location);
  }
  state->is_tainted = true;
  state->has_blank_scalars = false; /* it may write some that are no registers */
  ask_for_shadows(v);
}

/* The instruction's results have none. */
static inline void note_written(const rukh_view *v, const rukh_facts *facts, uint64_t exec) {
  for (uint32_t n = 0; n < facts->writes; n++) {
    uint32_t location = facts->locations[facts->reads + n] & RUKH_LOCATION_BITS;
    if (!is_watched(v, location)) continue;
    if (location < RUKH_FIRST_VECTOR) {
      if (!own(v)->is_blank[location]) shadow_of(v->wave, RUKH_UNWRITTEN_BITS)->scalars[location] = 0;
      unwatch_register(v, location);
    } else {
      note_clean(v, location, exec);
      if (!own(v)->is_blank[location]) ask_for_shadows(v);
    }
  }
}

static bool uses_watched_vectors(const rukh_view *v, const rukh_facts *facts) {
  for (uint32_t n = 0; n < facts->reads + facts->writes; n++) {
    uint32_t location = facts->locations[n] & RUKH_LOCATION_BITS;
    if (location >= RUKH_FIRST_VECTOR && is_watched(v, location)) return true;
  }
  return false;
}

OUT_OF_LINE void shadow_all(const rukh_view *v) {
  for (uint32_t location = 0; location < RUKH_LOCATIONS; location++) fill_in(v, location);
  own(v)->shadows_all = true;
  watch_register(v, RUKH_INSTRUMENTED);
}

/* Finishes with an instruction that worked out shadows. */
OUT_OF_LINE void end_request(const rukh_view *v) {
  wave_state *state = own(v);
  rukh_wave *shadow = shadow_of(v->wave, RUKH_UNWRITTEN_BITS);
  uint64_t undecided = wave_exec(shadow, v->startup);
  if (undecided) { /* it chose lanes by an unwritten value */
    blame(v, RUKH_UNWRITTEN_BRANCH, state->latest, __builtin_ctzll(undecided));
    shadow->scalars[RUKH_EXEC] = shadow->scalars[RUKH_EXEC + 1] = 0;
  }
  unwatch_register(v, RUKH_EXEC);
  if (!state->shadows_all) unwatch_register(v, RUKH_INSTRUMENTED);
  state->of_operands = CLEAN;
  state->is_tainted = false;
}

static void instruction(const rukh_view *v, const void *note) {
  wave_state *state = own(v);
  if (is_watched(v, RUKH_INSTRUMENTED)) end_request(v);
  const rukh_facts *facts = state->latest = note;
  if (facts->traits & RUKH_USES_UNLISTED && !state->shadows_all) shadow_all(v);
  uint64_t exec = wave_exec(v->wave, v->startup);
  bool is_tainted = false;
  for (uint32_t n = 0; n < facts->reads; n++) {
    uint32_t location = facts->locations[n] & RUKH_LOCATION_BITS;
    if (!is_watched(v, location) || !is_unwritten(v, location, exec)) continue;
    origin from = state->of_register[location];
    from.computed |= facts->locations[n] >= RUKH_COMPUTED_ON;
    if (!from.is_clean) merge(&state->of_operands, from);
    is_tainted = true;
  }
  if (is_tainted || (facts->traits & RUKH_IGNORES_EXEC && uses_watched_vectors(v, facts)))
    taint(v, facts, exec);
  else
    note_written(v, facts, exec);
}

/* A lane's shadows, byte by byte. */
typedef union {
  uint8_t bytes[64];
  uint32_t words[16];
} lane_shadow;

static void note_loaded(const rukh_view *v, const rukh_access *a, enum rukh_memory memory, bool computed) {
  const rukh_facts *facts = a->note;
  computed |= a->verb == RUKH_UPDATES;
  merge(&own(v)->of_operands, (origin){facts->place, memory ^ RUKH_IN_REGISTER, computed});
  own(v)->latest = facts;
  taint(v, facts, 0);
}

typedef uint32_t eight_words __attribute__((vector_size(32), aligned(4), may_alias));

#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static bool has_poison(const uint32_t *words, size_t count) {
  uint32_t found = 0;
  size_t n = 0;
  eight_words equal = {0};
  for (; n + 8 <= count; n += 8) equal |= (eight_words)(*(const eight_words *)(words + n) == RUKH_POISON);
  for (uint32_t each = 0; each < 8; each++) found |= equal[each];
  for (; n < count; n++) found |= words[n] == RUKH_POISON;
  return found;
}

/* The words around some bytes of device memory, if any of them is unwritten. */
static const uint32_t *poisoned_words(const rukh_view *v, uint64_t address, uint32_t bytes) {
  if (extent_at(v, address)->state != RUKH_UNWRITTEN) return NULL;
  uint64_t first = address & ~3ull, span = (address + bytes + 3 - first) & ~3ull;
  const uint32_t *words = v->engine->translate(v, first, span, RUKH_READ);
  return words && has_poison(words, span / 4) ? words : NULL;
}

static void load_global(const rukh_view *v, const rukh_access *a, uint64_t address, uint32_t bytes,
                        uint8_t *shadow) {
  const uint32_t *words = poisoned_words(v, address, bytes);
  for (uint32_t n = 0; words && n < bytes; n++)
    if (words[(address % 4 + n) / 4] == RUKH_POISON) shadow[n] = 0xff;
  if (words) note_loaded(v, a, RUKH_IN_GLOBAL, false);
}

/* It is no output to copy device memory as it is, nor a structure with its padding. Shifts and logic
 * count as moving a value, but what they leave may be no copy of it. */
static void store_global(const rukh_view *v, const rukh_access *a, uint32_t lane, uint32_t bytes,
                         const uint8_t *shadow) {
  origin from = own(v)->of_operands;
  bool copies = !from.is_clean && memory_of(from) == RUKH_IN_GLOBAL, is_changed = false;
  uint32_t unwritten = 0;
  for (uint32_t n = 0; n < bytes; n++) {
    unwritten += shadow[n] != 0;
    if (copies && shadow[n] == 0xff && a->verb == RUKH_WRITES)
      is_changed |= !memchr(&(uint32_t){RUKH_POISON}, byte_in(a, a->data, lane, n), 4);
  }
  if (unwritten && (from.computed || is_changed || (unwritten == bytes && !copies)))
    blame(v, RUKH_UNWRITTEN_OUTPUT, a->note, lane);
}

/* A kernel that happens to compute the poison itself makes its allocation impossible to judge. */
static void notice_poison(const rukh_view *v, rukh_access *a) {
  if (!has_poison(a->data, a->words * a->pitch)) return;
  EACH_RUN(run, a)
    for (uint32_t lane = run->lane; lane < run->lane + run->lanes; lane++)
      for (uint32_t n = 0; n < run->each / 4; n++)
        if (a->data[n * a->pitch + lane] == RUKH_POISON &&
            extent_at(v, run->address)->state == RUKH_UNWRITTEN)
          rukh_extents_set(v->of_space, run->address, RUKH_WRITTEN);
}

/* Tests, or else clears, the bits from `start` up to `end`. */
static inline bool visit_bits(uint64_t *bits, uint64_t start, uint64_t end, bool clears) {
  uint64_t found = 0;
  for (uint64_t n = start / 64, last = (end - 1) / 64; n <= last; n++) {
    uint64_t mask = n == start / 64 ? UINT64_MAX << start % 64 : UINT64_MAX;
    if (n == last) mask &= UINT64_MAX >> (63 - (end - 1) % 64);
    if (clears) bits[n] &= ~mask;
    found |= bits[n] & mask;
  }
  return found;
}

/* From one of a lane's bytes to the next, in a `memory_shadow`. */
static inline uint32_t step_of(const rukh_view *v, const rukh_access *a) {
  return a->memory == RUKH_IN_SCRATCH ? v->startup->wave_size : 1;
}

static void load_local(const rukh_view *v, const rukh_access *a, const memory_shadow *memory,
                       uint64_t at, uint32_t bytes, uint8_t *shadow) {
  for (uint32_t n = 0, step = step_of(v, a); n < bytes; n++, at += step) {
    if (!(memory->unwritten[at / 64] >> at % 64 & 1)) continue;
    uint16_t detail = memory->details[at];
    shadow[n] = ~detail;
    note_loaded(v, a, (detail >> MEMORY_SHIFT & 3) ^ a->memory, detail & COMPUTED);
  }
}

static void store_local(const rukh_view *v, const rukh_access *a, memory_shadow *memory, uint64_t at,
                        uint32_t bytes, const uint8_t *shadow) {
  origin from = own(v)->of_operands;
  uint16_t tag = (memory_of(from) ^ a->memory) << MEMORY_SHIFT | from.computed * COMPUTED;
  for (uint32_t n = 0, step = step_of(v, a); n < bytes; n++, at += step) {
    memory->unwritten[at / 64] &= ~(1ull << at % 64);
    if (!shadow[n]) continue;
    memory->unwritten[at / 64] |= 1ull << at % 64;
    memory->details[at] = (uint8_t)~shadow[n] | tag;
    memory->has_details = true;
    if (a->memory == RUKH_IN_LDS && slot(v)->written_start <= at && at < slot(v)->written_end)
      note_written_part(v, 0, 0);
  }
}

static memory_shadow *shadow_for(const rukh_view *v, const rukh_access *a) {
  return a->memory == RUKH_IN_LDS ? &slot(v)->lds : &own(v)->scratch;
}

/* Gives whether the lane's result has unwritten bits, which are then in `loaded`. */
static bool follow_lane(const rukh_view *v, rukh_access *a, const rukh_run *run, uint32_t lane,
                        lane_shadow *loaded) {
  uint64_t at = address_in(run, lane);
  bool is_global = a->memory == RUKH_IN_GLOBAL;
  uint32_t bytes = run->each, words = (bytes + 3) / 4, is_loaded = 0, is_stored = 0;
  uint32_t size = a->memory == RUKH_IN_LDS ? v->wave->lds_bytes : v->dispatch->private_bytes;
  if (!is_global && at + bytes > size) return false;
  if (a->memory == RUKH_IN_SCRATCH) at = at * step_of(v, a) + lane;
  lane_shadow stored;
  for (uint32_t n = 0; n < a->words; n++) {
    loaded->words[n] = 0;
    if (a->verb != RUKH_READS) is_stored |= stored.words[n] = a->shadows[RUKH_UNWRITTEN_BITS][n * a->pitch + lane];
  }
  if (a->verb != RUKH_WRITES && is_global) load_global(v, a, at, bytes, loaded->bytes);
  if (a->verb != RUKH_WRITES && !is_global) load_local(v, a, shadow_for(v, a), at, bytes, loaded->bytes);
  for (uint32_t n = 0; n < words; n++) is_loaded |= loaded->words[n];
  if (a->verb == RUKH_UPDATES) {
    is_stored |= is_loaded && !(facts_of(a)->traits & RUKH_REPLACES);
    memset(stored.bytes, is_stored ? 0xff : 0, bytes);
  }
  if (is_stored && is_global) store_global(v, a, lane, bytes, stored.bytes);
  if (a->verb != RUKH_READS && !is_global) store_local(v, a, shadow_for(v, a), at, bytes, stored.bytes);
  return is_loaded;
}

/* Does all that a run needs if nothing in it is unwritten, and says whether it has. */
static inline bool follow_written(const rukh_view *v, const rukh_access *a, const rukh_run *run) {
  if (a->memory == RUKH_IN_GLOBAL)
    return a->verb == RUKH_WRITES || !poisoned_words(v, run->address, run->bytes);
  uint64_t start = run->address, end = start + run->bytes, size = v->dispatch->private_bytes;
  if (a->memory == RUKH_IN_LDS)
    return end <= v->wave->lds_bytes && !visit_bits(slot(v)->lds.unwritten, start, end, a->verb == RUKH_WRITES);
  if (end > size || run->bytes != run->each) return false;
  uint64_t lanes = UINT64_MAX >> (64 - run->lanes) << run->lane, found = 0, step = step_of(v, a);
  for (uint64_t at = start * step; at < end * step; at += step) {
    uint64_t *word = &own(v)->scratch.unwritten[at / 64], own_bits = lanes << at % 64;
    if (a->verb == RUKH_WRITES) *word &= ~own_bits;
    found |= *word & own_bits;
  }
  return !found;
}

/* False if any byte that it loads from device memory may be unwritten. */
static inline bool is_written_in_global(const rukh_view *v, const rukh_access *a) {
  enum { MOST_SCANNED = 2048 }; /* bytes. Beyond that it is quicker to look where each lane points. */
  const extent *around = extent_at(v, a->start);
  if (a->end - around->start > around->reach) return false;
  if (around->state != RUKH_UNWRITTEN) return true;
  uint64_t first = a->start & ~3ull, span = (a->end + 3 - first) & ~3ull;
  const uint32_t *words = v->engine->translate(v, first, span, RUKH_READ);
  if (!words) return false;
  if (span <= MOST_SCANNED && !has_poison(words, span / 4)) return true;
  if (!a->is_regular) return false;
  const rukh_addresses *of = a->addresses;
  for (uint64_t rest = of->lanes; rest; rest &= rest - 1) {
    uint64_t at = a->origin + of->low[__builtin_ctzll(rest)] - first;
    for (uint64_t n = at / 4; 4 * n < at + of->size; n++)
      if (words[n] == RUKH_POISON) return false;
  }
  return true;
}

/* Whether all the bytes within the access's bounds are written. If so, it notes a range of such
 * bytes around them, which later accesses are likely to be in. */
static bool is_written_in_lds(const rukh_view *v, const rukh_access *a) {
  memory_shadow *lds = &slot(v)->lds;
  uint32_t size = v->wave->lds_bytes;
  if (a->end > size || visit_bits(lds->unwritten, a->start, a->end, false)) return false;
  enum { LOOK_AROUND = 32 }; /* words of 64 bits, since two ranges may be used in turn */
  uint32_t first = (a->start + 63) / 64, last = a->end / 64;
  for (int n = 0; n < LOOK_AROUND && first && !lds->unwritten[first - 1]; n++) first--;
  for (int n = 0; n < LOOK_AROUND && last < size / 64 && !lds->unwritten[last]; n++) last++;
  uint32_t start = a->start < 64 * first ? a->start : 64 * first;
  uint32_t end = a->end > 64 * last ? a->end : 64 * last;
  uint32_t known_start = slot(v)->written_start, known_end = slot(v)->written_end;
  if (known_end && start <= known_end && known_start <= end) {
    if (start > known_start) start = known_start;
    if (end < known_end) end = known_end;
  }
  note_written_part(v, start, end);
  return true;
}

/* The same as `follow_written`, for all the lanes of a regular access that lies within LDS. */
static bool follow_lanes_in_lds(const rukh_view *v, const rukh_access *a) {
  const rukh_addresses *of = a->addresses;
  uint64_t *unwritten = slot(v)->lds.unwritten, found = 0;
  uint32_t origin = a->origin, size = of->size;
  uint64_t bits = UINT64_MAX >> (64 - size);
  bool clears = a->verb == RUKH_WRITES;
  for (uint64_t rest = of->lanes; rest; rest &= rest - 1) {
    uint32_t at = origin + of->low[__builtin_ctzll(rest)];
    if (at % 64 + size > 64)
      found |= visit_bits(unwritten, at, at + size, clears);
    else if (clears)
      unwritten[at / 64] &= ~(bits << at % 64);
    else
      found |= unwritten[at / 64] & bits << at % 64;
  }
  return !found;
}

/* Likewise for one within scratch. */
static bool follow_lanes_in_scratch(const rukh_view *v, const rukh_access *a) {
  const rukh_addresses *of = a->addresses;
  uint64_t *unwritten = own(v)->scratch.unwritten, found = 0, step = v->startup->wave_size;
  uint32_t origin = a->origin, size = of->size;
  bool clears = a->verb == RUKH_WRITES;
  for (uint64_t rest = of->lanes; rest; rest &= rest - 1) {
    uint32_t lane = __builtin_ctzll(rest), offset = origin + of->low[lane];
    for (uint64_t at = offset * step + lane, end = at + size * step; at < end; at += step)
      if (clears)
        unwritten[at / 64] &= ~(1ull << at % 64);
      else
        found |= unwritten[at / 64] >> at % 64;
  }
  return !(found & 1);
}

/* Whether none of the access's lanes has an unwritten byte within its bounds, if those are narrow. */
static bool is_written_in_scratch(const rukh_view *v, const rukh_access *a) {
  enum { MOST_SCANNED = 256 };
  const uint64_t *unwritten = own(v)->scratch.unwritten, step = v->startup->wave_size;
  if (a->end - a->start > MOST_SCANNED) return false;
  for (uint64_t at = a->start * step; at < a->end * step; at += step)
    if (unwritten[at / 64] >> at % 64 & a->addresses->lanes) return false;
  return true;
}

/* Does all that an access needs if nothing in it is unwritten, and says whether it has. */
static inline bool follow_all_written(const rukh_view *v, const rukh_access *a) {
  if (a->memory == RUKH_IN_GLOBAL) return a->verb == RUKH_WRITES || is_written_in_global(v, a);
  if (a->memory == RUKH_IN_SCRATCH) {
    if (!a->is_regular || a->end > v->dispatch->private_bytes) return false;
    bool is_at_one_offset = a->end - a->start == a->addresses->size; /* which its runs serve better */
    return is_written_in_scratch(v, a) || (!is_at_one_offset && follow_lanes_in_scratch(v, a));
  }
  bool is_one_run = a->stride == a->addresses->size && a->end <= v->wave->lds_bytes;
  if (a->verb == RUKH_WRITES && is_one_run) return !visit_bits(slot(v)->lds.unwritten, a->start, a->end, true);
  if (is_written_in_lds(v, a)) return true;
  return a->is_regular && a->end <= v->wave->lds_bytes && follow_lanes_in_lds(v, a);
}

OUT_OF_LINE void follow_access(const rukh_view *v, rukh_access *a) {
  bool may_give = a->verb != RUKH_READS && (own(v)->is_tainted || own(v)->shadows_all) &&
                  may_have_any(a, a->shadows[RUKH_UNWRITTEN_BITS]);
  if (a->memory == RUKH_IN_GLOBAL && a->verb != RUKH_READS && own(v)->of_operands.is_clean)
    notice_poison(v, a);
  if (!may_give && follow_all_written(v, a)) return;
  lane_shadow loaded[RUKH_MAX_LANES];
  uint64_t with_unwritten = 0;
  EACH_RUN(run, a) {
    if (!may_give && follow_written(v, a, run)) continue;
    for (uint32_t lane = run->lane; lane < run->lane + run->lanes; lane++)
      with_unwritten |= (uint64_t)follow_lane(v, a, run, lane, &loaded[lane]) << lane;
  }
  for (; with_unwritten; with_unwritten &= with_unwritten - 1) {
    uint32_t lane = __builtin_ctzll(with_unwritten), *rows = shadows_to_give(a, RUKH_UNWRITTEN_BITS);
    for (uint32_t n = 0; n < a->words; n++) rows[n * a->pitch + lane] = loaded[lane].words[n];
  }
}

static void access(const rukh_view *v, rukh_access *a) {
  bool reads_lds = a->memory == RUKH_IN_LDS && a->verb == RUKH_READS;
  if (!reads_lds || a->start < slot(v)->written_start || a->end > slot(v)->written_end) follow_access(v, a);
}

rukh_observer init_check = {
    .slot_bytes = sizeof(slot_state),
    .slot_bytes_for_each_wave = sizeof(wave_state),
    .lists_runs = true,
    .group_begins = group_begins,
    .instruction = instruction,
    .access = access,
    .slot_ends = slot_ends,
    .alarm = alarm,
};
