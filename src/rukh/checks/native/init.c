/* Unwritten values that decide something.
 *
 * Generated code carries a shadow of every register through each operation. This keeps the shadows
 * of memory, and remembers where unwritten values came from. Device memory needs no shadow: it is
 * filled with RUKH_POISON when allocated, so writes by the host count without being seen. */
#include "checks.h"

/* Where an uninitialised value came from. */
typedef struct {
  const rukh_facts *load;
  uint8_t memory, computed, dirty;
} origin;

typedef struct {
  const rukh_facts *latest; /* instruction */
  origin of_operands, of_register[RUKH_LOCATIONS];
  uint16_t *scratch;
  uint16_t copied[64]; /* for each lane of a store, its bytes from unwritten device memory */
} wave_state;

typedef struct {
  uint16_t *lds;
  wave_state waves[];
} slot_state;

static slot_state *slot(const rukh_view *v) { return v->of_slot; }
static wave_state *own(const rukh_view *v) { return &slot(v)->waves[v->wave->index]; }

/* A byte's shadow in LDS or scratch: its unwritten bits, and above them their origin. */
enum { MEMORY_SHIFT = 8, COMPUTED = 0x400 };

static rukh_wave *shadow_of(const rukh_wave *wave) {
  return (rukh_wave *)((char *)wave + RUKH_SHADOW_DISTANCE);
}

static void fill(uint16_t *shadow, size_t bytes, enum rukh_memory memory) {
  for (size_t n = 0; n < bytes; n++) shadow[n] = 0xff | memory << MEMORY_SHIFT;
}

static void unwrite_registers(rukh_wave *wave, wave_state *state, const rukh_startup *startup) {
  rukh_wave *shadow = shadow_of(wave);
  size_t row = startup->wave_size, count = startup->vgprs < 256 ? startup->vgprs : 256;
  memset(shadow->scalars, 0, sizeof shadow->scalars);
  memset(shadow->scalars + startup->user_scalars, 0xff, 4 * (RUKH_VCC + 2 - startup->user_scalars));
  for (uint32_t n = 0; n < startup->initialiser_count; n++) shadow->scalars[startup->initialisers[n].slot] = 0;
  for (size_t bank = 0; bank < 2; bank++)
    memset(shadow->vectors + bank * 256 * row, 0xff, 4 * row * count);
  memset(shadow->vectors, 0, 4 * row * startup->id_dimensions);
  origin unwritten = {.memory = RUKH_IN_REGISTER, .dirty = true};
  for (size_t n = 0; n < RUKH_VCC + 2; n++) state->of_register[n] = unwritten;
  for (size_t n = 0; n < count; n++)
    state->of_register[RUKH_FIRST_VECTOR + n] = state->of_register[RUKH_FIRST_ACCUMULATOR + n] =
        unwritten;
}

static void group_begins(const rukh_view *v) {
  const rukh_startup *startup = v->startup;
  uint32_t lds_bytes = v->wave->lds_bytes;
  if (!slot(v)->lds) slot(v)->lds = checked_memory(v, 2 * lds_bytes);
  fill(slot(v)->lds, lds_bytes, RUKH_IN_LDS);
  size_t scratch_bytes = (size_t)v->dispatch->private_bytes * startup->wave_size;
  for (uint32_t n = 0; n < v->wave_count; n++) {
    wave_state *state = &slot(v)->waves[n];
    if (!state->scratch) state->scratch = checked_memory(v, 2 * scratch_bytes);
    fill(state->scratch, scratch_bytes, RUKH_IN_SCRATCH);
    unwrite_registers(v->waves[n], state, startup);
  }
}

static void slot_ends(void *of_slot, uint32_t group_waves) {
  slot_state *state = of_slot;
  free(state->lds);
  for (uint32_t n = 0; n < group_waves; n++) free(state->waves[n].scratch);
}

static void blame(const rukh_view *v, enum rukh_kind kind, const rukh_facts *facts, uint32_t lane) {
  origin from = own(v)->of_operands;
  rukh_finding finding = {kind, .here = side_of(v, facts, lane, RUKH_READS),
                          .memory = from.dirty ? from.memory : RUKH_IN_REGISTER};
  if (from.dirty && from.load) finding.other = side_of(v, from.load, lane, RUKH_READS);
  report(v, finding);
}

static void alarm(const rukh_view *v, const void *note, uint32_t kind, uint64_t lanes) {
  blame(v, kind, note, lanes == UINT64_MAX ? first_active_lane(v) : (uint32_t)__builtin_ctzll(lanes));
}

static bool is_unwritten(const rukh_wave *shadow, uint32_t location, uint64_t exec,
                         uint32_t width) {
  if (location < RUKH_FIRST_VECTOR) return shadow->scalars[location];
  const uint32_t *lanes = shadow->vectors + (location - RUKH_FIRST_VECTOR) * width;
  for (; exec; exec &= exec - 1)
    if (lanes[__builtin_ctzll(exec)]) return true;
  return false;
}

/* Of two origins, the one that would be reported sooner. */
static void merge(origin *into, origin other) {
  bool worse = other.computed > into->computed ||
               (other.computed == into->computed && into->memory == RUKH_IN_GLOBAL);
  if (!into->dirty || worse) *into = other;
}

static void pass_on(wave_state *state, const rukh_facts *facts, bool replaces_all_lanes) {
  for (uint32_t n = 0; n < facts->writes; n++) {
    uint32_t location = facts->locations[facts->reads + n];
    if (state->of_operands.dirty || replaces_all_lanes || location < RUKH_FIRST_VECTOR)
      state->of_register[location] = state->of_operands;
  }
}

static void instruction(const rukh_view *v, const void *note) {
  wave_state *state = own(v);
  const rukh_startup *startup = v->startup;
  rukh_wave *shadow = shadow_of(v->wave);
  uint64_t exec = wave_exec(v->wave, startup), undecided = wave_exec(shadow, startup);
  if (undecided) { /* the last instruction chose lanes by it */
    blame(v, RUKH_UNWRITTEN_BRANCH, state->latest, __builtin_ctzll(undecided));
    shadow->scalars[RUKH_EXEC] = shadow->scalars[RUKH_EXEC + 1] = 0;
  }
  const rukh_facts *facts = state->latest = note;
  state->of_operands = (origin){0};
  for (uint32_t n = 0; n < facts->reads; n++) {
    uint32_t location = facts->locations[n] & ~RUKH_COMPUTED_ON;
    origin from = state->of_register[location];
    if (!from.dirty || !is_unwritten(shadow, location, exec, startup->wave_size)) continue;
    from.computed |= facts->locations[n] >= RUKH_COMPUTED_ON;
    merge(&state->of_operands, from);
  }
  pass_on(state, facts, exec == UINT64_MAX >> (64 - startup->wave_size));
}

static void loaded(const rukh_view *v, const rukh_access *a, enum rukh_memory memory, bool computed) {
  const rukh_facts *facts = a->note;
  computed |= !!(facts->traits & RUKH_ATOMIC);
  merge(&own(v)->of_operands, (origin){a->note, memory, computed, true});
  pass_on(own(v), facts, false);
}

static void load_global(const rukh_view *v, const rukh_access *a, uint8_t *shadow) {
  const extent *home = extent_near(v, a->address);
  if (!home || home->state != RUKH_UNWRITTEN) return;
  uint64_t first = a->address & ~3ull, span = (a->address + a->bytes + 3 - first) & ~3ull;
  const uint32_t *words = v->engine->translate(v, first, span, RUKH_READ);
  for (uint32_t n = 0; words && n < a->bytes; n++) {
    if (words[(a->address + n - first) / 4] != RUKH_POISON) continue;
    shadow[n] = 0xff;
    loaded(v, a, RUKH_IN_GLOBAL, false);
  }
}

/* It is no output to copy device memory as it is, nor a structure with its padding. */
static void store_global(const rukh_view *v, const rukh_access *a, const uint8_t *shadow) {
  uint32_t unwritten = 0, whole = 0;
  for (uint32_t n = 0; n < a->bytes; n++)
    unwritten += shadow[n] != 0, whole |= (shadow[n] == 0xff) << n;
  origin from = own(v)->of_operands;
  bool copies = from.dirty && from.memory == RUKH_IN_GLOBAL;
  bool wholly = unwritten == a->bytes && !copies;
  own(v)->copied[a->lane] = copies && !from.computed ? whole : 0;
  if (unwritten && (from.computed || wholly)) blame(v, RUKH_UNWRITTEN_OUTPUT, a->note, a->lane);
}

static void move_shadow(const rukh_view *v, const rukh_access *a) {
  uint8_t *shadow = a->data;
  if (a->memory == RUKH_IN_GLOBAL)
    return a->verb == RUKH_READS ? load_global(v, a, shadow) : store_global(v, a, shadow);
  uint32_t size = a->memory == RUKH_IN_LDS ? v->wave->lds_bytes : v->dispatch->private_bytes;
  if (a->address + a->bytes > size) return;
  uint16_t *bytes = a->memory == RUKH_IN_LDS ? slot(v)->lds
                                             : own(v)->scratch + (size_t)a->lane * size;
  bytes += a->address;
  origin from = own(v)->of_operands;
  uint16_t tag =
      (from.dirty ? from.memory : RUKH_IN_REGISTER) << MEMORY_SHIFT | from.computed * COMPUTED;
  for (uint32_t n = 0; n < a->bytes; n++) {
    if (a->verb == RUKH_WRITES)
      bytes[n] = shadow[n] | tag;
    else if ((shadow[n] = bytes[n]))
      loaded(v, a, bytes[n] >> MEMORY_SHIFT & 3, bytes[n] & COMPUTED);
  }
}

static void shadow_access(const rukh_view *v, const rukh_access *a, const rukh_access *end) {
  for (; a < end; a++) move_shadow(v, a);
}

/* Shifts and logic count as moving a value, but what they leave may be no copy of it. */
static void confirm_copy(const rukh_view *v, const rukh_access *a) {
  for (uint32_t rest = own(v)->copied[a->lane]; rest; rest &= rest - 1)
    if (!memchr(&(uint32_t){RUKH_POISON}, ((const uint8_t *)a->data)[__builtin_ctz(rest)], 4))
      return blame(v, RUKH_UNWRITTEN_OUTPUT, a->note, a->lane);
}

/* A kernel that happens to compute the poison itself makes its allocation impossible to judge. */
static void notice_poison(const rukh_view *v, const rukh_access *a) {
  for (uint32_t n = 0; n < a->bytes / 4; n++) {
    const extent *home =
        ((const uint32_t *)a->data)[n] == RUKH_POISON ? extent_near(v, a->address) : NULL;
    if (home && home->state == RUKH_UNWRITTEN)
      rukh_extents_set(v->of_space, a->address, RUKH_WRITTEN);
  }
}

static void access(const rukh_view *v, const rukh_access *a, const rukh_access *end) {
  if (a->memory != RUKH_IN_GLOBAL || a->verb == RUKH_READS) return;
  for (; a < end; a++) (own(v)->of_operands.dirty ? confirm_copy : notice_poison)(v, a);
}

rukh_observer init_check = {
    .slot_bytes = sizeof(slot_state),
    .slot_bytes_for_each_wave = sizeof(wave_state),
    .group_begins = group_begins,
    .instruction = instruction,
    .access = access,
    .slot_ends = slot_ends,
    .shadow_access = shadow_access,
    .alarm = alarm,
};
