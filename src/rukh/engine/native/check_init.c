/* Unwritten values that decide something.
 *
 * Generated code carries a shadow of every register through each operation. This keeps the shadows
 * of memory, and remembers where unwritten values came from. Device memory needs no shadow: it is
 * filled with RUKH_POISON when allocated, so writes by the host count without being seen. */
#include "checks.h"

enum { FIRST_VECTOR = 256, FIRST_ACCUMULATOR = 512 };

/* A byte's shadow in LDS or scratch: its unwritten bits, and above them their origin. */
enum { MEMORY_SHIFT = 8, COMPUTED = 0x400 };

static rukh_wave *shadow_of(const rukh_wave *wave) {
  return (rukh_wave *)((char *)wave + RUKH_SHADOW_DISTANCE);
}

static void fill(uint16_t *shadow, size_t bytes, enum rukh_memory memory) {
  for (size_t n = 0; n < bytes; n++) shadow[n] = 0xff | memory << MEMORY_SHIFT;
}

static void unwrite_registers(rukh_wave *wave, checked_wave *state, const rukh_kernel *kernel) {
  rukh_wave *shadow = shadow_of(wave);
  size_t row = kernel->wave_size, count = kernel->vgprs < 256 ? kernel->vgprs : 256;
  memset(shadow->scalars, 0, sizeof shadow->scalars);
  memset(shadow->scalars + kernel->user_scalars, 0xff, 4 * (RUKH_VCC + 2 - kernel->user_scalars));
  for (uint32_t n = 0; n < kernel->seed_count; n++) shadow->scalars[kernel->seeds[n].slot] = 0;
  for (size_t bank = 0; bank < 2; bank++)
    memset(shadow->vectors + bank * 256 * row, 0xff, 4 * row * count);
  memset(shadow->vectors, 0, 4 * row * kernel->id_dimensions);
  origin unwritten = {.memory = RUKH_IN_REGISTER, .dirty = true};
  for (size_t n = 0; n < RUKH_VCC + 2; n++) state->init.of_register[n] = unwritten;
  for (size_t n = 0; n < count; n++)
    state->init.of_register[FIRST_VECTOR + n] = state->init.of_register[FIRST_ACCUMULATOR + n] =
        unwritten;
}

static void group_begins(worker *w) {
  seat *s = w->seat;
  const rukh_kernel *kernel = dispatch_of(w)->kernel;
  uint32_t lds_bytes = w->wave->lds_bytes;
  if (!s->checked->init.lds) s->checked->init.lds = checked_memory(w, 2 * lds_bytes);
  fill(s->checked->init.lds, lds_bytes, RUKH_IN_LDS);
  size_t scratch_bytes = (size_t)dispatch_of(w)->private_bytes * kernel->wave_size;
  for (uint32_t n = 0; n < s->wave_count; n++) {
    checked_wave *state = &s->checked->waves[n];
    if (!state->init.scratch) state->init.scratch = checked_memory(w, 2 * scratch_bytes);
    fill(state->init.scratch, scratch_bytes, RUKH_IN_SCRATCH);
    unwrite_registers(s->waves[n], state, kernel);
  }
}

static void seat_ends(seat *s) {
  free(s->checked->init.lds);
  for (uint32_t n = 0; n < s->job->group_waves; n++) free(s->checked->waves[n].init.scratch);
}

static void blame(worker *w, enum rukh_kind kind, const rukh_record *record, uint32_t lane) {
  origin from = checked(w)->init.of_operands;
  rukh_finding finding = {kind, .here = side_of(w, record, lane, RUKH_READS),
                          .memory = from.dirty ? from.memory : RUKH_IN_REGISTER};
  if (from.dirty && from.load) finding.other = side_of(w, from.load, lane, RUKH_READS);
  report(w, finding);
}

void shadow_alarm(rukh_thread *t) {
  worker *w = (worker *)t;
  blame(w, t->kind, t->record,
        t->base == UINT64_MAX ? first_active_lane(w) : (uint32_t)__builtin_ctzll(t->base));
}

static bool is_unwritten(const rukh_wave *shadow, uint32_t location, uint64_t exec,
                         uint32_t width) {
  if (location < FIRST_VECTOR) return shadow->scalars[location];
  const uint32_t *lanes = shadow->vectors + (location - FIRST_VECTOR) * width;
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

static void pass_on(checked_wave *state, const rukh_facts *facts, bool replaces_all_lanes) {
  for (uint32_t n = 0; n < facts->writes; n++) {
    uint32_t location = facts->locations[facts->reads + n];
    if (state->init.of_operands.dirty || replaces_all_lanes || location < FIRST_VECTOR)
      state->init.of_register[location] = state->init.of_operands;
  }
}

static void instruction(worker *w, const rukh_record *record) {
  checked_wave *state = checked(w);
  const rukh_kernel *kernel = dispatch_of(w)->kernel;
  rukh_wave *shadow = shadow_of(w->wave);
  uint64_t exec = wave_exec(w->wave, kernel), undecided = wave_exec(shadow, kernel);
  if (undecided) { /* the last instruction chose lanes by it */
    blame(w, RUKH_UNWRITTEN_BRANCH, state->record, __builtin_ctzll(undecided));
    shadow->scalars[RUKH_EXEC] = shadow->scalars[RUKH_EXEC + 1] = 0;
  }
  const rukh_facts *facts = record->facts;
  state->init.of_operands = (origin){0};
  for (uint32_t n = 0; n < facts->reads; n++) {
    uint32_t location = facts->locations[n] & ~RUKH_COMPUTED_ON;
    origin from = state->init.of_register[location];
    if (!from.dirty || !is_unwritten(shadow, location, exec, kernel->wave_size)) continue;
    from.computed |= facts->locations[n] >= RUKH_COMPUTED_ON;
    merge(&state->init.of_operands, from);
  }
  pass_on(state, facts, exec == UINT64_MAX >> (64 - kernel->wave_size));
}

static void loaded(worker *w, const access_event *a, enum rukh_memory memory, bool computed) {
  const rukh_facts *facts = a->record->facts;
  computed |= !!(facts->traits & RUKH_ATOMIC);
  merge(&checked(w)->init.of_operands, (origin){a->record, memory, computed, true});
  pass_on(checked(w), facts, false);
}

static void load_global(worker *w, const access_event *a, uint8_t *shadow) {
  const extent *home = extent_near(w, a->address);
  if (!home || home->state != RUKH_UNWRITTEN) return;
  uint64_t first = a->address & ~3ull, span = (a->address + a->bytes + 3 - first) & ~3ull;
  const rukh_window *last = &w->thread.windows[0][a->record->site];
  bool hits = first >= last->start && first - last->start + span <= last->size;
  const uint32_t *words =
      hits ? last->host + (first - last->start) : space_translate(w->space, first, span, RUKH_READ);
  for (uint32_t n = 0; words && n < a->bytes; n++) {
    if (words[(a->address + n - first) / 4] != RUKH_POISON) continue;
    shadow[n] = 0xff;
    loaded(w, a, RUKH_IN_GLOBAL, false);
  }
}

/* It is no output to copy device memory as it is, nor a structure with its padding. */
static void store_global(worker *w, const access_event *a, const uint8_t *shadow) {
  uint32_t unwritten = 0, whole = 0;
  for (uint32_t n = 0; n < a->bytes; n++)
    unwritten += shadow[n] != 0, whole |= (shadow[n] == 0xff) << n;
  origin from = checked(w)->init.of_operands;
  bool copies = from.dirty && from.memory == RUKH_IN_GLOBAL;
  bool wholly = unwritten == a->bytes && !copies;
  checked(w)->init.copied[a->lane] = copies && !from.computed ? whole : 0;
  if (unwritten && (from.computed || wholly)) blame(w, RUKH_UNWRITTEN_OUTPUT, a->record, a->lane);
}

void shadow_access(worker *w, const access_event *a, void *value) {
  uint8_t *shadow = value;
  if (a->memory == RUKH_IN_GLOBAL)
    return a->verb == RUKH_READS ? load_global(w, a, shadow) : store_global(w, a, shadow);
  uint32_t size = a->memory == RUKH_IN_LDS ? w->wave->lds_bytes : dispatch_of(w)->private_bytes;
  if (a->address + a->bytes > size) return;
  uint16_t *bytes = a->memory == RUKH_IN_LDS ? w->seat->checked->init.lds
                                             : checked(w)->init.scratch + (size_t)a->lane * size;
  bytes += a->address;
  origin from = checked(w)->init.of_operands;
  uint16_t tag =
      (from.dirty ? from.memory : RUKH_IN_REGISTER) << MEMORY_SHIFT | from.computed * COMPUTED;
  for (uint32_t n = 0; n < a->bytes; n++) {
    if (a->verb == RUKH_WRITES)
      bytes[n] = shadow[n] | tag;
    else if ((shadow[n] = bytes[n]))
      loaded(w, a, bytes[n] >> MEMORY_SHIFT & 3, bytes[n] & COMPUTED);
  }
}

/* Shifts and logic count as moving a value, but what they leave may be no copy of it. */
static void confirm_copy(worker *w, const access_event *a) {
  for (uint32_t rest = checked(w)->init.copied[a->lane]; rest; rest &= rest - 1)
    if (!memchr(&(uint32_t){RUKH_POISON}, ((const uint8_t *)a->data)[__builtin_ctz(rest)], 4))
      return blame(w, RUKH_UNWRITTEN_OUTPUT, a->record, a->lane);
}

/* A kernel that happens to compute the poison itself makes its allocation impossible to judge. */
static void access(worker *w, const access_event *a) {
  if (a->memory != RUKH_IN_GLOBAL || a->verb == RUKH_READS) return;
  if (checked(w)->init.of_operands.dirty) return confirm_copy(w, a);
  for (uint32_t n = 0; n < a->bytes / 4; n++) {
    const extent *home =
        ((const uint32_t *)a->data)[n] == RUKH_POISON ? extent_near(w, a->address) : NULL;
    if (home && home->state == RUKH_UNWRITTEN) extent_stop_tracking(w, a->address);
  }
}

const plugin init_check = {RUKH_CHECK_INIT, group_begins, instruction, access,
                           .seat_ends = seat_ends};
