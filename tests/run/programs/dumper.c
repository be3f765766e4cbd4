/* Copies 1 GiB of GPU memory, of which three pages were touched, to the file that it is given. It
 * makes the calls that ROCr makes for a core dump, which Debian 12's is too old to write. */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <hsa/hsa.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SIZE = 1 << 30, CHUNK = 4 << 20, HEADER = 80, PAGE = 4096 };

static hsa_status_t note_region(hsa_region_t region, void *found) {
  uint32_t flags = 0;
  hsa_region_get_info(region, HSA_REGION_INFO_GLOBAL_FLAGS, &flags);
  if (flags & HSA_REGION_GLOBAL_FLAG_KERNARG) *(hsa_region_t *)found = region;
  return 0;
}

static hsa_status_t look_at(hsa_agent_t agent, void *found) {
  return hsa_agent_iterate_regions(agent, note_region, found);
}

int main(int count, char **arguments) {
  static char chunk[CHUNK], request[32];
  static unsigned char resident[SIZE / PAGE];
  hsa_region_t region;
  char *buffer;
  assert(!hsa_init() && !hsa_iterate_agents(look_at, &region));
  assert(!hsa_memory_allocate(region, SIZE, (void **)&buffer));
  buffer[0] = 1, buffer[SIZE / 2 - 1] = 2, buffer[SIZE - 1] = 3;

  int memory = open("/proc/self/mem", O_RDONLY), file = creat(arguments[1], 0600);
  ioctl(open("/dev/kfd", O_RDWR), _IOWR('K', 0x26, request), request); /* the debugger's */
  fclose(fopen("/proc/self/maps", "r"));
  assert(!posix_fallocate(file, HEADER, SIZE));
  for (size_t at = 0; at < SIZE; at += CHUNK) {
    assert(pread(memory, chunk, CHUNK, (off_t)buffer + at) == CHUNK);
    assert(pwrite(file, chunk, CHUNK, HEADER + at) == CHUNK);
  }

  size_t pages = 0;
  assert(!mincore(buffer, SIZE, resident));
  for (size_t n = 0; n < sizeof resident; n++) pages += resident[n] & 1;
  printf("%zu\n", pages * PAGE);
  return 0;
}
