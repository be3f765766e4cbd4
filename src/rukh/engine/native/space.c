/* GPU address spaces: which host memory stands behind each address. */
#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

struct rukh_space {
  rukh_engine *engine;
  pthread_rwlock_t lock;
  void *tree;
};

typedef struct {
  uint64_t first, last;
  uint8_t *host;
  uint32_t permission;
} mapping;

/* Ranges that overlap compare equal. */
static int compare(const void *left, const void *right) {
  const mapping *a = left, *b = right;
  return a->last < b->first ? -1 : a->first > b->last;
}

static mapping *lookup(rukh_space *space, uint64_t address) {
  mapping **found = tfind(&(mapping){.first = address, .last = address}, &space->tree, compare);
  return found ? *found : NULL;
}

rukh_space *rukh_space_new(rukh_engine *engine) {
  rukh_space *space = calloc(1, sizeof *space);
  if (space) {
    space->engine = engine;
    pthread_rwlock_init(&space->lock, NULL);
  }
  return space;
}

void rukh_space_free(rukh_space *space) {
  wait_for_workers(space->engine);
  tdestroy(space->tree, free);
  pthread_rwlock_destroy(&space->lock);
  free(space);
}

int rukh_space_map(rukh_space *space, uint64_t address, uint64_t size, void *host,
                   uint32_t permission) {
  if (size == 0 || address + size - 1 < address) return EINVAL;
  mapping *added = malloc(sizeof *added);
  if (!added) return ENOMEM;
  *added = (mapping){address, address + size - 1, host, permission};
  pthread_rwlock_wrlock(&space->lock);
  mapping **found = tsearch(added, &space->tree, compare);
  int error = !found ? ENOMEM : *found != added ? EEXIST : 0;
  pthread_rwlock_unlock(&space->lock);
  if (error) free(added);
  return error;
}

int rukh_space_unmap(rukh_space *space, uint64_t address) {
  pthread_rwlock_wrlock(&space->lock);
  mapping *found = lookup(space, address);
  bool starts_here = found && found->first == address;
  if (starts_here) tdelete(found, &space->tree, compare);
  pthread_rwlock_unlock(&space->lock);
  if (!starts_here) return ENOENT;
  free(found);
  wait_for_workers(space->engine);
  return 0;
}

bool space_find(rukh_space *space, uint64_t address, uint32_t permission, rukh_window *window) {
  pthread_rwlock_rdlock(&space->lock);
  mapping *found = lookup(space, address);
  bool allowed = found && (found->permission & permission) == permission;
  if (allowed) *window = (rukh_window){found->first, found->last - found->first + 1, found->host};
  pthread_rwlock_unlock(&space->lock);
  return allowed;
}

uint64_t rukh_space_start(rukh_space *space, uint64_t address) {
  rukh_window window;
  return space_find(space, address, 0, &window) ? window.start : 0;
}

void *space_translate(rukh_space *space, uint64_t address, uint64_t bytes, uint32_t permission) {
  rukh_window window;
  if (!space_find(space, address, permission, &window)) return NULL;
  uint64_t offset = address - window.start;
  return bytes <= window.size - offset ? window.host + offset : NULL;
}

uint64_t rukh_space_copy(rukh_space *space, uint64_t address, void *buffer, uint64_t size,
                         uint32_t permission) {
  uint64_t done = 0;
  pthread_rwlock_rdlock(&space->lock);
  while (done < size) {
    mapping *found = lookup(space, address + done);
    if (!found || (found->permission & permission) != permission) break;
    uint64_t left = found->last - (address + done) + 1;
    uint64_t piece = left < size - done ? left : size - done;
    uint8_t *gpu = found->host + (address + done - found->first), *here = (uint8_t *)buffer + done;
    if (permission == RUKH_WRITE)
      memcpy(gpu, here, piece);
    else
      memcpy(here, gpu, piece);
    done += piece;
  }
  pthread_rwlock_unlock(&space->lock);
  return done;
}
