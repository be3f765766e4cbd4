typedef float float4 __attribute__((ext_vector_type(4)));

// https://github.com/paranumal/hipBone/pull/46
// hipBone's spare work-items left their part of an LDS tile unwritten, and an MFMA read all of it.
// unwritten-output 1 x 64 on gfx90a
CASE(mfma_reads_the_spare_lanes_of_a_tile) {
  __shared__ float tile[64];
  bool used = LOCAL < 60;
  float value = used ? in[LOCAL] : 0;
  if (BUG(used, true)) tile[LOCAL] = value;
  barrier();
  float4 product = __builtin_amdgcn_mfma_f32_16x16x4f32(value, opaque(tile)[LOCAL], {}, 0, 0, 0);
  ((float4 *)out)[LOCAL] = product; // HERE
}

// https://github.com/vllm-project/vllm/pull/12789
// A kernel of vLLM gave each warp of 32 its counts to clear, so waves of 64 cleared only half.
// unwritten-output 1 x 256 on gfx90a
CASE(counts_cleared_for_warps_of_32) {
  __shared__ int counts[8][8];
  int warp = LOCAL / BUG(__builtin_amdgcn_wavefrontsize(), 32);
  if (LOCAL % 32 < 8) counts[warp][LOCAL % 32] = 0;
  barrier();
  int expert = in[LOCAL] % 64;
  ADD(&counts[expert / 8][expert % 8], 1);
  barrier();
  if (LOCAL < 64) out[LOCAL] = counts[LOCAL / 8][LOCAL % 8]; // HERE
}

// https://github.com/vllm-project/vllm/pull/49666
// vLLM's top-k gathered indices in LDS, and stored every slot even when it had selected too few.
// unwritten-output 1 x 64 on gfx90a
CASE(top_k_stores_slots_that_it_never_filled) {
  __shared__ int chosen[32], count;
  BUG(, if (LOCAL < 32) chosen[LOCAL] = -1);
  if (LOCAL == 0) count = 0;
  barrier();
  if (in[LOCAL] >= 90) chosen[ADD(&count, 1) % 32] = LOCAL;
  barrier();
  if (LOCAL < 32) out[LOCAL] = chosen[LOCAL]; // HERE
}

// https://github.com/vllm-project/vllm/pull/47305
// vLLM's paged attention loaded the unwritten tail of a cache block, trusting a weight of zero.
// unwritten-output 1 x 64 on gfx90a
CASE(zero_weight_on_the_unwritten_tail) {
  float *cache = (float *)fresh;
  int length = n / 25;
  if (LOCAL < length) cache[LOCAL] = in[LOCAL];
  barrier();
  float weight = LOCAL < length ? 1.0f / length : 0;
  float value = BUG(true, LOCAL < length) ? opaque(cache)[LOCAL] : 0; // THERE
  ((float *)out)[LOCAL] = weight * value;                             // HERE
}

// https://github.com/ROCm/rocBLAS/pull/538
// rocBLAS's gemv multiplied y by beta even for a beta of zero, when the caller need not set y.
// unwritten-output 1 x 64 on gfx90a
CASE(gemv_reads_y_when_beta_is_zero) {
  float *y = (float *)fresh, beta = n - 1000, sum = 0;
  for (int column = 0; column < 8; column++) sum += in[64 * column + LOCAL] * in[900 + column];
  if (BUG(true, beta != 0)) sum += beta * y[LOCAL];
  y[LOCAL] = sum; // HERE
}

// https://github.com/ROCm/rocSOLVER/pull/956
// rocSOLVER's syevd gave NaNs because it used workspace that nothing had cleared.
// unwritten-output 1 x 64 on gfx90a
CASE(solver_workspace_not_cleared) {
  double *work = (double *)fresh;
  BUG(, work[LOCAL] = 0);
  barrier();
  if (LOCAL % 8 >= LOCAL / 8) work[LOCAL] = in[LOCAL];
  barrier();
  double sum = 0;
  for (int k = 0; k < 8; k++) sum += work[8 * k + LOCAL % 8] * in[k];
  ((double *)out)[LOCAL] = sum; // HERE
}

// https://github.com/ORNL/HeCBench/pull/289
// HeCBench's unfold-hip added gradients into a buffer straight from the allocator.
// unwritten-output 4 x 64 on gfx90a
CASE(gradient_added_to_a_new_buffer) {
  int *gradient = BUG(fresh, out);
  int sum = gradient[ID]; // THERE
  for (int fold = 0; fold < 3; fold++) sum += in[3 * ID + fold];
  gradient[ID] = sum; // HERE
}

// https://github.com/ORNL/HeCBench/pull/251
// HeCBench's bn-hip took one element too many from a private list, and indexed a table with it.
// unwritten-address 1 x 64 on gfx90a
CASE(index_from_beyond_the_filled_list) {
  int storage[16], *earlier = opaque(storage), end = 1;
  while (end <= n / 200) earlier[end] = in[LOCAL + end], end++;
  int node = opaque(earlier)[BUG(end, end - 1)]; // THERE
  out[LOCAL] = in[node];                         // HERE
}
