/* A file in sysfs has a new value whenever it is read from its start, so monitors keep it open.
 * core_dump.c has pread. */
#include "preload.h"

#include <stdio.h>
#include <unistd.h>

#define RESTARTS(type, name, parameters, condition, descriptor, ...) \
  EXPORT type name parameters {                                      \
    if (condition) refresh(descriptor);                              \
    return NEXT(name)(__VA_ARGS__);                                  \
  }

/* fileno sets errno for a stream that has no descriptor. */
static int descriptor_of(FILE *stream) {
  int error = errno, descriptor = fileno(stream);
  errno = error;
  return descriptor;
}

#define FAMILY(N) \
  RESTARTS(off##N##_t, lseek##N, (int file, off##N##_t to, int from), !to && from == SEEK_SET, \
           file, file, to, from) \
  RESTARTS(int, fseeko##N, (FILE * stream, off##N##_t to, int from), !to && from == SEEK_SET, \
           descriptor_of(stream), stream, to, from)

FAMILY()
FAMILY(64)

RESTARTS(int, fseek, (FILE * stream, long to, int from), !to && from == SEEK_SET,
         descriptor_of(stream), stream, to, from)
RESTARTS(void, rewind, (FILE * stream), true, descriptor_of(stream), stream)
