/* The list of loaded code objects that debuggers read. It has the form of the dynamic loader's. */
#include <link.h>
#include <stdlib.h>

#include "native.h"

enum { TRAP_HANDLER_VERSION = 11 }; /* ROCr 7.2.4's */

/* A debugger sets a breakpoint here, which is passed before and after each change. */
__attribute__((noinline)) static void announce(void) { __asm__ volatile("" ::: "memory"); }

EXPORT struct r_debug _amdgpu_r_debug = {TRAP_HANDLER_VERSION, NULL, (ElfW(Addr))announce};
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct link_map *last;

static void enter_state(int state) {
  __atomic_store_n(&_amdgpu_r_debug.r_state, state, ORDER);
  announce();
}

struct r_debug *rukh_hsa_code_list(void) { return &_amdgpu_r_debug; }

/* Gives a new entry that is not in the list yet, with room for a URI that follows it. */
struct link_map *rukh_hsa_new_code(u64 address, u64 uri_bytes) {
  struct link_map *made = calloc(1, sizeof *made + uri_bytes + 1);
  if (made) made->l_addr = address, made->l_name = (char *)(made + 1);
  return made;
}

void rukh_hsa_list_code(struct link_map *entry) {
  pthread_mutex_lock(&lock);
  enter_state(RT_ADD);
  entry->l_prev = last;
  *(last ? &last->l_next : &_amdgpu_r_debug.r_map) = entry;
  last = entry;
  enter_state(RT_CONSISTENT);
  pthread_mutex_unlock(&lock);
}

/* Frees the entry too. */
void rukh_hsa_unlist_code(struct link_map *entry) {
  pthread_mutex_lock(&lock);
  enter_state(RT_DELETE);
  *(entry->l_prev ? &entry->l_prev->l_next : &_amdgpu_r_debug.r_map) = entry->l_next;
  *(entry->l_next ? &entry->l_next->l_prev : &last) = entry->l_prev;
  enter_state(RT_CONSISTENT);
  pthread_mutex_unlock(&lock);
  free(entry);
}

static void forget_in_child(void) {
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  _amdgpu_r_debug.r_map = last = NULL;
}

__attribute__((constructor)) static void set_up(void) { pthread_atfork(NULL, NULL, forget_in_child); }
