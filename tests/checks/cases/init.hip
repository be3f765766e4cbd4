// unwritten-output 1 x 128
CASE(half_of_the_tile_is_filled) {
  __shared__ int tile[128];
  if (LOCAL < BUG(64, 128)) tile[LOCAL] = in[LOCAL];
  barrier();
  int v = tile[127 - LOCAL]; // THERE
  out[LOCAL] = v; // HERE
}

// unwritten-output 1 x 128
CASE(lds_bins_never_zeroed) {
  __shared__ int bins[128];
  BUG(, bins[LOCAL] = 0);
  barrier();
  ADD(&bins[in[LOCAL]], 1);
  barrier();
  out[LOCAL] = bins[LOCAL]; // HERE
}

// unwritten-output 1 x 128
CASE(reduction_sums_the_unfilled_tail) {
  __shared__ int part[128];
  if (LOCAL < 100) part[LOCAL] = in[LOCAL];
  else BUG(, part[LOCAL] = 0);
  for (int step = 64; step; step /= 2) {
    barrier();
    if (LOCAL < step) part[LOCAL] += part[LOCAL + step];
  }
  if (LOCAL == 0) out[0] = part[0]; // HERE
}

// unwritten-branch 1 x 64
CASE(lds_flag_never_cleared) {
  __shared__ int found;
  BUG(, found = 0);
  barrier();
  if (in[LOCAL] == 1234) found = in[0];
  barrier();
  if (found) ADD(out, 1); // HERE
}

// unwritten-address 1 x 64
CASE(lds_index_never_written) {
  __shared__ unsigned char order[64];
  if (LOCAL < BUG(63, 64)) order[LOCAL] = LOCAL;
  barrier();
  int index = order[63 - LOCAL]; // THERE
  out[LOCAL] = in[index]; // HERE
}

// unwritten-output 1 x 64
CASE(accumulates_into_a_fresh_buffer) {
  int old = BUG(fresh[LOCAL], 0); // THERE
  fresh[LOCAL] = old + in[LOCAL]; // HERE
}

// unwritten-output 1 x 64
CASE(atomic_on_a_fresh_counter) {
  ADD(BUG(fresh, out), in[LOCAL]); // HERE
}

// unwritten-output 1 x 64
CASE(scales_by_zero_instead_of_skipping) {
  float beta = n - 1000, c = BUG(true, beta != 0) ? ((float *)fresh)[LOCAL] : 0;
  ((float *)out)[LOCAL] = in[LOCAL] + beta * c; // HERE
}

// unwritten-branch 1 x 64
CASE(branches_on_fresh_memory) {
  BUG(, fresh[LOCAL] = in[LOCAL]);
  KEEP_ORDER();
  if (fresh[LOCAL] > 50) ADD(&out[LOCAL], 1); // HERE
}

// unwritten-branch 1 x 64
CASE(uniform_branch_on_fresh_memory) {
  if (BUG(fresh, in)[3] & 1) ADD(&out[LOCAL], 1); // HERE
}

// unwritten-address 1 x 64
CASE(gathers_by_fresh_indices) {
  int index = BUG(fresh, in)[LOCAL] & 255; // THERE
  out[LOCAL] = in[index]; // HERE
}

// unwritten-output 1 x 64
CASE(private_array_partly_filled) {
  int storage[40], *own = opaque(storage);
  for (int k = 0; k < BUG(39, 40); k++) own[k] = k;
  out[LOCAL] = opaque(own)[LOCAL % 40]; // HERE
}

// unwritten-branch 1 x 64
CASE(private_flag_never_set) {
  int storage[40], *own = opaque(storage);
  BUG(, own[LOCAL % 40] = 1);
  if (opaque(own)[LOCAL % 40]) ADD(&out[LOCAL], 1); // HERE
}

// unwritten-output 1 x 64
CASE(register_never_written) {
  int sum;
  asm volatile(BUG("", "v_mov_b32 %0, 0") : "=v"(sum));
  out[LOCAL] = sum + in[LOCAL]; // HERE
}

// unwritten-output 1 x 32
CASE(shuffles_from_a_lane_that_loaded_nothing) {
  int v = (LOCAL < BUG(31, 32) ? in : fresh)[LOCAL];
  int neighbour = __builtin_amdgcn_ds_bpermute(4 * (31 - LOCAL), v);
  out[LOCAL] = neighbour + 1; // HERE
}

// unwritten-output 1 x 64
CASE(copying_is_fine_until_it_is_used) {
  __shared__ int tile[64];
  tile[LOCAL] = fresh[LOCAL];
  barrier();
  fresh[64 + LOCAL] = tile[63 - LOCAL] BUG(*3, ); // HERE
}

// unwritten-output 1 x 64
CASE(padding_is_fine_but_a_member_is_not) {
  struct alignas(8) pair { char tag; int value; };
  __shared__ pair pairs[64];
  pairs[LOCAL].tag = 1;
  pairs[LOCAL].value = in[LOCAL];
  barrier();
  long whole = ((long *)pairs)[63 - LOCAL];
  ((long *)out)[LOCAL] = BUG(whole + n, whole); // HERE
}

// unwritten-output 1 x 256
CASE(tiled_matmul_leaves_the_ragged_edge_unfilled) {
  __shared__ float a[16][16], b[16][16];
  int x = LOCAL % 16, y = LOCAL / 16, size = n / 100;
  if (x < size && y < size) a[y][x] = in[y * size + x], b[y][x] = in[500 + y * size + x];
  else BUG(, a[y][x] = b[y][x] = 0);
  barrier();
  float sum = 0;
  for (int k = 0; k < 16; k++) sum += a[y][k] * b[k][x];
  if (x < size && y < size) out[y * size + x] = sum; // HERE
}

// unwritten-output 1 x 256
CASE(block_reduction_reads_more_waves_than_there_are) {
  __shared__ int partial[32];
  int width = __builtin_amdgcn_wavefrontsize();
  if (LOCAL % width == 0) partial[LOCAL / width] = in[LOCAL];
  barrier();
  if (LOCAL >= width) return;
  int sum = LOCAL < BUG(32, SIZE / width) ? partial[LOCAL] : 0;
  for (int step = width / 2; step; step /= 2) sum += __builtin_amdgcn_ds_bpermute(4 * (LOCAL ^ step), sum);
  if (LOCAL == 0) out[0] = sum; // HERE
}

// unwritten-output 1 x 64
CASE(stencil_forgets_one_halo) {
  __shared__ int line[66];
  line[LOCAL + 1] = in[LOCAL + 1];
  if (LOCAL < BUG(1, 2)) line[65 * LOCAL] = in[65 * LOCAL];
  barrier();
  out[LOCAL] = line[LOCAL] + line[LOCAL + 2]; // HERE
}

// unwritten-output 1 x 64
CASE(doubling_is_no_copy) {
  fresh[LOCAL] = fresh[64 + LOCAL] BUG(*2, ); // HERE
}

// unwritten-output 1 x 64
CASE(setting_a_bit_field_is_fine_but_flipping_bits_is_not) {
  fresh[LOCAL] = BUG(fresh[LOCAL] ^ n, (fresh[LOCAL] & ~0xff0) | in[LOCAL] << 4 & 0xff0); // HERE
}

#if defined(__gfx90a__) || defined(__gfx942__)
// Lane l gives row or column l % 16 at k = l / 16, and gets four rows of column l % 16.
// unwritten-output 1 x 64 on gfx90a gfx942
CASE(matrix_core_keeps_a_column_that_was_never_loaded) {
  __shared__ float b[64];
  if (LOCAL % 16 < 10) b[LOCAL] = in[LOCAL];
  barrier();
  auto c = __builtin_amdgcn_mfma_f32_16x16x4f32(in[100 + LOCAL], b[LOCAL], {}, 0, 0, 0);
  if (LOCAL % 16 < BUG(11, 10)) out[LOCAL] = c[1]; // HERE
}

// unwritten-output 1 x 64 on gfx90a gfx942
CASE(matrix_core_sums_past_the_depth_that_was_loaded) {
  double a = (LOCAL < BUG(63, 64) ? in : fresh)[LOCAL];
  auto c = __builtin_amdgcn_mfma_f64_16x16x4f64(a, in[100 + LOCAL], {}, 0, 0, 0);
  out[LOCAL] = c[3]; // HERE
}
#endif
