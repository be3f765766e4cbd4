/* The program's calls that change its address space, which the driver has to follow. */
#include "memory.h"

#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct {
  __typeof__(mmap) *mmap;
  __typeof__(munmap) *munmap;
  __typeof__(madvise) *madvise;
} next;

/* Allocators call these, and looking up a symbol may call an allocator, so it is not done then. */
__attribute__((constructor)) static void find_next(void) {
  next = (__typeof__(next)){NEXT(mmap), NEXT(munmap), NEXT(madvise)};
}

void *next_mmap(void *address, size_t size, int access, int flags, int file, off_t offset) {
  if (!next.mmap) return (void *)syscall(SYS_mmap, address, size, access, flags, file, offset);
  void *mapped = next.mmap(address, size, access, flags, file, offset);
  if (mapped == MAP_FAILED) name_limit(errno);
  return mapped;
}

int next_munmap(void *address, size_t size) {
  return next.munmap ? next.munmap(address, size) : syscall(SYS_munmap, address, size);
}

/* Where the code is of the libraries that allocate managed memory. Wheels add to their names. */
static struct {
  const char *name;
  _Atomic uintptr_t start, size;
} runtimes[] = {{"/libamdhip64"}, {"/libhsa-runtime64"}};

enum { RUNTIMES = sizeof runtimes / sizeof *runtimes };

static int note_runtime(struct dl_phdr_info *library, size_t size, void *unused) {
  for (int n = 0; n < RUNTIMES; n++)
    for (int i = 0; i < library->dlpi_phnum && strstr(library->dlpi_name, runtimes[n].name); i++) {
      const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
      if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X)) continue;
      runtimes[n].start = library->dlpi_addr + segment->p_vaddr;
      runtimes[n].size = segment->p_memsz;
    }
  return 0;
}

void find_runtimes(void) { dl_iterate_phdr(note_runtime, NULL); }

/* HIP 7 maps a `__managed__` variable here, as the program loads, and so before `hsa_init`. */
EXPORT void __hipRegisterManagedVar(void *module, void **pointer, void *first_value,
                                    const char *name, size_t size, unsigned alignment) {
  __typeof__(&__hipRegisterManagedVar) own = runtimes_own(__func__, __builtin_return_address(0));
  if (!own) give_up("rukh: cannot find the HIP library's __hipRegisterManagedVar\n");
  find_runtimes();
  own(module, pointer, first_value, name, size, alignment);
}

/* HIP 6 and ROCr 7 get managed memory as plain pages, and only then tell the driver of them. HIP 5
 * maps the same pages a second time. */
static bool is_managed(void *address, int access, int flags, const void *caller) {
  if (access != (PROT_READ | PROT_WRITE)) return false;
  flags ^= MAP_PRIVATE | MAP_ANONYMOUS;
  for (int n = 0; n < RUNTIMES; n++)
    if ((uintptr_t)caller - runtimes[n].start < runtimes[n].size)
      return (flags & ~MAP_FIXED) == MAP_NORESERVE || (flags == MAP_FIXED && block_size(address));
  return false;
}

EXPORT void *mmap(void *address, size_t size, int access, int flags, int file, off_t offset) {
  bool is_shared = is_managed(address, access, flags, __builtin_return_address(0));
  bool replaces = flags & MAP_FIXED && !(flags & MAP_FIXED_NOREPLACE);
  if (replaces) make_heap_block_private(address);
  enum device device = flags & MAP_ANONYMOUS ? NO_DEVICE : device_of(file);
  void *mapped = device ? map_device(device, address, size, access, flags, file, offset)
                        : next_mmap(address, size, access, flags, file, offset);
  if (mapped == MAP_FAILED) return mapped;
  if (replaces) pages_were_replaced(address, size);
  if (!is_shared || share_pages(mapped, size, FOR_RUNTIME)) return mapped;
  return next_mmap(mapped, size, access, flags | MAP_FIXED, file, offset);
}

EXPORT void *mmap64(void *address, size_t size, int access, int flags, int file, off64_t offset)
    __attribute__((alias("mmap")));

EXPORT int munmap(void *address, size_t size) {
  pages_are_going(address, size);
  return next_munmap(address, size);
}

EXPORT int madvise(void *address, size_t size, int advice) {
  /* Linux refuses the first for a file's pages, and lets it do what the second does. */
  if (advice == MADV_FREE && kind_of_page(address) != IN_NO_BLOCK) advice = MADV_DONTNEED;
  int result = next.madvise ? next.madvise(address, size, advice)
                            : syscall(SYS_madvise, address, size, advice);
  if (!result && advice == MADV_DONTNEED) discard_shared_pages(address, size);
  return result;
}
