/* The program's own allocations, to the byte. */
#include <errno.h>
#include <search.h>

#include "checks.h"

enum { RECENT_EXTENTS = 8 };

static _Atomic uint64_t versions;

static int compare(const void *left, const void *right) {
  const extent *a = left, *b = right;
  return a->start + a->reach <= b->start ? -1 : b->start + b->reach <= a->start;
}

static extent *overlapping(rukh_shadow_map *map, uint64_t start, uint64_t bytes) {
  extent **found = tfind(&(extent){.start = start, .reach = bytes}, &map->tree, compare);
  return found ? *found : NULL;
}

rukh_shadow_map *rukh_shadow_map_new(void) {
  rukh_shadow_map *map = calloc(1, sizeof *map);
  if (!map) return NULL;
  pthread_mutex_init(&map->lock, NULL);
  map->after_newest = &map->oldest;
  map->version = ++versions;
  return map;
}

void rukh_shadow_map_free(rukh_shadow_map *map) {
  for (rukh_finding unwanted; rukh_take_finding(map, &unwanted);) continue;
  tdestroy(map->tree, free);
  free(map);
}

int rukh_extents_declare(rukh_shadow_map *map, uint64_t start, uint64_t size, uint64_t reach,
                         enum rukh_extent_state state) {
  uint64_t span = reach ? reach : size;
  if (!span || start + span < start) return EINVAL;
  pthread_mutex_lock(&map->lock);
  for (extent *old; (old = overlapping(map, start, span)); free(old))
    tdelete(old, &map->tree, compare);
  extent *added = reach ? malloc(sizeof *added) : NULL;
  if (added) *added = (extent){start, size, reach, state};
  int error = reach && !(added && tsearch(added, &map->tree, compare)) ? ENOMEM : 0;
  map->version = ++versions;
  pthread_mutex_unlock(&map->lock);
  if (error) free(added);
  return error;
}

int rukh_extents_set(rukh_shadow_map *map, uint64_t address, enum rukh_extent_state state) {
  pthread_mutex_lock(&map->lock);
  extent *found = overlapping(map, address, 1);
  if (found) found->state = state;
  map->version = ++versions;
  pthread_mutex_unlock(&map->lock);
  return found ? 0 : ENOENT;
}

int64_t rukh_extents_room(rukh_shadow_map *map, uint64_t address) {
  pthread_mutex_lock(&map->lock);
  const extent *found = overlapping(map, address, 1);
  int64_t room = -1;
  if (found && found->state != RUKH_FREED)
    room = address - found->start < found->size ? found->start + found->size - address : 0;
  pthread_mutex_unlock(&map->lock);
  return room;
}

/* A search, which closes in on the gap around its address as it goes down the tree. */
typedef struct {
  uint64_t address, start, last;
} search;

static int steer(const void *key, const void *node) {
  search *s = (search *)key;
  const extent *e = node;
  if (s->address < e->start) return s->last = e->start - 1, -1;
  if (s->address - e->start >= e->reach) return s->start = e->start + e->reach, 1;
  return 0;
}

const extent *extent_at(const rukh_view *v, uint64_t address) {
  static _Thread_local struct {
    uint64_t version, count;
    extent extents[RECENT_EXTENTS];
  } own;
  __auto_type recent = &own;
  rukh_shadow_map *map = v->of_space;
  uint64_t version = map->version;
  if (recent->version != version) *recent = (__typeof__(own)){version};
  for (const extent *each = recent->extents; each < recent->extents + RECENT_EXTENTS; each++)
    if (address - each->start < each->reach) return each;
  extent *copy = &recent->extents[recent->count++ % RECENT_EXTENTS];
  search gap = {address, 0, UINT64_MAX};
  pthread_mutex_lock(&map->lock);
  extent **found = tfind(&gap, &map->tree, steer);
  *copy = found ? **found : (extent){gap.start, 0, gap.last - gap.start, (int)NO_EXTENT};
  pthread_mutex_unlock(&map->lock);
  return copy;
}
