/* How the engine has another process do an atomic operation on that process's own memory: it sends
 * one of these, and gets it back. */
#pragma once
#include <linux/futex.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

enum rukh_atomic_operation { RUKH_ATOMIC_COMPARE_AND_SWAP, RUKH_ATOMIC_ADD, RUKH_ATOMIC_REFUSED };

typedef struct {
  uint64_t address, operand;
  uint64_t old; /* the value to compare with; in the answer, the value that was there */
  uint32_t bytes;
  uint32_t operation; /* in the answer, RUKH_ATOMIC_REFUSED if the memory is not writable */
} rukh_atomic;

static inline void rukh_atomic_apply(rukh_atomic *atomic) {
  uint32_t *narrow = (uint32_t *)atomic->address;
  uint64_t *wide = (uint64_t *)atomic->address;
  if (atomic->operation == RUKH_ATOMIC_ADD)
    atomic->old = atomic->bytes == 8 ? __sync_fetch_and_add(wide, atomic->operand)
                                     : __sync_fetch_and_add(narrow, atomic->operand);
  else
    atomic->old = atomic->bytes == 8
                      ? __sync_val_compare_and_swap(wide, atomic->old, atomic->operand)
                      : __sync_val_compare_and_swap(narrow, atomic->old, atomic->operand);
}

/* The same, for memory that the program may have unmapped or protected. */
static inline void rukh_atomic_try(rukh_atomic *atomic) {
  /* Adds zero to the word, and so says without a crash whether it is still writable. */
  int add_zero = FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0);
  if (syscall(SYS_futex, atomic, FUTEX_WAKE_OP_PRIVATE, 0, 0, atomic->address, add_zero) < 0)
    atomic->operation = RUKH_ATOMIC_REFUSED;
  else
    rukh_atomic_apply(atomic);
}
