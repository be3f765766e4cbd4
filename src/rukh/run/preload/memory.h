/* The parts of the preloaded library that deal with the program's own memory. */
#pragma once
#include "preload.h"

#include <sys/types.h>

enum { PAGE_BYTES = 4096 };
/* As many as Linux gives a program that asks for no more. */
#ifdef __x86_64__
#define HOST_ADDRESSES ((1ull << 47) - PAGE_BYTES)
#else
#define HOST_ADDRESSES (1ull << 48)
#endif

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
enum block_use { FOR_HEAP, FOR_RUNTIME };
enum page_kind { IN_NO_BLOCK, SHARED, MADE_PRIVATE };
/* Makes a block of a new private mapping, which may be gone if this gives false. */
bool share_pages(void *start, size_t size, enum block_use);
size_t block_size(const void *start); /* of the block that starts there, or 0 */
enum page_kind kind_of_page(const void *address);
void make_heap_block_private(const void *address);    /* the one that holds it, if any does */
void pages_are_going(void *address, size_t size);     /* precedes an unmapping */
void pages_were_replaced(void *address, size_t size); /* follows a fixed mapping */
void discard_shared_pages(void *address, size_t size);
void announce_shared_pages(void); /* all of them, to a service that has just been attached */
void prepare_for_forks(void);

/* heap.c. Reads HSA_XNACK. */
void choose_heap(void);
