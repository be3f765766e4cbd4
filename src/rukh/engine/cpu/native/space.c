/* GPU address spaces: which host memory stands behind each address. */
#include <errno.h>
#include <search.h>

#include "internal.h"

struct rukh_space {
  rukh_engine *engine;
  pthread_rwlock_t lock;
  void *tree;      /* what the driver has mapped */
  void *host_tree; /* the process's own memory, which shows wherever the first has nothing */
};

enum { PAGE = 4096 };

typedef struct {
  uint64_t first, last;
  uint8_t *host;
  rukh_remote *remote;
  uint32_t permission;
} mapping;

/* Ranges that overlap compare equal. */
static int compare(const void *left, const void *right) {
  const mapping *a = left, *b = right;
  return a->last < b->first ? -1 : a->first > b->last;
}

static mapping *overlapping(void **tree, uint64_t first, uint64_t last) {
  mapping **found = tfind(&(mapping){.first = first, .last = last}, tree, compare);
  return found ? *found : NULL;
}

static mapping *lookup(rukh_space *space, uint64_t address) {
  return overlapping(&space->tree, address, address)
             ?: overlapping(&space->host_tree, address, address);
}

static uint8_t *host_of(const mapping *m, uint64_t address) { return m->host + (address - m->first); }

rukh_space *rukh_space_new(rukh_engine *engine) {
  rukh_space *space = calloc(1, sizeof *space);
  if (space) {
    space->engine = engine;
    engine->references++;
    pthread_rwlock_init(&space->lock, NULL);
  }
  return space;
}

void rukh_space_free(rukh_space *space) {
  wait_for_workers(space->engine);
  tdestroy(space->tree, free);
  tdestroy(space->host_tree, free);
  pthread_rwlock_destroy(&space->lock);
  rukh_engine_free(space->engine);
  free(space);
}

int rukh_space_map(rukh_space *space, uint64_t address, uint64_t size, void *host,
                   rukh_remote *remote, uint32_t permission) {
  if (size == 0 || address + size - 1 < address) return EINVAL;
  mapping *added = malloc(sizeof *added);
  if (!added) return ENOMEM;
  *added = (mapping){address, address + size - 1, host, remote, permission};
  pthread_rwlock_wrlock(&space->lock);
  mapping **found = tsearch(added, &space->tree, compare);
  int error = !found ? ENOMEM : *found != added ? EEXIST : 0;
  pthread_rwlock_unlock(&space->lock);
  if (error) free(added);
  return error;
}

int rukh_space_unmap(rukh_space *space, uint64_t address) {
  pthread_rwlock_wrlock(&space->lock);
  mapping *found = overlapping(&space->tree, address, address);
  bool starts_here = found && found->first == address;
  if (starts_here) tdelete(found, &space->tree, compare);
  pthread_rwlock_unlock(&space->lock);
  if (!starts_here) return ENOENT;
  free(found);
  wait_for_workers(space->engine);
  return 0;
}

/* Whether one mapping could stand for both. */
static bool continues(const mapping *a, const mapping *b) {
  return a->remote == b->remote && a->permission == b->permission && host_of(a, b->first) == b->host;
}

static bool insert(void **tree, mapping wanted) {
  mapping *added = malloc(sizeof *added);
  if (added) *added = wanted;
  if (added && tsearch(added, tree, compare)) return true;
  free(added);
  return false;
}

int rukh_space_map_host(rukh_space *space, uint64_t address, uint64_t size, void *host,
                        rukh_remote *remote, uint32_t permission) {
  if (!size || !address || address + size < address) return EINVAL;
  const mapping wanted = {address, address + size - 1, host, remote, permission};
  mapping merged = wanted, rests[2];
  uint32_t rest_count = 0;
  bool may_be_cached = false, has_room = true;
  void **tree = &space->host_tree;
  pthread_rwlock_wrlock(&space->lock);
  for (mapping *old; (old = overlapping(tree, wanted.first - 1, wanted.last + 1)); free(old)) {
    tdelete(old, tree, compare);
    if (continues(old, &wanted)) {
      merged.first = smaller(merged.first, old->first);
      if (old->last > merged.last) merged.last = old->last;
      continue;
    }
    may_be_cached |= !old->remote && !compare(old, &wanted);
    if (old->first < wanted.first) {
      rests[rest_count] = *old;
      rests[rest_count++].last = wanted.first - 1;
    }
    if (old->last > wanted.last) {
      rests[rest_count] = *old;
      rests[rest_count].first = wanted.last + 1;
      rests[rest_count++].host = host_of(old, wanted.last + 1);
    }
  }
  merged.host = host_of(&wanted, merged.first);
  if (permission) has_room = insert(tree, merged);
  while (rest_count) has_room &= insert(tree, rests[--rest_count]);
  pthread_rwlock_unlock(&space->lock);
  if (may_be_cached) wait_for_workers(space->engine);
  return has_room ? 0 : ENOMEM;
}

static mapping *allowing(rukh_space *space, uint64_t address, uint32_t permission) {
  mapping *found = lookup(space, address);
  return found && (found->permission & permission) == permission ? found : NULL;
}

bool space_find(rukh_space *space, uint64_t address, uint32_t permission, rukh_tlb_entry *entry) {
  pthread_rwlock_rdlock(&space->lock);
  mapping *found = allowing(space, address, permission);
  if (found) {
    uint64_t first = found->first, last = found->last;
    /* Under XNACK one range of the process's memory lies behind all of the driver's mappings. */
    if (found->remote && found != overlapping(&space->tree, address, address))
      first = address / PAGE * PAGE, last = first + PAGE - 1;
    *entry = (rukh_tlb_entry){first, last - first + 1, host_of(found, first), found->remote};
  }
  pthread_rwlock_unlock(&space->lock);
  return found;
}

uint64_t rukh_space_start(rukh_space *space, uint64_t address) {
  rukh_tlb_entry entry;
  return space_find(space, address, 0, &entry) ? entry.start : 0;
}

void *space_translate(rukh_space *space, uint64_t address, uint64_t bytes, uint32_t permission) {
  rukh_tlb_entry entry;
  if (!space_find(space, address, permission, &entry) || entry.remote) return NULL;
  uint64_t offset = address - entry.start;
  return bytes <= entry.size - offset ? entry.host + offset : NULL;
}

/* As much of a range as lies in the mapping. */
static uint64_t clip(const mapping *m, uint64_t address, uint64_t size) {
  return size - 1 < m->last - address ? size : m->last - address + 1;
}

static uint64_t copy_within(const mapping *m, uint64_t address, void *buffer, uint64_t size,
                            bool writes) {
  uint8_t *there = host_of(m, address);
  if (m->remote) return rukh_remote_copy(m->remote, (uintptr_t)there, buffer, size, writes);
  move(writes ? there : buffer, writes ? buffer : there, size);
  return size;
}

uint64_t rukh_space_copy(rukh_space *space, uint64_t address, void *buffer, uint64_t size,
                         uint32_t permission) {
  uint64_t done = 0;
  pthread_rwlock_rdlock(&space->lock);
  for (uint64_t moved = 1; done < size && moved; done += moved) {
    mapping *found = allowing(space, address + done, permission);
    if (!found) break;
    moved = copy_within(found, address + done, (uint8_t *)buffer + done,
                        clip(found, address + done, size - done), permission == RUKH_WRITE);
  }
  pthread_rwlock_unlock(&space->lock);
  return done;
}

/* Gives how much it moved. If that is nothing, `*lacking` says which side is at fault. */
static uint64_t move_some(rukh_space *space, uint64_t to, uint64_t from, uint64_t size,
                          uint32_t *lacking) {
  mapping *source = allowing(space, from, RUKH_READ), *target = allowing(space, to, RUKH_WRITE);
  *lacking = source ? RUKH_WRITE : RUKH_READ;
  if (!source || !target) return 0;
  size = clip(target, to, clip(source, from, size));
  if (!source->remote) return copy_within(target, to, host_of(source, from), size, true);
  uint8_t staged[COPY_PIECE];
  size = copy_within(source, from, target->remote ? staged : host_of(target, to), size, false);
  if (!size) *lacking = RUKH_READ;
  return size && target->remote ? copy_within(target, to, staged, size, true) : size;
}

uint32_t rukh_space_move(rukh_space *space, uint64_t to, uint64_t from, uint64_t size,
                         uint64_t *claimed, uint64_t *failed) {
  for (uint64_t done; (done = __atomic_fetch_add(claimed, COPY_PIECE, __ATOMIC_RELAXED)) < size;)
    for (uint64_t end = done + smaller(size - done, COPY_PIECE), moved; done < end; done += moved) {
      uint32_t lacking;
      pthread_rwlock_rdlock(&space->lock);
      moved = move_some(space, to + done, from + done, end - done, &lacking);
      pthread_rwlock_unlock(&space->lock);
      if (!moved) {
        *failed = done;
        return lacking;
      }
    }
  return 0;
}

int rukh_space_atomic(rukh_space *space, uint64_t address, uint32_t bytes, bool adds,
                      uint64_t operand, uint64_t *old) {
  pthread_rwlock_rdlock(&space->lock);
  mapping *found = address % bytes ? NULL : allowing(space, address, RUKH_WRITE);
  bool done = found && clip(found, address, bytes) == bytes;
  if (done) {
    rukh_atomic atomic = {(uintptr_t)host_of(found, address), operand, *old, bytes,
                          adds ? RUKH_ATOMIC_ADD : RUKH_ATOMIC_COMPARE_AND_SWAP};
    if (found->remote)
      done = remote_atomic(found->remote, &atomic);
    else
      rukh_atomic_apply(&atomic);
    *old = atomic.old;
  }
  pthread_rwlock_unlock(&space->lock);
  return done;
}
