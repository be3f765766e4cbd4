/* The two ioctls that a runtime makes for nearly every launch: setting an event, and waiting for
 * some. They work on the driver's own table, which the process maps. What is amiss in one goes to
 * the service after all, which knows how to refuse it. */
#include "memory.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "../../kfd/native/events.h"

/* From Linux's kfd_ioctl.h. */
typedef struct {
  uint32_t event_id, pad;
} set_event_args;

typedef struct {
  uint64_t events_ptr;
  uint32_t num_events, wait_for_all, timeout, wait_result;
} wait_events_args;

typedef struct {
  union {
    uint64_t last_event_age;
    uint8_t exception[32];
  };
  uint64_t extension;
  uint32_t event_id, pad;
} event_data;

#define SET_EVENT _IOW('K', 0x0A, set_event_args)
#define WAIT_EVENTS _IOWR('K', 0x0C, wait_events_args)
enum { SIGNAL = 0, DEBUG_EVENT = 5, COMPLETE = 0, TIMEOUT = 1, FAIL = 2 };
enum { MOST_AWAITED = 256 }; /* whose copies are on the stack */
enum { NAP = 4000000 };      /* nanoseconds */
static const uint64_t LARGE_ODD = 0x9E3779B97F4A7C15;

static kfd_events *_Atomic events;
static uint32_t *_Atomic alarm_word;

static void *map_shared(enum rukh_shared what, size_t size) {
  int file;
  if (call_service((rukh_call_header){RUKH_CALL_SHARED_STATE, {what}}, NULL, 0, &(uint64_t){0}, &file))
    return NULL;
  void *mapped = next_mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  return mapped == MAP_FAILED ? NULL : mapped;
}

void map_events(void) {
  events = map_shared(RUKH_SHARED_EVENTS, sizeof(kfd_events));
  alarm_word = map_shared(RUKH_SHARED_ALARM, sizeof(uint32_t));
}

void forget_events(void) {
  if (events) next_munmap(events, sizeof(kfd_events));
  if (alarm_word) next_munmap(alarm_word, sizeof(uint32_t));
  events = NULL;
  alarm_word = NULL;
}

void wake_the_engine(void) {
  uint32_t *word = alarm_word;
  if (word) futex_wake_if_marked(word, word);
}

/* False if the program's memory is not there, which must not be a crash. */
static bool copy(void *own, uint64_t address, size_t size, bool to_program) {
  struct iovec here = {own, size}, there = {(void *)address, size};
  __auto_type move = to_program ? process_vm_writev : process_vm_readv;
  return move(syscall(SYS_gettid), &here, 1, &there, 1, 0) == (ssize_t)size;
}

static kfd_event *find(uint32_t id, uint32_t *slot) {
  *slot = id < KFD_FIRST_OTHER_ID ? id : id - KFD_FIRST_OTHER_ID + KFD_SIGNAL_SLOTS;
  if (*slot >= (id < KFD_FIRST_OTHER_ID ? KFD_SIGNAL_SLOTS : KFD_EVENT_SLOTS)) return NULL;
  return EVENT_LOAD(events->slots[*slot].created) ? &events->slots[*slot] : NULL;
}

static int set(void *argument) {
  set_event_args args;
  uint32_t slot;
  if (!copy(&args, (uintptr_t)argument, sizeof args, false)) return ASK_THE_SERVICE;
  kfd_event *event = find(args.event_id, &slot);
  if (!event || (event->type != SIGNAL && event->type != DEBUG_EVENT)) return ASK_THE_SERVICE;
  event_set(events, slot);
  wake_the_engine(); /* a queue may be waiting on the signal that changed */
  return 0;
}

static bool give_news(const kfd_awaited *awaited, uint64_t address) {
  kfd_exception news = events->exceptions[events->slots[awaited->slot].type % KFD_EVENT_TYPES];
  if (awaited->last_age) memcpy(news.bytes, &awaited->last_age, news.size = sizeof(uint64_t));
  return !news.size || copy(news.bytes, address, news.size, true);
}

/* Whether all that ends a wait is ages that ended this thread's last one too. */
static bool is_old_news(const event_data *given, const kfd_awaited *awaited, uint32_t count) {
  static _Thread_local uint64_t last_digest;
  uint64_t digest = 0, before = last_digest;
  bool has_only_aged = true;
  for (uint32_t n = 0; n < count; n++) {
    uint64_t age = awaited[n].last_age;
    digest = ((digest + awaited[n].slot) * LARGE_ODD + age) * LARGE_ODD;
    has_only_aged &= !awaited[n].activated || (age && age != given[n].last_event_age);
  }
  last_digest = digest;
  return has_only_aged && digest == before;
}

/* ROCr's thread for handlers can forget the ages that it was told, and then asks again at once, for
 * as long as a kernel runs. It gets the same answer, but only after a nap or with the next news. */
static enum kfd_wait_result repeat_slowly(kfd_awaited *awaited, uint32_t count, uint64_t timeout) {
  bool were_activated[count];
  for (uint32_t n = 0; n < count; n++) {
    were_activated[n] = awaited[n].activated;
    awaited[n].activated = false;
  }
  if (timeout > NAP) timeout = NAP;
  enum kfd_wait_result result = events_wait(events, awaited, count, false, timeout);
  for (uint32_t n = 0; n < count; n++) awaited[n].activated |= were_activated[n];
  return result == KFD_WAIT_DESTROYED ? result : KFD_WAIT_COMPLETE;
}

static int wait_for(wait_events_args *args) {
  event_data data[args->num_events];
  kfd_awaited awaited[args->num_events];
  if (!copy(data, args->events_ptr, sizeof data, false)) return ASK_THE_SERVICE;
  for (uint32_t n = 0, slot; n < args->num_events; n++) {
    kfd_event *event = find(data[n].event_id, &slot);
    if (!event) return ASK_THE_SERVICE;
    awaited[n] = (kfd_awaited){slot, event->type == SIGNAL ? data[n].last_event_age : 0};
  }
  wake_the_engine(); /* who waits has probably rung a doorbell */
  uint64_t timeout = args->timeout == UINT32_MAX ? INT64_MAX : args->timeout * 1000000ull;
  enum kfd_wait_result result =
      events_wait(events, awaited, args->num_events, args->wait_for_all, timeout);
  bool has_any = result == KFD_WAIT_COMPLETE && !args->wait_for_all;
  if (has_any && is_old_news(data, awaited, args->num_events))
    result = repeat_slowly(awaited, args->num_events, timeout);
  args->wait_result = FAIL;
  if (result == KFD_WAIT_DESTROYED) return EIO;
  for (uint32_t n = 0; result == KFD_WAIT_COMPLETE && n < args->num_events; n++)
    if (awaited[n].activated && !give_news(&awaited[n], args->events_ptr + n * sizeof *data))
      return EFAULT;
  args->wait_result = result == KFD_WAIT_COMPLETE ? COMPLETE : TIMEOUT;
  return 0;
}

int event_ioctl(uint32_t request, void *argument) {
  if ((request != SET_EVENT && request != WAIT_EVENTS) || !is_attached() || !events)
    return ASK_THE_SERVICE;
  if (request == SET_EVENT) return set(argument);
  wait_events_args args;
  if (!copy(&args, (uintptr_t)argument, sizeof args, false)) return ASK_THE_SERVICE;
  if (!args.num_events || args.num_events > MOST_AWAITED) return ASK_THE_SERVICE;
  int error = wait_for(&args);
  if (error == ASK_THE_SERVICE) return error;
  return copy(&args, (uintptr_t)argument, sizeof args, true) ? error : EFAULT;
}
