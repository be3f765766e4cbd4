/* The thread that runs a program's signal handlers. HIP 6 sets one for each wait, so neither setting
 * nor running one may cost a call to the service. */
#include <pthread.h>
#include <stdlib.h>

#include "native.h"

enum { INVALID_ARGUMENT = 0x1001, OUT_OF_RESOURCES = 0x1008 };
/* After a handler the thread naps for a while. Spinning would take a core from the program or the
 * virtual GPU, and from a sleep only the service can wake it. */
enum { NAP_NANOSECONDS = 100000, NAPPING_NANOSECONDS = 2000000 };
enum { EXIT_NANOSECONDS = 2000000000 }; /* the longest that an exit waits for handlers */
enum { KNOWN = 4096, SLOT_BYTES = 128 };

typedef struct watch {
  struct watch *next;
  signal_slot *signal; /* with none it is due, and then ends */
  u32 condition;
  int64_t value;
  bool (*handler)(int64_t, void *);
  void (*function)(void *); /* instead of a handler */
  void *data;
  bool dropped;
} watch;

/* One session's. Only its thread unlinks a watch. */
typedef struct {
  pthread_t thread;
  signal_slot *changes;
  watch *first, **last;
  u64 count;
  signal_slot *known[KNOWN]; /* some of the signals that the service has said may be watched */
} handlers;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static handlers *current;

static void nap(void) { nanosleep(&(struct timespec){0, NAP_NANOSECONDS}, NULL); }

static signal_slot **place_of(handlers *own, signal_slot *signal) {
  return &own->known[(u64)signal / SLOT_BYTES % KNOWN];
}

/* Runs those that are due, and gives whether any was. It lets go of the lock for each. */
static bool run_due(handlers *own) {
  bool ran = false;
  for (watch **link = &own->first, *each; own == current && (each = *link);) {
    bool is_last = !each->signal;
    int64_t value = is_last ? each->value : __atomic_load_n(&each->signal->value, ORDER);
    if (!each->dropped && (is_last || holds(each->condition, value, each->value))) {
      pthread_mutex_unlock(&lock);
      if (each->function) each->function(each->data);
      bool goes_on = each->handler && each->handler(value, each->data);
      pthread_mutex_lock(&lock);
      each->dropped |= is_last || !goes_on;
      ran = true;
    }
    if (!each->dropped) {
      link = &each->next;
      continue;
    }
    if (!(*link = each->next)) own->last = link;
    own->count--;
    free(each);
  }
  return ran;
}

/* Until a condition holds or the list changes, or sooner. It lets go of the lock meanwhile. */
static void sleep_on(handlers *own, int64_t changes) {
  u64 count = 1, room = own->count + 1;
  int64_t *values = malloc(room * (2 * sizeof(u64) + sizeof(u32)));
  signal_slot **signals = (signal_slot **)(values + room);
  u32 *conditions = (u32 *)(signals + room);
  if (values) {
    signals[0] = own->changes, conditions[0] = HSA_SIGNAL_CONDITION_NE, values[0] = changes;
    for (watch *each = own->first; each; each = each->next, count++)
      signals[count] = each->signal, conditions[count] = each->condition, values[count] = each->value;
  }
  pthread_mutex_unlock(&lock);
  if (!values || STUB_FORWARD("rukh_hsa_sleep", count, (u64)signals, (u64)conditions, (u64)values, -1))
    nap();
  free(values);
  pthread_mutex_lock(&lock);
}

static void *serve(void *argument) {
  handlers *own = argument;
  pthread_mutex_lock(&lock);
  for (u64 busy_at = now(); own == current;) {
    int64_t changes = __atomic_load_n(&own->changes->value, ORDER);
    if (run_due(own)) busy_at = now();
    if (own != current) break;
    if (now() - busy_at > NAPPING_NANOSECONDS) {
      sleep_on(own, changes);
    } else {
      pthread_mutex_unlock(&lock);
      nap();
      pthread_mutex_lock(&lock);
    }
  }
  pthread_mutex_unlock(&lock);
  for (watch *each = own->first, *next; each; each = next) next = each->next, free(each);
  free(own);
  return NULL;
}

static void forget_in_child(void) { lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER, current = NULL; }

__attribute__((constructor)) static void set_up(void) { pthread_atfork(NULL, NULL, forget_in_child); }

static void finish_at_exit(void);

static void register_exit(void) { atexit(finish_at_exit); }

static u32 start(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, register_exit);
  handlers *made = calloc(1, sizeof *made);
  if (!made) return OUT_OF_RESOURCES;
  made->last = &made->first;
  u32 status = STUB_FORWARD("rukh_hsa_start_handlers", (u64)&made->changes);
  if (!status && pthread_create(&made->thread, NULL, serve, made)) status = OUT_OF_RESOURCES;
  if (status) free(made);
  else current = made;
  return status;
}

static u32 add(watch given, bool needs_signal) {
  watch *made = NULL;
  pthread_mutex_lock(&lock);
  u32 status = current ? 0 : start();
  if (!status &&
      (!(given.handler || given.function) || given.condition > HSA_SIGNAL_CONDITION_GTE))
    status = INVALID_ARGUMENT;
  if (!status && needs_signal && (!given.signal || *place_of(current, given.signal) != given.signal))
    status = STUB_FORWARD("rukh_hsa_check_watchable", (u64)given.signal);
  if (!status && !(made = malloc(sizeof *made))) status = OUT_OF_RESOURCES;
  if (!status) {
    if (needs_signal) *place_of(current, given.signal) = given.signal;
    *made = given;
    *current->last = made, current->last = &made->next, current->count++;
    own_hsa_signal_add(current->changes, 1);
  }
  pthread_mutex_unlock(&lock);
  return status;
}

u32 own_hsa_amd_signal_async_handler(signal_slot *signal, u32 condition, int64_t value,
                                     void *handler, void *data) {
  return add((watch){NULL, signal, condition, value, .handler = handler, .data = data}, true);
}

u32 own_hsa_amd_async_function(void *function, void *data) {
  return add((watch){.function = function, .data = data}, false);
}

static void count_pass(void *passes) { __atomic_fetch_add((u32 *)passes, 1, ORDER); }

/* Lets the handlers that are due end before the program's destructors run. HIP frees a graph in one,
 * and does not wait for it: that takes ROCr microseconds, and us milliseconds. The second pass is
 * for those that the first had already gone by. */
static void finish_at_exit(void) {
  static u32 passes;
  u64 began = now();
  /* This thread may have the lock itself, if a POSIX signal's handler has called `exit`. */
  while (pthread_mutex_trylock(&lock)) {
    if (now() - began >= EXIT_NANOSECONDS) return;
    nap();
  }
  bool may_wait = current && !pthread_equal(current->thread, pthread_self());
  pthread_mutex_unlock(&lock);
  for (u32 pass = 0; may_wait && pass < 2; pass++) {
    may_wait = !own_hsa_amd_async_function(count_pass, &passes);
    while (may_wait && __atomic_load_n(&passes, ORDER) == pass) {
      nap();
      may_wait = now() - began < EXIT_NANOSECONDS;
    }
  }
}

/* The signal's handlers go with it, except that one whose condition holds still runs. */
u32 own_hsa_signal_destroy(signal_slot *signal) {
  pthread_mutex_lock(&lock);
  if (current && signal) {
    if (*place_of(current, signal) == signal) *place_of(current, signal) = NULL;
    for (watch *each = current->first; each; each = each->next) {
      if (each->signal != signal) continue;
      int64_t value = __atomic_load_n(&signal->value, ORDER);
      each->dropped |= !holds(each->condition, value, each->value);
      each->signal = NULL, each->value = value;
      own_hsa_signal_add(current->changes, 1);
    }
  }
  pthread_mutex_unlock(&lock);
  return STUB_FORWARD("rukh_hsa_destroy_signal", (u64)signal);
}

/* No handler starts after this. Gives the thread to join, unless there is none or it is this one. */
pthread_t rukh_hsa_stop_handlers(void) {
  pthread_mutex_lock(&lock);
  pthread_t thread = current ? current->thread : 0;
  current = NULL;
  pthread_mutex_unlock(&lock);
  if (!pthread_equal(thread, pthread_self())) return thread;
  pthread_detach(thread);
  return 0;
}
