// out-of-bounds 4 x 256
CASE(grid_rounded_up) {
  if (BUG(true, ID < n)) out[ID] = 1; // HERE
}

// out-of-bounds 4 x 256
CASE(bound_off_by_one) {
  if (BUG(ID <= n, ID < n)) out[ID] = 1; // HERE
}

// out-of-bounds 4 x 256
CASE(stencil_reads_past_the_end) {
  if (ID < BUG(n, n - 1))
    out[ID] = in[ID + 1]; // HERE
}

// out-of-bounds 4 x 256
CASE(stencil_reads_before_the_start) {
  if (ID < n && BUG(true, ID > 0))
    out[ID] = in[ID - 1]; // HERE
}

// out-of-bounds 1 x 256
CASE(vector_load_straddles_the_end) {
  if (LOCAL < BUG(250, 249)) {
    int4 v = *(const int4 *)(in + 4 * LOCAL + 1); // HERE
    out[LOCAL] = v.x + v.y + v.z + v.w;
  }
}

// out-of-bounds 1 x 64
CASE(one_byte_too_many) {
  if (LOCAL == 0) ((char *)out)[4 * n - BUG(0, 1)] = 0; // HERE
}

// out-of-bounds 1 x 64
CASE(uniform_read_past_the_end) {
  int last = in[n - BUG(0, 1)]; // HERE
  out[LOCAL] = last;
}

// out-of-bounds 1 x 128
CASE(histogram_has_too_few_bins) {
  int bin = in[LOCAL] + BUG(950, 900);
  ADD(&out[bin], 1); // HERE
}

// out-of-bounds 1 x 64
CASE(wrong_row_pitch) {
  int sum = 0;
  for (int row = 0; row < n / 100; row++)
    sum += in[row * BUG(107, 100) + LOCAL]; // HERE
  out[LOCAL] = sum;
}

// out-of-bounds 1 x 128
CASE(lds_tile_too_small) {
  __shared__ int tile[BUG(100, 128)];
  tile[LOCAL] = in[LOCAL]; // HERE
  barrier();
  out[LOCAL] = tile[LOCAL / 2];
}

// out-of-bounds 1 x 64
CASE(lds_neighbour_past_the_end) {
  __shared__ int tile[64];
  tile[LOCAL] = in[LOCAL];
  barrier();
  out[LOCAL] = tile[BUG(LOCAL + 1, (LOCAL + 1) % 64)]; // HERE
}

// out-of-bounds 1 x 64
CASE(lds_through_a_generic_pointer) {
  __shared__ int tile[60];
  if (LOCAL < BUG(61, 60)) opaque(tile)[LOCAL] = 1; // HERE
}

// out-of-bounds 1 x 64
CASE(private_array_overrun) {
  int own[50];
  opaque(own)[BUG(LOCAL, LOCAL % 50)] = 1; // HERE
}

// use-after-free 1 x 64
CASE(read_after_free) {
  out[LOCAL] = BUG(freed, in)[LOCAL]; // HERE
}

// use-after-free 1 x 64
CASE(write_after_free) {
  BUG(freed, out)[LOCAL] = 1; // HERE
}

// use-after-free 1 x 64
CASE(atomic_after_free) {
  ADD(BUG(freed, out), in[LOCAL]); // HERE
}

__constant__ const int table[4] = {1, 2, 3, 4};
__device__ int variable[4];

// read-only 1 x 4
CASE(write_to_a_constant) {
  opaque((int *)BUG(table, variable))[LOCAL] = n; // HERE
}
