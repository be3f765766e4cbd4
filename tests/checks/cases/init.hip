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
