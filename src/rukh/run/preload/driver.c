/* The calls that a program makes on the driver's descriptors. */
#include "memory.h"

#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { DEBUG_IOCTL = 0x26 };

/* Only a process that dumps core needs the names, and it has called the debugger's ioctl by then. */
static _Atomic bool is_debugging;

int renamed_maps(void) {
  uint64_t unused;
  int copy;
  if (!is_debugging) return -1;
  dump_begins();
  return call_service((rukh_call_header){RUKH_CALL_MAPS, {0}}, NULL, 0, &unused, &copy) ? -1 : copy;
}

EXPORT int ioctl(int descriptor, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  char *argument = va_arg(rest, void *);
  va_end(rest);
  enum device device = _IOC_TYPE(request) == 'K'   ? KFD
                       : _IOC_TYPE(request) == 'd' ? RENDER_NODE
                                                   : NO_DEVICE;
  if (!device || device_of(descriptor) != device) return NEXT(ioctl)(descriptor, request, argument);

  if (device == KFD && _IOC_NR(request) == DEBUG_IOCTL) is_debugging = true;
  rukh_call_header call = {device == KFD ? RUKH_CALL_IOCTL : RUKH_CALL_RENDER_IOCTL,
                           {(uint32_t)request, descriptor}};
  uint64_t field;
  int given = -1, error = device == RENDER_NODE ? attach() : 0; /* it needs no open /dev/kfd */
  if (!error) error = call_service(call, argument, _IOC_SIZE(request), &field, &given);
  if (given >= 0 && field + sizeof given <= _IOC_SIZE(request))
    memcpy(argument + field, &given, sizeof given);
  if (error) errno = error;
  return error ? -1 : 0;
}

void *map_device(enum device device, void *address, size_t size, int access, int flags,
                 off_t offset) {
  rukh_call_header request = {RUKH_CALL_MMAP, {offset, size, device == RENDER_NODE}};
  uint64_t real_offset;
  int memory, error = call_service(request, NULL, 0, &real_offset, &memory);
  void *mapped = MAP_FAILED;
  if (!error) {
    mapped = next_mmap(address, size, access, flags, memory, real_offset);
    error = errno;
    close(memory);
  }
  errno = error;
  return mapped;
}
