/* Accesses outside what the program asked for, after it was freed, or to constants. */
#include "checks.h"

/* The access is about to fault, and as a finding it gets its source line. */
static void report_if_unmapped(const rukh_view *v, const rukh_access *a) {
  enum { NEAR = 4096 };
  if (v->engine->is_mapped(v, a->address)) return;
  rukh_finding finding = finding_at(v, RUKH_OUT_OF_BOUNDS, a);
  const extent *next = extent_near(v, a->address + NEAR - a->address % NEAR);
  if (next) finding.start = next->start, finding.size = next->size;
  report(v, finding);
}

/* Compilers widen a scalar load to a whole aligned block when part of it is known to exist, and an
 * atomic on a byte or a half to the word around it. */
static bool may_be_widened(const rukh_access *a) {
  if (a->is_scalar && a->verb == RUKH_READS) return true;
  bool is_one_word = a->bytes == 4 && !(a->address % 4);
  return is_one_word && facts_of(a)->traits & (RUKH_ATOMIC | RUKH_SEEDS_SWAP);
}

/* Tensile and Triton point lanes far past the LDS on purpose, to read zero or to store nothing. A
 * wrong index is near the allocation, or negative. */
static bool is_sentinel(const rukh_view *v, const rukh_access *a) {
  enum { FAR = 0xffff, NEAR = 4096 };
  return a->is_quiet && a->address >= FAR &&
         a->address >= v->wave->lds_bytes + NEAR && a->address <= UINT32_MAX - FAR;
}

static void check_bounds(const rukh_view *v, const rukh_access *a) {
  if (is_sentinel(v, a)) return;
  const rukh_dispatch *d = v->dispatch;
  extent bounds = {.size = a->memory == RUKH_IN_LDS ? d->lds_bytes : d->private_bytes};
  if (a->memory == RUKH_IN_GLOBAL) {
    const extent *found = extent_near(v, a->address);
    if (!found) return report_if_unmapped(v, a);
    bounds = *found;
  }
  uint32_t bytes = may_be_widened(a) ? 1 : a->bytes;
  enum rukh_kind kind;
  if (bounds.state == RUKH_FREED)
    kind = RUKH_USE_AFTER_FREE;
  else if (a->address - bounds.start + bytes > bounds.size)
    kind = RUKH_OUT_OF_BOUNDS;
  else if (bounds.state == RUKH_CONSTANT && a->verb != RUKH_READS)
    kind = RUKH_READ_ONLY;
  else
    return;
  rukh_finding finding = finding_at(v, kind, a);
  finding.start = bounds.start;
  finding.size = bounds.size;
  report(v, finding);
}

static void access(const rukh_view *v, const rukh_access *a, const rukh_access *end) {
  for (; a < end; a++) check_bounds(v, a);
}

rukh_observer memory_check = {.access = access};
