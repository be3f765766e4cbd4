/* Accesses outside what the program asked for, after it was freed, or to constants. */
#include "checks.h"

/* The access is about to fault, and as a finding it gets its source line. */
static void report_if_unmapped(worker *w, const access_event *a) {
  enum { NEAR = 4096 };
  const rukh_window *window = &w->thread.windows[a->verb != RUKH_READS][a->record->site];
  if (a->address - window->start < window->size) return;
  if (space_find(w->space, a->address, 0, &(rukh_window){0})) return;
  rukh_finding finding = finding_at(w, RUKH_OUT_OF_BOUNDS, a);
  const extent *next = extent_near(w, a->address + NEAR - a->address % NEAR);
  if (next) finding.start = next->start, finding.size = next->size;
  report(w, finding);
}

/* Compilers widen a scalar load to a whole aligned block when part of it is known to exist, and an
 * atomic on a byte or a half to the word around it. */
static bool may_be_widened(const worker *w, const access_event *a) {
  if (w->thread.kind & RUKH_ACCESS_SCALAR && a->verb == RUKH_READS) return true;
  bool is_one_word = a->bytes == 4 && !(a->address % 4);
  return is_one_word && a->record->facts->traits & (RUKH_ATOMIC | RUKH_GUESSES);
}

/* Tensile and Triton point lanes far past the LDS on purpose, to read zero or to store nothing. A
 * wrong index is near the allocation, or negative. */
static bool is_sentinel(const worker *w, const access_event *a) {
  enum { FAR = 0xffff, NEAR = 4096 };
  return w->thread.kind & RUKH_ACCESS_QUIET && a->address >= FAR &&
         a->address >= w->wave->lds_bytes + NEAR && a->address <= UINT32_MAX - FAR;
}

static void access(worker *w, const access_event *a) {
  if (is_sentinel(w, a)) return;
  const rukh_dispatch *d = dispatch_of(w);
  extent bounds = {.size = a->memory == RUKH_IN_LDS ? d->lds_bytes : d->private_bytes};
  if (a->memory == RUKH_IN_GLOBAL) {
    const extent *found = extent_near(w, a->address);
    if (!found) return report_if_unmapped(w, a);
    bounds = *found;
  }
  uint32_t bytes = may_be_widened(w, a) ? 1 : a->bytes;
  enum rukh_kind kind;
  if (bounds.state == RUKH_FREED)
    kind = RUKH_USE_AFTER_FREE;
  else if (a->address - bounds.start + bytes > bounds.size)
    kind = RUKH_OUT_OF_BOUNDS;
  else if (bounds.state == RUKH_CONSTANT && a->verb != RUKH_READS)
    kind = RUKH_READ_ONLY;
  else
    return;
  rukh_finding finding = finding_at(w, kind, a);
  finding.start = bounds.start;
  finding.size = bounds.size;
  report(w, finding);
}

const plugin memory_check = {RUKH_CHECK_MEMORY, .access = access};
