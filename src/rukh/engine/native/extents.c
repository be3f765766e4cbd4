/* The program's own allocations, to the byte. */
#include <errno.h>
#include <search.h>

#include "checks.h"

enum { RECENT = 8 };

struct rukh_extents {
  pthread_mutex_t lock;
  void *tree;
  _Atomic bool changed;
  extent recent[RECENT]; /* the engine thread's copies of those that it found last */
  uint32_t found_count;
};

static int compare(const void *left, const void *right) {
  const extent *a = left, *b = right;
  return a->start + a->reach <= b->start ? -1 : b->start + b->reach <= a->start;
}

static extent *overlapping(rukh_extents *extents, uint64_t start, uint64_t bytes) {
  extent **found = tfind(&(extent){.start = start, .reach = bytes}, &extents->tree, compare);
  return found ? *found : NULL;
}

rukh_extents *rukh_extents_new(void) {
  rukh_extents *extents = calloc(1, sizeof *extents);
  if (extents) pthread_mutex_init(&extents->lock, NULL);
  return extents;
}

void rukh_extents_free(rukh_extents *extents) {
  tdestroy(extents->tree, free);
  free(extents);
}

int rukh_extents_declare(rukh_extents *extents, uint64_t start, uint64_t size, uint64_t reach,
                         enum rukh_extent_state state) {
  uint64_t span = reach ? reach : size;
  if (!span || start + span < start) return EINVAL;
  pthread_mutex_lock(&extents->lock);
  for (extent *old; (old = overlapping(extents, start, span)); free(old))
    tdelete(old, &extents->tree, compare);
  extent *added = reach ? malloc(sizeof *added) : NULL;
  if (added) *added = (extent){start, size, reach, state};
  int error = reach && !(added && tsearch(added, &extents->tree, compare)) ? ENOMEM : 0;
  extents->changed = true;
  pthread_mutex_unlock(&extents->lock);
  if (error) free(added);
  return error;
}

static int set_state(rukh_extents *extents, uint64_t address, enum rukh_extent_state state) {
  pthread_mutex_lock(&extents->lock);
  extent *found = overlapping(extents, address, 1);
  if (found) found->state = state;
  extents->changed = true;
  pthread_mutex_unlock(&extents->lock);
  return found ? 0 : ENOENT;
}

int rukh_extents_retire(rukh_extents *extents, uint64_t start) {
  return set_state(extents, start, RUKH_FREED);
}

int64_t rukh_extents_room(rukh_extents *extents, uint64_t address) {
  pthread_mutex_lock(&extents->lock);
  const extent *found = overlapping(extents, address, 1);
  int64_t room = -1;
  if (found && found->state != RUKH_FREED)
    room = address - found->start < found->size ? found->start + found->size - address : 0;
  pthread_mutex_unlock(&extents->lock);
  return room;
}

void extent_stop_tracking(worker *w, uint64_t address) {
  set_state(dispatch_of(w)->kernel->extents, address, RUKH_WRITTEN);
}

const extent *extent_near(worker *w, uint64_t address) {
  rukh_extents *extents = dispatch_of(w)->kernel->extents;
  if (extents->changed) {
    extents->changed = false;
    memset(extents->recent, 0, sizeof extents->recent);
  }
  for (const extent *each = extents->recent; each < extents->recent + RECENT; each++)
    if (address - each->start < each->reach) return each;
  pthread_mutex_lock(&extents->lock);
  extent *found = overlapping(extents, address, 1), *copy = NULL;
  if (found) *(copy = &extents->recent[extents->found_count++ % RECENT]) = *found;
  pthread_mutex_unlock(&extents->lock);
  return copy;
}
