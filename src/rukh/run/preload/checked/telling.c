/* Calls to the checks' side of the service. */
#include "checked.h"

#include <execinfo.h>

enum { MOST_FRAMES = 40 };

int tell(enum rukh_call call, const void *address, uint64_t size, uint64_t reach, uint64_t *value) {
  rukh_call_header header = {call, {(uintptr_t)address, size, reach}};
  return call_service(header, NULL, 0, value ? value : &(uint64_t){0}, &(int){0});
}

int tell_from_here(enum rukh_call call, const void *address, uint64_t size, uint64_t reach) {
  void *frames[MOST_FRAMES];
  int error = errno, count = backtrace(frames, MOST_FRAMES);
  rukh_call_header header = {call, {(uintptr_t)address, size, reach}};
  int result = call_service(header, frames, count * sizeof *frames, &(uint64_t){0}, &(int){0});
  errno = error;
  return result;
}
