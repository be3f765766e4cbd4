/* A process's private memory, reached by system calls, which fail where a pointer would crash.
 * Or memory that a server's functions reach. */
#include <errno.h>
#include <sys/socket.h>

#include "internal.h"

struct rukh_remote {
  pid_t pid;
  int socket;
  pthread_mutex_t lock; /* of the socket */
  rukh_server server;
};

rukh_remote *rukh_remote_new(int pid, int socket) {
  rukh_remote *remote = malloc(sizeof *remote);
  if (remote) *remote = (rukh_remote){pid, socket, PTHREAD_MUTEX_INITIALIZER};
  return remote;
}

rukh_remote *rukh_remote_served(rukh_server server) {
  rukh_remote *remote = rukh_remote_new(0, -1);
  if (remote) remote->server = server;
  return remote;
}

void rukh_remote_free(rukh_remote *remote) { free(remote); }

static uint64_t serve_transfer(const rukh_server *server, const struct iovec *here,
                               const struct iovec *there, uint32_t count, bool writes) {
  uint64_t done = 0;
  for (uint32_t n = 0; n < count; n++) {
    uint64_t size = here[n].iov_len;
    uint64_t moved = server->copy((uintptr_t)there[n].iov_base, here[n].iov_base, size, writes);
    done += moved;
    if (moved < size) break;
  }
  return done;
}

uint64_t remote_transfer(rukh_remote *remote, const struct iovec *here, const struct iovec *there,
                         uint32_t count, bool writes) {
  if (remote->server.copy) return serve_transfer(&remote->server, here, there, count, writes);
  errno = EFAULT; /* a partial transfer sets none */
  ssize_t done =
      (writes ? process_vm_writev : process_vm_readv)(remote->pid, here, count, there, count, 0);
  return done < 0 ? 0 : done;
}

static uint64_t copy_directly(rukh_remote *remote, uint64_t address, void *buffer, uint64_t size,
                              bool writes) {
  return remote_transfer(remote, &(struct iovec){buffer, size},
                         &(struct iovec){(void *)address, size}, 1, writes);
}

/* Linux copies with `rep movsb`, which on AMD's processors is three times slower if the target is
 * 1 to 31 bytes further into its page than the source. Large blocks from malloc begin at byte 16,
 * so such a copy goes by way of another place. */
uint64_t rukh_remote_copy(rukh_remote *remote, uint64_t address, void *buffer, uint64_t size,
                          int writes) {
  enum { PAGE = 4096 };
  uint64_t distance = writes ? address - (uintptr_t)buffer : (uintptr_t)buffer - address;
  if (size < PAGE || (distance - 1) % PAGE >= 31)
    return copy_directly(remote, address, buffer, size, writes);
  uint8_t room[COPY_PIECE + PAGE], *staged = room + (address + PAGE / 2 - (uintptr_t)room) % PAGE;
  for (uint64_t done = 0; done < size; done += COPY_PIECE) {
    uint64_t piece = smaller(size - done, COPY_PIECE);
    if (writes) memcpy(staged, (uint8_t *)buffer + done, piece);
    uint64_t moved = copy_directly(remote, address + done, staged, piece, writes);
    if (!writes) memcpy((uint8_t *)buffer + done, staged, moved);
    if (moved < piece) return done + moved;
  }
  return size;
}

bool remote_atomic(rukh_remote *remote, rukh_atomic *atomic) {
  if (remote->server.atomic)
    return remote->server.atomic(atomic->address, atomic->bytes, atomic->operation == RUKH_ATOMIC_ADD,
                                 atomic->operand, &atomic->old);
  if (remote->socket < 0) {
    rukh_atomic_try(atomic);
    return atomic->operation != RUKH_ATOMIC_REFUSED;
  }
  ssize_t moved;
  pthread_mutex_lock(&remote->lock);
  do moved = send(remote->socket, atomic, sizeof *atomic, MSG_NOSIGNAL);
  while (moved < 0 && errno == EINTR);
  if (moved > 0) {
    do moved = recv(remote->socket, atomic, sizeof *atomic, 0);
    while (moved < 0 && errno == EINTR);
  }
  pthread_mutex_unlock(&remote->lock);
  return moved == sizeof *atomic && atomic->operation != RUKH_ATOMIC_REFUSED;
}
