/* The process's connections to the service. */
#include "memory.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

enum { FIRST_DESCRIPTOR = 256, EXIT_GIVING_UP = 125 };

typedef struct connection {
  int socket;
  struct connection *next;
} connection;

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t attach_lock = PTHREAD_MUTEX_INITIALIZER;
static connection *connections, *notifier;
static pthread_key_t threads_own;
static _Atomic pid_t attached_pid;

_Noreturn void give_up(const char *message) {
  static _Atomic bool said;
  while (__atomic_exchange_n(&said, true, __ATOMIC_SEQ_CST)) pause();
  syscall(SYS_write, STDERR_FILENO, message, strlen(message));
  _exit(EXIT_GIVING_UP);
}

/* A runtime waits for the GPU by spinning on memory, where no error could reach it. */
_Noreturn void machine_is_gone(void) {
  give_up("rukh: the virtual machine has stopped, so this process ends too\n");
}

int out_of_the_way(int descriptor) {
  int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR);
  if (moved < 0) return descriptor;
  close(descriptor);
  return moved;
}

static int connect_socket(void) {
  int folder = open(machine_folder(), O_PATH | O_CLOEXEC);
  if (folder < 0) return -1;
  struct sockaddr_un address = {AF_UNIX}; /* which may be too short for the folder's own name */
  snprintf(address.sun_path, sizeof address.sun_path, "/proc/thread-self/fd/%d/" RUKH_SOCKET_NAME,
           folder);
  int made = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  bool failed =
      made < 0 || TEMP_FAILURE_RETRY(connect(made, (struct sockaddr *)&address, sizeof address));
  int error = errno;
  if (made >= 0 && failed) close(made);
  close(folder);
  errno = error;
  return failed ? -1 : out_of_the_way(made);
}

static connection *open_connection(void) {
  connection *made = malloc(sizeof *made);
  if (!made) return NULL;
  pthread_mutex_lock(&list_lock);
  *made = (connection){connect_socket(), connections};
  if (made->socket >= 0) connections = made;
  pthread_mutex_unlock(&list_lock);
  if (made->socket >= 0) return made;
  free(made);
  return NULL;
}

static void close_connection(void *closing) {
  pthread_mutex_lock(&list_lock);
  connection **link = &connections;
  while (*link != closing) link = &(*link)->next;
  close((*link)->socket);
  *link = (*link)->next;
  pthread_mutex_unlock(&list_lock);
  free(closing);
}

static void before_fork(void) {
  pthread_mutex_lock(&attach_lock);
  pthread_mutex_lock(&list_lock);
}

static void after_fork(void) {
  pthread_mutex_unlock(&list_lock);
  pthread_mutex_unlock(&attach_lock);
}

/* A child that kept its parent's connections would keep its parent's memory and queues alive. */
static void after_fork_in_child(void) {
  after_fork();
  while (connections) close_connection(connections);
  notifier = NULL;
  forget_events();
  pthread_setspecific(threads_own, NULL);
}

static void set_up(void) {
  pthread_key_create(&threads_own, close_connection);
  pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

int exchange(int socket, rukh_call_header request, void *data, size_t size, uint64_t *value,
             int *descriptor) {
  struct iovec parts[] = {{&request, sizeof request}, {data, size}};
  struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
  *descriptor = -1;
  /* Unlike libc's wrappers these are no cancellation points, and nor is an ioctl. */
  if (TEMP_FAILURE_RETRY(syscall(SYS_sendmsg, socket, &message, MSG_NOSIGNAL)) < 0)
    return errno == ECONNRESET ? EPIPE : errno;

  rukh_reply_header reply = {0};
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
  parts[0] = (struct iovec){&reply, sizeof reply};
  message.msg_control = control;
  message.msg_controllen = sizeof control;
  long got = TEMP_FAILURE_RETRY(syscall(SYS_recvmsg, socket, &message, MSG_CMSG_CLOEXEC));
  if (got <= 0) return got == 0 || errno == ECONNRESET ? EPIPE : errno;
  if (message.msg_flags & MSG_CTRUNC) return EMFILE;
  struct cmsghdr *passed = CMSG_FIRSTHDR(&message);
  if (passed) memcpy(descriptor, CMSG_DATA(passed), sizeof *descriptor);
  *value = reply.value;
  return reply.error;
}

int call_service(rukh_call_header request, void *data, size_t size, uint64_t *value,
                 int *descriptor) {
  *descriptor = -1;
  if (!is_attached()) return EBADF; /* as Linux tells a child that uses its parent's descriptor */
  connection *own = pthread_getspecific(threads_own);
  if (!own && (own = open_connection())) pthread_setspecific(threads_own, own);
  int error = own ? exchange(own->socket, request, data, size, value, descriptor) : errno;
  if (error == EPIPE) machine_is_gone();
  if (error == EMFILE) name_limit(error);
  return error;
}

int call_unattached(rukh_call_header request, void *data, size_t size) {
  int cancellation, given;
  uint64_t unused;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
  int socket = connect_socket(), error = errno == EMFILE ? EMFILE : EPIPE;
  if (socket >= 0) {
    error = exchange(socket, request, data, size, &unused, &given);
    close(socket);
  }
  pthread_setcancelstate(cancellation, NULL);
  if (error == EMFILE) name_limit(error);
  return error;
}

/* It has a connection apart, since a thread's own is made with malloc and may be in use. */
void notify(rukh_call_header request) {
  if (!is_attached()) return;
  int error = errno;
  if (exchange(notifier->socket, request, NULL, 0, &(uint64_t){0}, &(int){0}) == EPIPE)
    machine_is_gone();
  errno = error;
}

static int open_driver(void) {
  if (!notifier) notifier = open_connection();
  connection *lifeline = notifier ? open_connection() : NULL;
  if (!lifeline) return errno == ECONNREFUSED ? ENODEV : errno;
  /* Yama lets only ancestors read a process's memory, and the service is none of a daemon's. */
  struct ucred service;
  if (!getsockopt(lifeline->socket, SOL_SOCKET, SO_PEERCRED, &service, &(socklen_t){sizeof service}))
    prctl(PR_SET_PTRACER, service.pid);
  int error = start_lifeline(lifeline->socket);
  if (error) {
    close_connection(lifeline);
    return error;
  }
  attached_pid = getpid();
  choose_heap(); /* the program may have set the variable itself */
  announce_shared_pages();
  map_events();
  return 0;
}

bool is_attached(void) { return attached_pid && attached_pid == getpid(); }

/* For the stub libraries. */
EXPORT int rukh_call_attached(rukh_call_header request, void *data, size_t size, uint64_t *value,
                              int *descriptor) {
  int error = is_attached() ? 0 : machine_folder() ? attach() : ENODEV;
  return error ? error : call_service(request, data, size, value, descriptor);
}

int attach(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, set_up);
  int cancellation; /* a thread that was cancelled in here would keep the lock */
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
  pthread_mutex_lock(&attach_lock);
  int error = is_attached() ? 0 : open_driver();
  pthread_mutex_unlock(&attach_lock);
  pthread_setcancelstate(cancellation, NULL);
  if (error == EMFILE) name_limit(error);
  return error;
}
