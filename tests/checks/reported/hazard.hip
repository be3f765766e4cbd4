// Both instructions of a hazard stand in one asm statement, where the compiler adds nothing between
// them, and so they share a line. Where the bug was a compiler's, the case spells out what it made.
typedef float float2 __attribute__((ext_vector_type(2)));
typedef float float4 __attribute__((ext_vector_type(4)));

// Longer than any hazard with the compiler's code on either side.
#define PAUSE "s_nop 15\n s_nop 15\n"
#define SEQUENCE(first, gap, second, ...) \
  asm volatile(PAUSE first "\n" gap "\n" second "\n" PAUSE : __VA_ARGS__)

#if defined(__gfx950__)
// https://github.com/facebookexperimental/triton/pull/3168
// Triton's TLX emitted an MFMA as inline assembly, so nothing held back the read of its result.
// missing-nop 1 x 64 on gfx950
CASE(mfma_result_read_at_once) {
  int4 operand = {LOCAL, n, LOCAL, n};
  float result;
  SEQUENCE( // HERE
      "v_mfma_f32_16x16x32_bf16 a[0:3], %1, %1, 0", BUG("", "s_nop 7"), "v_accvgpr_read_b32 %0, a0",
      "=v"(result) : "v"(operand) : "a0", "a1", "a2", "a3");
  ((float *)out)[LOCAL] = result;
}

// https://github.com/iree-org/wave/pull/1112
// Wave's assembler used the result of v_rcp_f32 in the very next instruction.
// missing-nop 1 x 64 on gfx950
CASE(reciprocal_used_at_once) {
  float x = in[LOCAL] + 1;
  SEQUENCE("v_rcp_f32 %0, %0", BUG("", "s_nop 0"), "v_mul_f32 %0, 4.0, %0", "+v"(x)); // HERE
  ((float *)out)[LOCAL] = x;
}

// https://github.com/llvm/llvm-project/issues/202333
// LLVM left one wait state of two between a 16-byte store and an overwrite of its data.
// missing-nop 1 x 64 on gfx950
CASE(data_of_a_wide_store_overwritten) {
  int4 data = {LOCAL, n, LOCAL, n};
  SEQUENCE( // HERE
      "global_store_dwordx4 %1, %0, off", "s_or_b64 exec, exec, 0\n" BUG("", "s_nop 0"),
      "v_pk_mul_f32 v[8:9], %2, %2",
      "+{v[8:11]}"(data) : "v"(out + 4 * LOCAL), "v"(float2{2, 3}) : "scc", "memory");
}

// https://github.com/llvm/llvm-project/pull/197267
// LLVM took a wide buffer store with its offset in an SGPR to be free of that hazard. It is not.
// missing-nop 1 x 64 on gfx950
CASE(data_of_a_buffer_store_overwritten) {
  int4 data = {LOCAL, n, LOCAL, n};
  int4 buffer = {(int)(long)out, (int)((long)out >> 32), 4 * n, 0x20000};
  SEQUENCE( // HERE
      "buffer_store_dwordx4 %0, %1, %2, %3 offen", BUG("", "s_nop 0"),
      "v_pk_mul_f32 v[8:9], %4, %4",
      "+{v[8:11]}"(data) : "v"(16 * LOCAL), "s"(buffer), "s"(n - 1000), "v"(float2{2, 3})
      : "memory");
}
#endif

#if defined(__gfx942__)
// https://github.com/llvm/llvm-project/pull/100276
// LLVM missed that an SDWA instruction which keeps the rest of its destination also reads it.
// missing-nop 1 x 64 on gfx942
CASE(half_written_register_preserved_at_once) {
  int halves = 0;
  SEQUENCE( // HERE
      "v_mov_b32_sdwa %0, %1 dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE", BUG("", "s_nop 0"),
      "v_mov_b32_sdwa %0, %1 dst_sel:WORD_0 dst_unused:UNUSED_PRESERVE",
      "+&v"(halves) : "v"(in[LOCAL]));
  out[LOCAL] = halves;
}

// https://github.com/ROCm/rocm-libraries/pull/9176
// A review of hipBLASLt found an operand rounded by an addition right before the MFMA that read it.
// missing-nop 1 x 64 on gfx942
CASE(mfma_operand_written_just_before) {
  float2 operand = {(float)in[LOCAL], 1};
  float4 sum = {};
  SEQUENCE( // HERE
      "v_add_u32 v8, 0x1000, v8", BUG("", "s_nop 1"), "v_mfma_f32_16x16x8_xf32 %0, %1, %1, %0",
      "+v"(sum), "+{v[8:9]}"(operand));
  ((float4 *)out)[LOCAL] = sum;
}
#endif

#if defined(__gfx90a__)
// https://github.com/ROCm/composable_kernel/pull/808
// Composable Kernel's inline v_dot2 lacked the three wait states before another use of its result.
// missing-nop 1 x 64 on gfx90a
CASE(dot_product_used_at_once) {
  float sum = 0;
  SEQUENCE( // HERE
      "v_dot2_f32_f16 %0, %1, %1, %0", BUG("", "s_nop 2"), "v_add_f32 %0, 1.0, %0",
      "+v"(sum) : "v"(in[LOCAL]));
  ((float *)out)[LOCAL] = sum;
}
#endif

#if defined(__gfx900__)
// https://github.com/ROCm/hcc/issues/715
// The compiler left one wait state of two between writing a register and reading it through DPP.
// missing-nop 1 x 64 on gfx900
CASE(dpp_one_wait_state_short) {
  int sum = in[LOCAL], neighbour = 0;
  SEQUENCE( // HERE
      "v_add_u32 %0, 1, %0", BUG("s_nop 0", "s_nop 1"), "v_mov_b32_dpp %1, %0 quad_perm:[1,0,3,2]",
      "+v"(sum), "+v"(neighbour));
  out[LOCAL] = sum + neighbour;
}
#endif

#if defined(__gfx1100__)
// https://github.com/llvm/llvm-project/issues/78856
// LLVM kept the other permutations from directly following v_cmpx, but not v_permlane64_b32.
// missing-workaround 1 x 32 on gfx1100
CASE(permlane64_follows_cmpx) {
  int value = in[LOCAL];
  SEQUENCE( // HERE
      "v_cmpx_le_i32 0, %0", BUG("", "v_mov_b32 %0, %0"), "v_permlane64_b32 %0, %0", "+v"(value));
  out[LOCAL] = value;
}
#endif

#if defined(__gfx1201__)
// https://github.com/llvm/llvm-project/pull/100067
// On gfx12, a vector instruction's read of an SGPR can hide a later scalar write from its readers.
// missing-workaround 1 x 32 on gfx1201
CASE(sgpr_rewritten_after_a_vector_read) {
  int sum = LOCAL, step = n;
  SEQUENCE( // HERE
      "v_add_nc_u32 %0, %1, %0\n s_add_co_u32 %1, %1, 1", BUG("", "s_wait_alu 0xfffe"),
      "v_add_nc_u32 %0, %1, %0", "+v"(sum), "+s"(step) : : "scc");
  out[LOCAL] = sum;
}
#endif
