/* NaNs and infinities that reach global memory, and the instructions that made them.
 *
 * Generated code keeps, beside each register, the low word of the address of the instruction that
 * made its value so (`checks/nan_makers.py`). This keeps the same for each word of LDS and scratch. */
#include "checks.h"

typedef struct {
  uint32_t *lds, *scratch[]; /* null until a maker is stored there */
} slot_state;

static size_t words_of(const rukh_view *v, enum rukh_memory memory) {
  if (memory == RUKH_IN_LDS) return v->wave->lds_bytes / 4;
  return (size_t)(v->dispatch->private_bytes + 3) / 4 * v->startup->wave_size;
}

static void group_begins(const rukh_view *v) {
  slot_state *slot = v->of_slot;
  size_t row = v->startup->wave_size;
  if (slot->lds) memset(slot->lds, 0, 4 * words_of(v, RUKH_IN_LDS));
  for (uint32_t n = 0; n < v->wave_count; n++) {
    rukh_wave *shadow = shadow_of(v->waves[n], RUKH_NAN_MAKERS);
    memset(shadow->scalars, 0, sizeof shadow->scalars);
    for (size_t bank = 0; bank < 2; bank++)
      memset(shadow->vectors + bank * 256 * row, 0, 4 * row * registers_in_file(v->startup, bank));
    if (slot->scratch[n]) memset(slot->scratch[n], 0, 4 * words_of(v, RUKH_IN_SCRATCH));
  }
}

static int kind_of(uint32_t bits, uint32_t exponent, uint32_t fraction) {
  return (bits & exponent) != exponent ? -1 : bits & fraction ? RUKH_NAN : RUKH_INFINITY;
}

/* A store does not say what it holds, so the word is tried as each kind of float. Gives -1 if it is
 * finite as all of them. */
static int kind_of_word(uint32_t word, uint32_t bytes) {
  if (bytes >= 4 && (word & 0x7fffffff) == 0x7ff00000) return RUKH_INFINITY; /* a double's top */
  int kind = bytes >= 4 && (word & 0x7f800000) == 0x7f800000 ? kind_of(word, 0, 0x7fffff) : -1;
  if (kind == RUKH_NAN && !(word & 0x400000)) kind = RUKH_INFINITY; /* a bfloat16, over another */
  for (uint32_t half = 0; kind < 0 && 2 * half + 2 <= bytes && half < 2; half++) {
    uint32_t bits = word >> 16 * half & 0x7fff;
    kind = bits == 0x7f80 ? RUKH_INFINITY : kind_of(bits, 0x7c00, 0x3ff);
  }
  return kind;
}

static void report_stored(const rukh_view *v, const rukh_access *a, const rukh_run *run, uint32_t lane) {
  for (uint32_t n = lane, done = 0; done < run->each; n += a->pitch, done += 4) {
    uint32_t maker = a->shadows[RUKH_NAN_MAKERS][n];
    int kind = maker ? kind_of_word(a->data[n], run->each - done) : -1;
    if (kind < 0) continue;
    rukh_finding finding = finding_at(v, kind, a, run, lane);
    finding.other = finding.here;
    finding.here = side_of(v, (int32_t)((maker & ~1u) - (uint32_t)v->descriptor), lane, RUKH_WRITES);
    return report(v, finding);
  }
}

static void move_makers(const rukh_view *v, rukh_access *a, const rukh_run *run, uint32_t lane,
                        uint32_t *kept) {
  uint64_t word = address_in(run, lane) / 4, stride = 1;
  if (a->memory == RUKH_IN_SCRATCH) stride = v->startup->wave_size, word = word * stride + lane;
  for (uint32_t n = lane, done = 0; done < run->each; n += a->pitch, done += 4, word += stride) {
    if (word >= words_of(v, a->memory)) return;
    uint32_t given = a->verb == RUKH_READS ? 0 : a->shadows[RUKH_NAN_MAKERS][n];
    if (a->verb == RUKH_READS && kept[word]) shadows_to_give(a, RUKH_NAN_MAKERS)[n] = kept[word];
    if (given || (a->verb == RUKH_WRITES && run->each >= 4)) kept[word] = given;
  }
}

static void access(const rukh_view *v, rukh_access *a) {
  slot_state *slot = v->of_slot;
  bool gives = a->verb != RUKH_READS && may_have_any(a, a->shadows[RUKH_NAN_MAKERS]);
  uint32_t **kept = a->memory == RUKH_IN_LDS ? &slot->lds : &slot->scratch[v->wave->index];
  if (!gives && (a->memory == RUKH_IN_GLOBAL || !*kept)) return;
  if (a->memory != RUKH_IN_GLOBAL && !*kept) *kept = checked_memory(v, 4 * words_of(v, a->memory));
  EACH_RUN(run, a)
    for (uint32_t lane = run->lane; lane < run->lane + run->lanes; lane++)
      a->memory == RUKH_IN_GLOBAL ? report_stored(v, a, run, lane) : move_makers(v, a, run, lane, *kept);
}

static void slot_ends(void *of_slot, uint32_t group_waves) {
  slot_state *slot = of_slot;
  free(slot->lds);
  for (uint32_t n = 0; n < group_waves; n++) free(slot->scratch[n]);
}

rukh_observer nan_check = {
    .slot_bytes = sizeof(slot_state),
    .slot_bytes_for_each_wave = sizeof(uint32_t *),
    .lists_runs = true,
    .group_begins = group_begins,
    .access = access,
    .slot_ends = slot_ends,
};
