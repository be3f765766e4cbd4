/* What Python cannot do to its own memory. The system calls fail as usual, with -1 and errno. */
#include <stdbool.h>
#include <stdint.h>

intptr_t kfd_map(uint64_t address, uint64_t size, int descriptor, uint64_t offset, uint64_t skip,
                 int access);
intptr_t kfd_map_anonymous(uint64_t address, uint64_t size, int access, bool is_fixed);
int kfd_unmap(uint64_t address, uint64_t size);

void kfd_read(uint64_t address, void *to, uint64_t size);
void kfd_write(uint64_t address, const void *from, uint64_t size);

uint32_t kfd_load32(uint64_t address);
uint64_t kfd_load64(uint64_t address);
void kfd_store32(uint64_t address, uint32_t value);
void kfd_store64(uint64_t address, uint64_t value);
uint64_t kfd_add64(uint64_t address, uint64_t value);
uint64_t kfd_compare_exchange64(uint64_t address, uint64_t expected, uint64_t value);
uint64_t kfd_spin_while(uint64_t address, uint64_t value, uint64_t nanoseconds);
