// https://github.com/ROCm/rocm-libraries/pull/9175
// rocSPARSE's adaptive CSR product loaded a row's two offsets before testing that the row exists.
// out-of-bounds 4 x 256 on gfx1100
CASE(row_offsets_loaded_ahead_of_the_guard) {
  int rows = n - 1, row = ID;
  if (BUG(row > rows, row >= rows)) return;
  int length = in[row + 1] - in[row]; // HERE
  asm volatile("" : "+v"(length));    // Keeps the loads on this side of the guard.
  if (row < rows) out[row] = length;
}

// https://github.com/ROCm/rocm-libraries/pull/3588
// rocSPARSE's masked BSR product bounded an index into the mask by the matrix's rows, not its own.
// out-of-bounds 2 x 64 on gfx90a
CASE(mask_is_shorter_than_the_matrix) {
  int rows = 100, masked = 40;
  const int *mask = in + n - masked;
  if (ID >= BUG(rows, masked)) return;
  int row = mask[ID]; // HERE
  out[ID] = row * n;
}

// https://github.com/ROCm/rocm-libraries/pull/7010
// rocSPARSE's CSR to BSR conversion stored a block's column after the last block of the last row.
// out-of-bounds 1 x 128 on gfx90a
CASE(conversion_writes_one_block_more) {
  if (LOCAL >= n / 10) return;
  int next = 10 * LOCAL, end = next + 10, passes = LOCAL == 99 ? 11 : 10;
  for (int pass = 0; pass < passes; pass++, next++)
    if (BUG(true, next < end)) out[next] = pass; // HERE
}

// https://github.com/ROCm/rocm-libraries/pull/6465
// rocSPARSE's iterative ILU had an LDS slot for each wave, and cleared one for each work-item.
// out-of-bounds 1 x 256 on gfx90a
CASE(slot_per_wave_cleared_per_lane) {
  __shared__ int sums[256 / 64];
  if (BUG(true, LOCAL < 4)) sums[LOCAL] = 0; // HERE
  barrier();
  ADD(&sums[LOCAL / 64], in[LOCAL]);
  barrier();
  if (LOCAL < 4) out[LOCAL] = sums[LOCAL];
}

// https://github.com/ROCm/rocm-libraries/pull/5463
// rocSOLVER's SYTRF spaced a batch's workspaces by its thread count instead of its block size.
// out-of-bounds 5 x 64 on gfx90a
CASE(batch_stride_from_the_wrong_constant) {
  constexpr int order = 4, block = 50, threads = 64;
  int *work = out + GROUP * order * BUG(threads, block);
  for (int at = LOCAL; at < order * block; at += threads) work[at] = in[at]; // HERE
}

// https://github.com/ROCm/rocm-libraries/pull/6932
// Composable Kernel's paged prefill looked up the next tile's page even on the last tile.
// out-of-bounds 1 x 64 on gfx90a
CASE(prefetch_looks_past_the_page_table) {
  int pages = n / 125, sum = 0;
  const int *table = in + n - pages;
  int page = table[0];
  for (int tile = 0; tile < pages; tile++) {
    int ahead = BUG(tile + 1, tile + 1 < pages ? tile + 1 : tile);
    int next = table[ahead]; // HERE
    asm volatile("" : "+v"(next));
    sum += in[page * 8 + LOCAL];
    page = next;
  }
  out[LOCAL] = sum;
}

// https://github.com/ROCm/rocm-libraries/pull/9049
// MIOpen's tensor operations worked out offsets in 32 bits, which large tensors overflow.
// out-of-bounds 1 x 64 on gfx90a
CASE(offset_overflows_32_bits) {
  unsigned stride = 1 << 30, plane = n / 500;
  int *tensor = opaque(out - 2L * stride); // Only its last plane is backed by memory.
  auto offset = BUG((int)(plane * stride), (long)plane * stride);
  tensor[offset + LOCAL] = 0; // HERE
}

// https://github.com/ROCm/rocPRIM/pull/597
// rocPRIM's serial merge preloaded the next key of a run that had no keys left.
// out-of-bounds 1 x 1 on gfx90a
CASE(merge_preloads_from_a_finished_run) {
  int left = n - 8, left_end = n - 3, right = left_end, a = in[left], b = in[right];
  for (int k = 0; k < n / 125; k++) {
    bool from_left = right >= n || (left < left_end && a <= b);
    out[k] = from_left ? a : b;
    int at = from_left ? ++left : ++right;
    int key = BUG(true, at < (from_left ? left_end : n)) ? in[at] : 0; // HERE
    (from_left ? a : b) = key;
  }
}

// https://github.com/ROCm/aiter/issues/5769
// An MoE kernel of AITER read a scale for each entry of a padded list, and padding has no scale.
// out-of-bounds 4 x 256 on gfx90a
CASE(scales_read_for_padding_tokens) {
  int token = BUG(ID, ID < n ? ID : n - 1);
  int scale = in[token]; // HERE
  asm volatile("" : "+v"(scale));
  if (ID < n) out[ID] = 3 * scale;
}

// https://github.com/ROCm/aiter/issues/5286
// AITER's block-scaled GEMM ran whole tiles over shares of K that were not a multiple of a tile.
// out-of-bounds 8 x 64 on gfx1100
CASE(split_k_share_is_not_whole_tiles) {
  int share = n / GROUPS, sum = 0;
  for (int tile = 0; tile < (share + 63) / 64; tile++) {
    int k = 64 * tile + LOCAL;
    if (BUG(true, k < share)) sum += in[GROUP * share + k]; // HERE
  }
  out[ID] = sum;
}

// https://github.com/ROCm/aiter/pull/5191
// AITER's top-k sized a workspace for a default k, and the kernel filled it to each row's own k.
// out-of-bounds 20 x 64 on gfx90a
CASE(workspace_sized_for_the_default_k) {
  constexpr int default_k = 50;
  int k = GROUP == GROUPS - 1 ? 200 : 10;
  for (int rank = LOCAL; rank < k; rank += SIZE)
    if (BUG(true, rank < default_k)) out[GROUP * default_k + rank] = rank; // HERE
}

// https://github.com/vllm-project/vllm/issues/53982
// vLLM's slot mapping indexed a row of the block table by position, whatever the row's width.
// out-of-bounds 1 x 256 on gfx90a
CASE(block_table_narrower_than_the_sequence) {
  int width = 10, column = LOCAL / 16;
  const int *row = in + n - width;
  int block = BUG(true, column < width) ? row[column] : -1; // HERE
  out[LOCAL] = 16 * block + LOCAL % 16;
}

// https://github.com/ORNL/HeCBench/pull/240
// HeCBench's bn-hip read the last element of a private array of parents, even when there were none.
// out-of-bounds 1 x 64 on gfx90a
CASE(last_element_of_an_empty_private_array) {
  int storage[4], *parents = opaque(storage), count = LOCAL % 5;
  for (int k = 0; k < count; k++) parents[k] = in[k];
  int last = BUG(true, count > 0) ? parents[count - 1] : 0; // HERE
  out[LOCAL] = last;
}

// https://github.com/ROCm/aiter/pull/2582
// AITER's MoE sorting let its workspace go out of scope before launching the kernel that clears it.
// use-after-free 4 x 256 on gfx90a
CASE(workspace_freed_before_the_launch) {
  int *workspace = BUG(freed, fresh);
  if (ID < n) workspace[ID] = 0; // HERE
}
