/* The thread that holds the driver open for as long as the process lives. The service reaches the
 * process's memory by this thread's id, since any other may exit first, the main thread included. */
#include "memory.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../../engine/native/atomic.h"

static const char THREAD_NAME[] = "rukh-driver"; /* which rukh.kfd.procfs looks for */

typedef struct {
  int socket, error;
  sigset_t signal_mask; /* of the thread that opens the driver */
  sem_t answered;
} opening;

/* An update of the program's own memory is atomic only if it is made in the program. */
static void serve_atomic(int socket, rukh_atomic *atomic) {
  rukh_atomic_try(atomic);
  send(socket, atomic, sizeof *atomic, MSG_NOSIGNAL);
}

/* Ends the process as libc would have with the program's last thread. It has a thread of its own,
 * since the exit handlers may use the GPU. */
static void *end_process(void *signal_mask) {
  pthread_sigmask(SIG_SETMASK, signal_mask, NULL);
  exit(0);
}

static void *keep_open(void *argument) {
  opening *opener = argument;
  int socket = opener->socket;
  sigset_t signal_mask = opener->signal_mask;
  prctl(PR_SET_NAME, THREAD_NAME);
  rukh_call_header request = {RUKH_CALL_ATTACH, {(uintptr_t)THREAD_NAME, (uintptr_t)watched_granules}};
  int error = opener->error = exchange(socket, request, NULL, 0, &(uint64_t){0}, &(int){0});
  sem_post(&opener->answered);
  if (error) return NULL;

  for (;;) {
    rukh_atomic atomic;
    long got = TEMP_FAILURE_RETRY(recv(socket, &atomic, sizeof atomic, 0));
    if (got == sizeof atomic)
      serve_atomic(socket, &atomic);
    else if (got == RUKH_ALONE_BYTES)
      pthread_create(&(pthread_t){0}, NULL, end_process, &signal_mask);
    else if (got == 0 || errno == ECONNRESET)
      machine_is_gone();
    else
      return NULL;
  }
}

int start_lifeline(int socket) {
  opening opener = {.socket = socket};
  sem_init(&opener.answered, 0, 0);
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &opener.signal_mask);
  pthread_t thread;
  int error = pthread_create(&thread, NULL, keep_open, &opener);
  pthread_sigmask(SIG_SETMASK, &opener.signal_mask, NULL);
  if (error) return error;
  TEMP_FAILURE_RETRY(sem_wait(&opener.answered));
  if (opener.error)
    pthread_join(thread, NULL); /* so that another attempt's thread is alone with the name */
  else
    pthread_detach(thread);
  return opener.error;
}
