// The compiler does not see loads in assembly, so it adds no wait for them. Where the bug was a
// compiler's, the case spells out what that compiler made.
#define RUN(text) asm volatile(text ::: "memory")
#define LOAD(v, p) asm volatile("global_load_dword %0, %1, off" : "=&v"(v) : "v"(p) : "memory")
#define LDS_LOAD(v, at) asm volatile("ds_read_b32 %0, %1" : "=&v"(v) : "v"(at) : "memory")
#define ACCUMULATE(sum, v) asm volatile("v_or_b32 %0, %0, %1" : "+v"(sum) : "v"(v))

INLINE int lds_address(int *p) { return (int)(long)(__attribute__((address_space(3))) int *)p; }

#if defined(__gfx942__)
INLINE int filled_lds_address(const int *in) {
  __shared__ int tile[64];
  tile[LOCAL] = in[LOCAL];
  barrier();
  return lds_address(&tile[LOCAL]);
}

// Each lane loads a word to its own place, from `first` on.
INLINE void load_to_lds(const int *from, int *first) {
  int at = __builtin_amdgcn_readfirstlane(lds_address(first));
  asm volatile("s_mov_b32 m0, %1\n s_nop 0\n global_load_lds_dword %0, off"
               :
               : "v"(from), "s"(at)
               : "m0", "memory");
}

// https://github.com/ROCm/rocm-libraries/pull/3635
// A schedule of hipBLASLt let four LDS reads stay in flight, where only three followed the one due.
// missing-wait 1 x 64 on gfx942
CASE(count_allows_one_read_too_many) {
  int a, b[3], sum = 0, at = filled_lds_address(in);
  LDS_LOAD(a, at); // THERE
  for (int &each : b) LDS_LOAD(each, at);
  RUN(BUG("s_waitcnt lgkmcnt(4)", "s_waitcnt lgkmcnt(3)"));
  ACCUMULATE(sum, a); // HERE
  asm volatile("s_waitcnt lgkmcnt(0)" : : "v"(a), "v"(b[0]), "v"(b[1]), "v"(b[2]));
  out[LOCAL] = sum;
}

// https://github.com/ROCm/rocm-libraries/pull/3003
// A schedule of hipBLASLt read the next iteration's operands from LDS, and looped without a wait.
// missing-wait 1 x 64 on gfx942
CASE(operands_in_flight_across_the_back_edge) {
  int operand = 0, sum = 0, at = filled_lds_address(in);
#pragma nounroll
  for (int k = 0; k < n / 250; k++) {
    ACCUMULATE(sum, operand);                                                // HERE
    asm volatile("ds_read_b32 %0, %1" : "+v"(operand) : "v"(at) : "memory"); // THERE
    RUN(BUG("", "s_waitcnt lgkmcnt(0)"));
  }
  asm volatile("s_waitcnt lgkmcnt(0)" : : "v"(operand));
  out[LOCAL] = sum;
}

// https://github.com/ROCm/rocm-systems/pull/8721
// rocSHMEM had a load and its wait in separate asm statements, and a use was scheduled in between.
// missing-wait 1 x 64 on gfx942
CASE(use_scheduled_between_load_and_wait) {
  int word, copy = 0;
  const int *from = in + LOCAL;
  asm volatile("flat_load_dword %0, %1 sc0 sc1" : "=&v"(word) : "v"(from) : "memory"); // THERE
  RUN(BUG("", "s_waitcnt vmcnt(0) lgkmcnt(0)"));
  ACCUMULATE(copy, word); // HERE
  asm volatile("s_waitcnt vmcnt(0) lgkmcnt(0)" : : "v"(word));
  out[LOCAL] = copy;
}

// https://github.com/ROCm/composable_kernel/pull/3221
// In Composable Kernel's attention, the compiler spilled the target of an asm load still in flight.
// missing-wait 1 x 64 on gfx942
CASE(spill_of_a_register_in_flight) {
  volatile int spilled;
  int loaded;
  LOAD(loaded, in + LOCAL); // THERE
  asm volatile(BUG("", "s_waitcnt vmcnt(0)") : "+v"(loaded));
  spilled = loaded; // HERE
  asm volatile("s_waitcnt vmcnt(0)" : : "v"(loaded) : "memory");
  out[LOCAL] = spilled;
}

// https://github.com/llvm/llvm-project/pull/170660
// LLVM tracked only so many loads to LDS, and left out the wait before reading a later one's array.
// missing-wait 1 x 64 on gfx942
CASE(reads_an_array_beyond_the_tracked_loads) {
  __shared__ int arrays[10][64];
#pragma unroll
  for (int k = 0; k < 9; k++) load_to_lds(in + 64 * k + LOCAL, arrays[k]);
  load_to_lds(in + 64 * 9 + LOCAL, arrays[9]); // THERE
  RUN("s_waitcnt vmcnt(2)");
  int tracked = arrays[7][LOCAL];
  RUN(BUG("", "s_waitcnt vmcnt(0)"));
  out[LOCAL] = tracked + arrays[9][LOCAL]; // HERE
}

// https://github.com/llvm/llvm-project/pull/147258
// LLVM's release at workgroup scope waited for LDS instructions, but not for loads straight to LDS.
// missing-wait 1 x 128 on gfx942
CASE(workgroup_release_ignores_loads_to_lds) {
  __shared__ int tile[128];
  load_to_lds(in + LOCAL, tile + LOCAL / 64 * 64); // THERE
  RUN(BUG("s_waitcnt lgkmcnt(0)", "s_waitcnt vmcnt(0) lgkmcnt(0)") "\n s_barrier");
  out[LOCAL] = tile[(LOCAL + 64) % 128]; // HERE
}
#endif

#if defined(__gfx1030__)
// https://github.com/llvm/llvm-project/pull/75245
// On gfx10, LLVM counted a load to LDS as a store, and so put no wait for loads before the read.
// missing-wait 1 x 32 on gfx1030
CASE(load_to_lds_counted_as_a_store) {
  __shared__ int tile[32];
  const int *from = in + LOCAL;
  asm volatile("s_mov_b32 m0, %0\n s_nop 0" : : "s"(lds_address(tile)) : "m0");
  asm volatile("global_load_dword %0, off lds" : : "v"(from) : "memory"); // THERE
  RUN(BUG("s_waitcnt_vscnt null, 0", "s_waitcnt vmcnt(0)"));
  out[LOCAL] = tile[LOCAL]; // HERE
}
#endif

#if defined(__gfx1201__)
// https://github.com/ROCm/rocm-libraries/pull/10929
// A pass of hipBLASLt counted scalar loads as if they returned in the order of their issue.
// missing-wait 1 x 32 on gfx1201
CASE(scalar_loads_counted_in_order) {
  int a, b, twice;
  asm volatile("" : : "s"(in), "s"(out));
  asm volatile("s_load_b32 %0, %1, 0" : "=&s"(a) : "s"(in) : "memory"); // THERE
  asm volatile("s_load_b32 %0, %1, 4" : "=&s"(b) : "s"(in) : "memory");
  RUN(BUG("s_wait_kmcnt 1", "s_wait_kmcnt 0"));
  asm volatile("s_add_co_u32 %0, %1, %1" : "=&s"(twice) : "s"(a) : "scc"); // HERE
  asm volatile("s_wait_kmcnt 0" : : "s"(a), "s"(b));
  out[LOCAL] = twice;
}

// https://github.com/llvm/llvm-project/pull/105549
// On gfx12, vector loads may write their registers out of order, and LLVM let two share a target.
// missing-wait 1 x 32 on gfx1201
CASE(two_loads_into_one_register) {
  int value;
  const int *first = in + LOCAL, *second = in + 500 + LOCAL;
  LOAD(value, first); // THERE
  RUN(BUG("", "s_wait_loadcnt 0"));
  asm volatile("global_load_b32 %0, %1, off" : "+v"(value) : "v"(second) : "memory"); // HERE
  asm volatile("s_wait_loadcnt 0" : "+v"(value));
  out[LOCAL] = value;
}
#endif
