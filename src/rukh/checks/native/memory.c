/* Accesses outside what the program asked for, after it was freed, or that its memory cannot take. */
#include "checks.h"

enum { PAGE = 4096 };

/* The access is about to fault, and as a finding it gets its source line. */
static void report_if_unmapped(const rukh_view *v, const rukh_access *a, const rukh_run *run,
                               uint32_t lane) {
  uint64_t address = address_in(run, lane);
  if (v->engine->is_mapped(v, address)) return;
  rukh_finding finding = finding_at(v, RUKH_OUT_OF_BOUNDS, a, run, lane);
  const extent *next = extent_at(v, address + PAGE - address % PAGE);
  if (next->size) finding.start = next->start, finding.size = next->size;
  report(v, finding);
}

/* Compilers widen a scalar load to a whole aligned block when part of it is known to exist, and an
 * atomic on a byte or a half to the word around it. */
static bool may_be_widened(const rukh_access *a, const rukh_run *run) {
  if (a->is_scalar && a->verb == RUKH_READS) return true;
  bool is_one_word = run->each == 4 && !(run->address % 4);
  return is_one_word && facts_of(a)->traits & (RUKH_ATOMIC | RUKH_SEEDS_SWAP);
}

/* Tensile and Triton point lanes far past the LDS on purpose, to read zero or to store nothing. A
 * wrong index is near the allocation, or negative. */
static bool is_sentinel(const rukh_view *v, const rukh_access *a, uint64_t address) {
  enum { FAR = 0xffff };
  return a->is_quiet && address >= FAR && address >= v->wave->lds_bytes + PAGE &&
         address <= UINT32_MAX - FAR;
}

static extent bounds_of(const rukh_view *v, const rukh_access *a, uint64_t address) {
  if (a->memory == RUKH_IN_GLOBAL) return *extent_at(v, address);
  const rukh_dispatch *d = v->dispatch;
  return (extent){.size = a->memory == RUKH_IN_LDS ? d->lds_bytes : d->private_bytes};
}

/* What is wrong with the access, if it reaches up to `end` in the extent; or -1. */
static inline int fault_in(const extent *bounds, const rukh_access *a, uint64_t end) {
  if (bounds->state == RUKH_FREED) return RUKH_USE_AFTER_FREE;
  if (end - bounds->start > bounds->size) return RUKH_OUT_OF_BOUNDS;
  if (bounds->state == RUKH_CONSTANT && a->verb != RUKH_READS) return RUKH_READ_ONLY;
  if (bounds->state == RUKH_OVER_PCIE && facts_of(a)->traits & RUKH_NOT_FOR_PCIE)
    return RUKH_PCIE_ATOMIC;
  return -1;
}

static inline bool is_plainly_right(const rukh_view *v, const rukh_access *a, uint64_t start,
                                    uint64_t end) {
  extent bounds = bounds_of(v, a, start);
  if ((int)bounds.state != NO_EXTENT) return fault_in(&bounds, a, end) < 0;
  return end - bounds.start <= bounds.reach &&
         v->engine->translate(v, start, end - start, RUKH_READ);
}

static void check_lane(const rukh_view *v, const rukh_access *a, const rukh_run *run, uint32_t lane) {
  uint64_t address = address_in(run, lane);
  if (is_sentinel(v, a, address)) return;
  extent bounds = bounds_of(v, a, address);
  if ((int)bounds.state == NO_EXTENT) return report_if_unmapped(v, a, run, lane);
  int kind = fault_in(&bounds, a, address + (may_be_widened(a, run) ? 1 : run->each));
  if (kind < 0) return;
  rukh_finding finding = finding_at(v, kind, a, run, lane);
  finding.start = bounds.start;
  finding.size = bounds.size;
  report(v, finding);
}

OUT_OF_LINE void check_runs(const rukh_view *v, rukh_access *a) {
  if (is_plainly_right(v, a, a->start, a->end)) return;
  EACH_RUN(run, a) {
    if (run->lanes > 1 && is_plainly_right(v, a, run->address, run->address + run->bytes)) continue;
    for (uint32_t lane = run->lane; lane < run->lane + run->lanes; lane++) check_lane(v, a, run, lane);
  }
}

static void access(const rukh_view *v, rukh_access *a) {
  if (a->memory != RUKH_IN_LDS || a->end > v->dispatch->lds_bytes) check_runs(v, a);
}

static void group_begins(const rukh_view *v) { v->engine->ignore_loads(v, 0, v->dispatch->lds_bytes); }

rukh_observer memory_check = {.lists_runs = true, .group_begins = group_begins, .access = access};
