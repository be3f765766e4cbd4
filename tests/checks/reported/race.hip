// https://github.com/ROCm/rocm-libraries/pull/3743
// rocSOLVER's GETF2 put the pivot row into the LDS where other waves were still reading a column.
// race 1 x 128 on gfx1100
CASE(pivot_row_overwrites_the_column) {
  __shared__ int common[128];
  common[LOCAL] = in[LOCAL];
  barrier();
  int pivot = 0, largest = -1;
  for (int row = 0; row < SIZE; row++) {
    int element = common[row]; // THERE
    if (element > largest) largest = element, pivot = row;
  }
  BUG(, barrier());
  if (LOCAL == pivot)
    for (int column = 0; column < n / 125; column++) common[column] = n + column; // HERE
  barrier();
  out[LOCAL] = common[LOCAL % 8];
}

// https://github.com/ROCm/rocm-libraries/pull/10909
// In rocSOLVER's Cholesky all waves read the diagonal, and one replaced it by its root meanwhile.
// race 1 x 128 on gfx1100
CASE(diagonal_replaced_while_others_read_it) {
  __shared__ float column[128];
  column[LOCAL] = in[LOCAL] + 2;
  barrier();
  float diagonal = column[0]; // THERE
  float root = __builtin_amdgcn_sqrtf(diagonal);
  BUG(, barrier());
  if (LOCAL == 0) column[0] = root; // HERE
  barrier();
  ((float *)out)[LOCAL] = column[LOCAL] / (LOCAL ? root : 1);
}

// https://github.com/ROCm/rocm-libraries/pull/5076
// In rocSPARSE's csrsm a `continue` skipped the barrier between reading a tile and refilling it.
// race 1 x 128 on gfx942
CASE(continue_skips_the_barrier_before_a_refill) {
  __shared__ int columns[128];
  int sum = 0;
  for (int entry = 0; entry < n / 5; entry++) {
    if (entry % 128 == 0) {
      BUG(, barrier());
      columns[LOCAL] = in[entry + LOCAL]; // HERE
    }
    barrier();
    int column = columns[entry % 128]; // THERE
    if (column < n / 10) continue;
    sum += column;
    barrier();
  }
  out[LOCAL] = sum;
}

// https://github.com/ROCm/rocPRIM/pull/89
// rocPRIM's sorting histogram reused the sort's LDS with no barrier after the sort's last read.
// race 1 x 128 on gfx942
CASE(histogram_reuses_the_storage_of_the_sort) {
  __shared__ int storage[128];
  storage[127 - LOCAL] = in[LOCAL];
  barrier();
  int key = storage[LOCAL]; // THERE
  BUG(KEEP_ORDER(), barrier());
  storage[(LOCAL + 64) % 128] = SIZE; // HERE
  barrier();
  out[LOCAL] = key + storage[key];
}

// https://github.com/pytorch/pytorch/pull/193321
// In PyTorch's reduction the last workgroup read the others' partial results with no acquire.
// race 8 x 64 on gfx942
CASE(last_group_reads_partials_without_acquiring) {
  __shared__ bool last;
  int *arrived = out, *partials = out + 100;
  if (LOCAL == 0) {
    POKE(&partials[GROUP], in[GROUP] + 1); // THERE
    asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
    last = ADD(arrived, 1) == GROUPS - 1;
  }
  barrier();
  if (!last) return;
  BUG(, ACQUIRE());
  if (LOCAL < GROUPS) out[200 + LOCAL] = 2 * partials[LOCAL]; // HERE
}

// https://github.com/ORNL/HeCBench/pull/295
// HeCBench's cc-hip shortened paths with plain stores while others linked with compare-and-swap.
// race 2 x 64 on gfx942
CASE(plain_store_meets_compare_and_swap) {
  int *parent = out + LOCAL, root = 0;
  if (GROUP == 0)
    CAS(parent, &root, n + LOCAL); // THERE
  else
    BUG(*parent = in[LOCAL] + 1, SWAP(parent, in[LOCAL] + 1)); // HERE
}

// https://github.com/ROCm/rocm-libraries/pull/10893
// Composable Kernel's LDS barrier had no fence, so the compiler moved a store to after it.
// race 1 x 128 on gfx942
CASE(store_sinks_below_the_barrier) {
  __shared__ int tile[128];
  int value = in[LOCAL];
  BUG(barrier(), );
  tile[LOCAL] = value; // THERE
  BUG(KEEP_ORDER(), barrier());
  out[LOCAL] = tile[127 - LOCAL]; // HERE
}

#if defined(__gfx942__)
INLINE int lds_address(int *p) { return (int)(long)(__attribute__((address_space(3))) int *)p; }
#define WAIT_LDS "s_waitcnt lgkmcnt(0)\n"
#define BARRIER_THEN_WAIT "s_barrier\n" WAIT_LDS
#define WAIT_THEN_BARRIER WAIT_LDS "s_barrier"

// https://github.com/triton-lang/triton/issues/11696
// Triton's ping-pong schedule reached a barrier with LDS reads in flight; the others then refilled.
// race 1 x 128 on gfx942
CASE(read_in_flight_at_the_barrier) {
  __shared__ int tile[128];
  int operand, next = in[128 + LOCAL] + 100, at = lds_address(&tile[127 - LOCAL]);
  tile[LOCAL] = in[LOCAL];
  barrier();
  asm volatile("ds_read_b32 %0, %1" : "=&v"(operand) : "v"(at) : "memory"); // THERE
  asm volatile(BUG(BARRIER_THEN_WAIT, WAIT_THEN_BARRIER) : "+v"(operand) : : "memory");
  tile[LOCAL] = next; // HERE
  barrier();
  out[LOCAL] = operand + tile[LOCAL / 2];
}

// https://github.com/ROCm/aiter/pull/4420
// AITER's MLA reduction had a bare s_barrier between writing its scales to LDS and reading them.
// race 1 x 128 on gfx942
CASE(write_in_flight_at_the_barrier) {
  __shared__ int scales[64];
  if (LOCAL < 64) {
    int scale = in[LOCAL], at = lds_address(&scales[LOCAL]);
    asm volatile("ds_write_b32 %0, %1" : : "v"(at), "v"(scale) : "memory"); // THERE
  }
  asm volatile(BUG("s_barrier", WAIT_THEN_BARRIER) ::: "memory");
  out[LOCAL] = scales[LOCAL % 64] * n; // HERE
}

// https://github.com/llvm/llvm-project/pull/178316
// LLVM dropped the wait after a release's cache write-back, so the flag could overtake the data.
// race 2 x 1 on gfx942
CASE(flag_set_before_the_write_back_ends) {
  int *flag = out, *data = out + 100;
  if (GROUP == 0) {
    *data = n; // THERE
    asm volatile("s_waitcnt vmcnt(0)\n buffer_wbl2 sc1" ::: "memory");
    asm volatile(BUG("", "s_waitcnt vmcnt(0)") ::: "memory");
    POKE(flag, 1);
  } else {
    while (!PEEK(flag)) __builtin_amdgcn_s_sleep(1);
    ACQUIRE();
    out[200] = *data + 1; // HERE
  }
}
#endif
