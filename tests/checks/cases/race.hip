// race 1 x 128
CASE(reverses_without_a_barrier) {
  __shared__ int tile[128];
  tile[LOCAL] = in[LOCAL]; // HERE
  BUG(KEEP_ORDER(), barrier());
  out[LOCAL] = tile[127 - LOCAL]; // THERE
}

// race 1 x 128
CASE(stores_after_the_barrier) {
  __shared__ int word;
  if (LOCAL == 0) word = 0;
  barrier();
  BUG(barrier(), );
  if (LOCAL == 0) word = n; // HERE
  BUG(KEEP_ORDER(), barrier());
  if (LOCAL == 127) out[0] = word; // THERE
}

// race 1 x 128
CASE(reuses_a_tile_too_soon) {
  __shared__ int tile[128];
  int sum = 0;
#pragma nounroll
  for (int round = 0; round < n / 250; round++) {
    tile[LOCAL] = in[round * 128 + LOCAL]; // HERE
    barrier();
    sum += tile[127 - LOCAL]; // THERE
    BUG(KEEP_ORDER(), barrier());
  }
  out[LOCAL] = sum;
}

// race 1 x 256
CASE(reduction_drops_barriers_too_early) {
  __shared__ int part[256];
  part[LOCAL] = in[LOCAL];
#pragma nounroll
  for (int step = 128; step; step /= 2) {
    if (step > BUG(64, 0)) barrier();
    if (LOCAL < step) part[LOCAL] += opaque(part)[LOCAL + step]; // HERE
  }
  if (LOCAL == 0) out[0] = part[0];
}

// race 1 x 128
CASE(scans_in_place) {
  __shared__ int sums[128];
  sums[LOCAL] = in[LOCAL];
  barrier();
  int before = LOCAL ? sums[LOCAL - 1] : 0; // THERE
  BUG(KEEP_ORDER(), barrier());
  sums[LOCAL] = before + n; // HERE
  barrier();
  out[LOCAL] = sums[LOCAL];
}

// race 1 x 128
CASE(lds_counter_is_not_atomic) {
  __shared__ int count;
  if (LOCAL == 0) count = 0;
  barrier();
  if (LOCAL % 64 == 0) BUG(count += n, ADD(&count, n)); // HERE
  barrier();
  out[LOCAL] = count;
}

// race 1 x 128
CASE(bins_zeroed_without_a_barrier) {
  __shared__ int bins[128];
  bins[LOCAL] = 0; // THERE
  BUG(KEEP_ORDER(), barrier());
  ADD(&bins[in[LOCAL]], 1); // HERE
  barrier();
  out[LOCAL] = bins[LOCAL];
}

// race 1 x 128
CASE(bins_read_without_a_barrier) {
  __shared__ int bins[128];
  bins[LOCAL] = 0;
  barrier();
  ADD(&bins[in[LOCAL]], 1); // THERE
  BUG(KEEP_ORDER(), barrier());
  out[LOCAL] = bins[LOCAL]; // HERE
}

// race 1 x 128
CASE(waves_write_different_values) {
  __shared__ int winner;
  if (LOCAL % 64 == 0) winner = BUG(LOCAL, n); // HERE
  barrier();
  out[LOCAL] = winner;
}

// race 1 x 128
CASE(waves_repeat_each_others_halves) {
  __shared__ short halves[64];
  halves[LOCAL % 64] = BUG(LOCAL, LOCAL % 64) + n; // HERE
  barrier();
  out[LOCAL] = halves[63 - LOCAL % 64];
}

// race 1 x 128
CASE(bytes_overlap_by_one) {
  __shared__ char text[132];
  if (LOCAL < 2) text[LOCAL] = 1; // THERE
  KEEP_ORDER();
  if (LOCAL >= 126) text[LOCAL - BUG(125, 124)] = 2; // HERE
  barrier();
  out[LOCAL] = text[LOCAL % 3];
}

// race 4 x 64
CASE(groups_share_a_counter) {
  if (LOCAL == 0) BUG(out[0] += n, ADD(out, n)); // HERE
}

// race 4 x 64
CASE(groups_forget_their_offset) {
  out[BUG(LOCAL, ID)] = in[ID]; // HERE
}

// race 4 x 64
CASE(stencil_in_place) {
  int *source = BUG(out, (int *)in);
  int next = source[ID + 1]; // THERE
  out[ID] = next + n; // HERE
}

// race 1 x 128
CASE(global_exchange_without_a_barrier) {
  out[LOCAL] = n; // HERE
  BUG(KEEP_ORDER(), barrier());
  out[128 + LOCAL] = out[127 - LOCAL]; // THERE
}

// race 4 x 64
CASE(a_barrier_does_not_join_groups) {
  if (GROUP == 0 && LOCAL == 0) BUG(out[0], out[1]) = n; // THERE
  barrier();
  ADD(out, in[ID]); // HERE
}

// race 2 x 64
CASE(flag_without_a_release) {
  if (GROUP == 0) {
    out[1 + LOCAL] = n; // THERE
    BUG(KEEP_ORDER(), RELEASE());
    if (LOCAL == 0) POKE(out, 1);
  } else {
    while (!PEEK(out)) {}
    ACQUIRE();
    out[100 + LOCAL] = out[1 + LOCAL % 32]; // HERE
  }
}

// race 2 x 64
CASE(flag_without_an_acquire) {
  if (GROUP == 0) {
    out[1 + LOCAL] = n; // THERE
    RELEASE();
    if (LOCAL == 0) POKE(out, 1);
  } else {
    while (!PEEK(out)) {}
    BUG(KEEP_ORDER(), ACQUIRE());
    out[100 + LOCAL] = out[1 + LOCAL % 32]; // HERE
  }
}

// race 8 x 128
CASE(last_group_without_a_fence) {
  __shared__ int ticket;
  if (LOCAL == 0) {
    out[1 + GROUP] = in[GROUP] + n; // THERE
    BUG(KEEP_ORDER(), RELEASE());
    ticket = ADD(out, 1);
  }
  barrier();
  ACQUIRE();
  if (ticket == GROUPS - 1 && LOCAL >= 120) out[LOCAL] = out[LOCAL - 119]; // HERE
}

// race 8 x 64
CASE(look_back_publishes_first) {
  if (LOCAL) return;
  int *flags = out, *sums = out + 100, before = 0;
  if (GROUP) {
    while (!PEEK(&flags[GROUP - 1])) __builtin_amdgcn_s_sleep(1);
    ACQUIRE();
    before = opaque(sums)[GROUP - 1]; // HERE
  }
  BUG(SWAP(&flags[GROUP], 1), );
  sums[GROUP] = before + n; // THERE
  RELEASE();
  BUG(, SWAP(&flags[GROUP], 1));
}

// race 6 x 128
CASE(unlocks_before_the_update) {
  if (LOCAL % 64) return;
  while (SWAP(out, 1)) {}
  ACQUIRE();
  int total = *opaque(out + 1); // HERE
  BUG(POKE(out, 0), );
  out[1] = total + n;
  RELEASE();
  BUG(, POKE(out, 0));
}

// race 1 x 128
CASE(looks_at_an_lds_flag_only_once) {
  __shared__ int flags[2];
  if (LOCAL < 2) flags[LOCAL] = 0;
  barrier();
  int *flag = &flags[LOCAL % 2];
  if (LOCAL >= 126) ADD(flag, n); // THERE
  int seen = BUG(*flag, PEEK(flag)); // HERE
  while (BUG(false, !seen)) seen = PEEK(flag);
  out[LOCAL] = seen;
}

// race 1 x 128
CASE(lds_flag_set_before_the_data) {
  __shared__ int flag, data;
  if (LOCAL == 0) flag = data = 0;
  barrier();
  if (LOCAL == 0) {
    BUG(POKE(&flag, 1), );
    KEEP_ORDER();
    data = n; // HERE
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    BUG(, POKE(&flag, 1));
  } else if (LOCAL == 127) {
    while (!PEEK(&flag)) {}
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
    out[0] = data; // THERE
  }
}
