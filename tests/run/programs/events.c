/* Sets and waits for KFD's events. What is expected is what Linux's kfd_events.c does. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <linux/kfd_ioctl.h>

#define REQUIRE(...) \
  ((__VA_ARGS__) ? 0 : (fprintf(stderr, "line %d: false: %s\n", __LINE__, #__VA_ARGS__), exit(1), 0))
#define OK(...) REQUIRE(!(__VA_ARGS__))

enum { COMPLETE = KFD_IOC_WAIT_RESULT_COMPLETE, TIMEOUT = KFD_IOC_WAIT_RESULT_TIMEOUT };
enum { MANUAL, AUTOMATIC, FOREVER = -1, ROUNDS = 300 };
enum { MANY = 300 }; /* a wait for so many is the service's to do */

typedef struct { /* a `kfd_event_data`, which has no age in Debian 12's headers */
  uint64_t age, unused[4];
  uint32_t id, pad;
} awaited;
_Static_assert(sizeof(awaited) == sizeof(struct kfd_event_data), "");

static int kfd;
static uint32_t ping, pong;

static uint32_t create(int type, int resets) {
  struct kfd_ioctl_create_event_args args = {.event_type = type, .auto_reset = resets};
  OK(ioctl(kfd, AMDKFD_IOC_CREATE_EVENT, &args));
  return args.event_id;
}

/* Gives zero, or an errno negated. */
static int call(unsigned long request, uint32_t id) {
  return ioctl(kfd, request, &(struct kfd_ioctl_set_event_args){id}) ? -errno : 0;
}

static int set(uint32_t id) { return call(AMDKFD_IOC_SET_EVENT, id); }

/* Gives the wait's result, or an errno negated. */
static int wait_for(awaited *events, uint32_t count, int all, uint32_t milliseconds) {
  struct kfd_ioctl_wait_events_args args = {(uintptr_t)events, count, all, milliseconds};
  return ioctl(kfd, AMDKFD_IOC_WAIT_EVENTS, &args) ? -errno : (int)args.wait_result;
}

static int wait_one(uint32_t id, uint32_t milliseconds) {
  return wait_for(&(awaited){.id = id}, 1, 1, milliseconds);
}

static void resetting(void) {
  uint32_t manual = create(KFD_IOC_EVENT_SIGNAL, MANUAL);
  awaited both[] = {{.id = ping}, {.id = manual}};
  OK(set(ping));
  REQUIRE(wait_one(ping, 0) == COMPLETE && wait_one(ping, 1) == TIMEOUT);
  OK(set(manual));
  REQUIRE(wait_for(both, 2, 0, 0) == COMPLETE && wait_for(both, 2, 1, 1) == TIMEOUT);
  REQUIRE(wait_one(manual, 0) == COMPLETE);
  OK(call(AMDKFD_IOC_RESET_EVENT, manual));
  REQUIRE(wait_one(manual, 0) == TIMEOUT);
}

static void ages(void) {
  awaited late = {.age = 1, .id = ping};
  REQUIRE(wait_for(&late, 1, 1, 0) == TIMEOUT && late.age == 1);
  OK(set(ping) || set(ping));
  REQUIRE(wait_one(ping, 0) == COMPLETE);
  REQUIRE(wait_for(&late, 1, 1, 0) == COMPLETE && late.age == 3);
  REQUIRE(wait_for(&late, 1, 1, 0) == TIMEOUT);
}

/* As ROCr's thread for handlers does. Rukh slows it down, but must give it the same answers. */
static void forgotten_ages(void) {
  OK(set(ping));
  for (int round = 0; round < 8; round++) {
    if (round == 4) OK(set(pong));
    awaited both[] = {{.age = 1, .id = ping}, {.age = 1, .id = pong}};
    REQUIRE(wait_for(both, 2, 0, round % 2 ? FOREVER : 0) == COMPLETE);
    REQUIRE(both[0].age == 2 && both[1].age == (round < 4 ? 1 : 2));
  }
}

static void refusals(void) {
  uint32_t unknown[] = {pong + 1, 4096, 1u << 30, (1u << 30) + 4096, UINT32_MAX};
  for (size_t n = 0; n < sizeof unknown / sizeof *unknown; n++)
    REQUIRE(set(unknown[n]) == -EINVAL && wait_one(unknown[n], 0) == -EINVAL);
  REQUIRE(set(create(KFD_IOC_EVENT_MEMORY, MANUAL)) == -EINVAL);
  REQUIRE(wait_for(NULL, 1, 1, 0) == -EFAULT);
  REQUIRE(ioctl(kfd, AMDKFD_IOC_SET_EVENT, NULL) && errno == EFAULT);
}

static void *answer(void *count) {
  static awaited events[MANY];
  for (size_t n = 0; n < (size_t)count; n++)
    events[n].id = n ? create(KFD_IOC_EVENT_SIGNAL, AUTOMATIC) : ping;
  for (int round = 0; round < ROUNDS; round++)
    REQUIRE(wait_for(events, (size_t)count, 0, FOREVER) == COMPLETE && !set(pong));
  return NULL;
}

static void take_turns(void) {
  for (size_t count = 1; count <= MANY; count += MANY - 1) {
    pthread_t other;
    OK(pthread_create(&other, NULL, answer, (void *)count));
    for (int round = 0; round < ROUNDS; round++)
      REQUIRE(!set(ping) && wait_one(pong, FOREVER) == COMPLETE);
    OK(pthread_join(other, NULL));
    REQUIRE(wait_one(ping, 0) == TIMEOUT && wait_one(pong, 0) == TIMEOUT);
  }
}

static void *wait_in_vain(void *unused) {
  REQUIRE(wait_for((awaited[]){{.id = pong}, {.id = ping}}, 2, 1, FOREVER) == -EIO);
  return NULL;
}

static void ignore(int number) {}

static void interrupt_and_destroy(void) {
  pthread_t waiter;
  OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESTART}, NULL));
  OK(pthread_create(&waiter, NULL, wait_in_vain, NULL));
  do OK(set(ping) || usleep(1000)); /* until a set is the waiter's, which shows that it is there */
  while (wait_one(ping, 0) == COMPLETE);
  OK(pthread_kill(waiter, SIGUSR1) || call(AMDKFD_IOC_DESTROY_EVENT, pong));
  OK(pthread_join(waiter, NULL));
}

/* The child's own first event has the same id as its parent's. */
static void fork_and_kill(void) {
  int status;
  if (!fork()) {
    REQUIRE(set(ping) == -EBADF && wait_one(ping, 0) == -EBADF);
    kfd = open("/dev/kfd", O_RDWR);
    REQUIRE(create(KFD_IOC_EVENT_SIGNAL, AUTOMATIC) == ping);
    REQUIRE(!set(ping) && wait_one(ping, 0) == COMPLETE);
    ualarm(10000, 0);
    wait_one(ping, FOREVER);
    _exit(1);
  }
  REQUIRE(wait(&status) > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM);
  REQUIRE(wait_for(&(awaited){.age = 1, .id = ping}, 1, 1, 0) == TIMEOUT);
  REQUIRE(!set(ping) && wait_one(ping, 0) == COMPLETE);
}

int main(void) {
  void (*cases[])(void) = {resetting, ages, forgotten_ages, take_turns, interrupt_and_destroy};
  alarm(60);
  kfd = open("/dev/kfd", O_RDWR);
  ping = create(KFD_IOC_EVENT_SIGNAL, AUTOMATIC), pong = create(KFD_IOC_EVENT_SIGNAL, AUTOMATIC);
  refusals();
  fork_and_kill();
  for (size_t n = 0; n < sizeof cases / sizeof *cases; n++) {
    ping = create(KFD_IOC_EVENT_SIGNAL, AUTOMATIC), pong = create(KFD_IOC_EVENT_SIGNAL, AUTOMATIC);
    cases[n]();
  }
}
