/* A cache of memory pools' attributes, which never change within a session. Without it each thread
 * that asks would need a connection to the service, and programs ask from thousands. */
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "native.h"

enum { ENTRIES = 1021, HANDLE_STEP = 64, ATTRIBUTES = 32 };

typedef struct {
  u64 pool, value;
  u32 attribute, size; /* an entry with no size is empty */
} entry;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static entry entries[ENTRIES];
static u64 session; /* counts the times that they were forgotten */

void rukh_hsa_forget_pools(void) {
  pthread_mutex_lock(&lock);
  memset(entries, 0, sizeof entries);
  session++;
  pthread_mutex_unlock(&lock);
}

static void forget_in_child(void) {
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  rukh_hsa_forget_pools();
}

__attribute__((constructor)) static void set_up(void) { pthread_atfork(NULL, NULL, forget_in_child); }

/* Through the kernel, so that a bad pointer is an error and no crash. */
static bool deliver(entry *found, void *value) {
  struct iovec from = {&found->value, found->size}, to = {value, found->size};
  return process_vm_writev(getpid(), &from, 1, &to, 1, 0) == found->size;
}

u32 own_hsa_amd_memory_pool_get_info(u64 pool, u32 attribute, void *value) {
  entry *place = &entries[(pool / HANDLE_STEP * ATTRIBUTES + attribute) % ENTRIES];
  pthread_mutex_lock(&lock);
  entry found = *place;
  u64 asked_in = session;
  pthread_mutex_unlock(&lock);
  if (found.size && found.pool == pool && found.attribute == attribute && deliver(&found, value))
    return 0;

  found = (entry){pool, 0, attribute};
  u32 status = STUB_FORWARD("rukh_hsa_pool_info", pool, attribute, (u64)value, (u64)&found.size);
  if (status || found.size > sizeof found.value) return status;
  memcpy(&found.value, value, found.size);
  pthread_mutex_lock(&lock);
  if (session == asked_in) *place = found;
  pthread_mutex_unlock(&lock);
  return 0;
}
