/* The parts of the preloaded library that deal with the program's own memory. */
#pragma once
#include "preload.h"

#include <sys/types.h>

enum { PAGE_BYTES = 4096 };
#define HOST_ADDRESSES (1ull << 48) /* as many as Linux gives a program that asks for no more */

static inline size_t whole_pages(size_t size) { return (size + PAGE_BYTES - 1) & -(size_t)PAGE_BYTES; }

/* mappings.c. The definitions that this library's own stand in front of. */
void *next_mmap(void *address, size_t size, int access, int flags, int file, off_t offset);
int next_munmap(void *address, size_t size);
void find_runtimes(void); /* notes where ROCm's libraries are, whose managed memory is shared */

/* driver.c */
void *map_device(enum device, void *address, size_t size, int access, int flags, int file,
                 off_t offset);

/* shared_pages.c */
extern unsigned char watched_granules[RUKH_WATCHED_GRANULES];
bool share_pages(void *start, size_t size); /* a new private mapping, which may be gone if false */
size_t shared_size(const void *start);      /* of the block that starts there, or 0 */
bool pages_are_going(void *address, size_t size); /* precedes an unmapping; else sets errno */
void discard_shared_pages(void *address, size_t size);
void announce_shared_pages(void); /* all of them, to a service that has just been attached */
void prepare_for_forks(void);

/* heap.c. Reads HSA_XNACK. */
void choose_heap(void);
