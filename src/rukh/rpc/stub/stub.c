#include "stub.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The preloaded library owns the connections. Outside `rukh run` it is absent. */
extern int rukh_call_attached(rukh_call_header, void *data, size_t size, u64 *value,
                              int *descriptor) __attribute__((weak));

static void *work(void *ticket) {
  STUB_FORWARD(RUKH_STUB_WORK, (uintptr_t)ticket);
  return NULL;
}

static int start_worker(u64 ticket) {
  sigset_t others, before;
  sigfillset(&others);
  /* A crash in a callback must still reach the program's handlers. */
  for (const int *own = (int[]){SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, 0}; *own; own++)
    sigdelset(&others, *own);
  pthread_sigmask(SIG_SETMASK, &others, &before);
  pthread_t thread;
  int error = pthread_create(&thread, NULL, work, (void *)(uintptr_t)ticket);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return error ? error : pthread_detach(thread);
}

static u64 run_reverse_call(u64 kind, const rukh_stub_message *message, int descriptor) {
  const u64 *given = message->arguments;
  switch (kind) {
    case RUKH_REVERSE_CALL:
      return ((u64(*)(u64, u64, u64, u64, u64, u64))given[0])(given[1], given[2], given[3],
                                                              given[4], given[5], given[6]);
    case RUKH_REVERSE_MAP: {
      void *mapped = mmap((void *)given[0], given[1], given[2], given[3], descriptor, given[4]);
      return mapped == MAP_FAILED ? (u64)-errno : (u64)mapped;
    }
    case RUKH_REVERSE_UNMAP: return munmap((void *)given[0], given[1]) ? -errno : 0;
    case RUKH_REVERSE_CLOSE: return close(given[0]) ? -errno : 0;
    case RUKH_REVERSE_START_WORKER: return -start_worker(given[0]);
    case RUKH_REVERSE_ALLOCATE: return (u64)calloc(1, given[0]) ?: (u64)-ENOMEM;
    case RUKH_REVERSE_FIND: return (u64)stub_function(message->text);
    case RUKH_REVERSE_ENVIRONMENT: return (u64)environ;
    case RUKH_REVERSE_KEEP: {
      int kept = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
      return kept < 0 ? -errno : kept;
    }
    case RUKH_REVERSE_PRINT: fwrite((void *)given[0], 1, given[1], stdout); return !!fflush(stdout);
    case RUKH_REVERSE_ABORT: fprintf(stderr, "%s\n", message->text); abort();
    default: return -ENOSYS;
  }
}

u64 stub_forward(const char *name, const u64 *arguments) {
  if (!rukh_call_attached) return stub_unreachable;
  rukh_stub_message message = {0};
  memcpy(message.arguments, arguments, sizeof message.arguments);
  strncpy(message.text, name, sizeof message.text - 1);
  rukh_call_header request = {stub_call_kind};
  for (;;) {
    u64 kind;
    int descriptor;
    if (rukh_call_attached(request, &message, sizeof message, &kind, &descriptor))
      return stub_unreachable;
    if (kind == RUKH_REVERSE_RETURN) return message.arguments[0];
    request = (rukh_call_header){RUKH_CALL_RESUME, {run_reverse_call(kind, &message, descriptor)}};
    if (descriptor >= 0) close(descriptor);
  }
}
