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

// race 4 x 256
CASE(tiled_matmul_lacks_its_second_barrier) {
  __shared__ int a[16][16], b[16][16];
  int x = LOCAL % 16, y = LOCAL / 16, row = GROUP / 2 * 16 + y, column = GROUP % 2 * 16 + x, sum = 0;
#pragma nounroll
  for (int t = 0; t < n / 31; t += 16) {
    a[y][x] = in[(row * 32 + t + x) % 1000], b[y][x] = in[((t + y) * 32 + column) % 1000]; // HERE
    barrier();
    for (int k = 0; k < 16; k++) sum += a[y][k] * b[k][x]; // THERE
    BUG(KEEP_ORDER(), barrier());
  }
  if (row < 31) out[row * 32 + column] = sum;
}

// race 1 x 256
CASE(volatile_reduction_takes_a_wave_to_be_wider) {
  __shared__ int part[256];
  volatile int *live = part;
  int width = __builtin_amdgcn_wavefrontsize() * BUG(2, 1), step = 128;
  part[LOCAL] = in[LOCAL];
  for (barrier(); step > width; step /= 2, barrier())
    if (LOCAL < step) part[LOCAL] += part[LOCAL + step];
  if (LOCAL < width)
    for (; step; step /= 2) live[LOCAL] = live[LOCAL] + live[LOCAL + step]; // HERE
  if (LOCAL == 0) out[0] = part[0];
}

// race 1 x 32
CASE(lanes_of_one_wave_add_to_one_word) {
  BUG(out[0] += in[LOCAL], ADD(out, in[LOCAL])); // HERE
}

// race 1 x 8
CASE(lanes_of_one_wave_scatter_to_one_place) {
  __shared__ int slots[8];
  opaque(slots)[LOCAL / 2] = in[BUG(LOCAL, LOCAL / 2)]; // HERE
}

// race 1 x 128
CASE(queue_is_read_without_a_barrier) {
  __shared__ int queue[128], length;
  if (LOCAL == 0) length = 0;
  barrier();
  queue[ADD(&length, 1)] = in[LOCAL]; // THERE
  BUG(KEEP_ORDER(), barrier());
  out[LOCAL] = queue[LOCAL * 37 % 128]; // HERE
}

// race 4 x 64
CASE(a_counter_of_its_own_orders_nothing) {
  int next = opaque(out)[BUG((ID + 192) % 256, ID)]; // THERE
  out[300 + ID] = next;
  out[ID] = next + n + ADD(&out[900 + GROUP], in[ID]); // HERE
}

// race 4 x 64
CASE(first_group_zeroes_the_sum) {
  if (ID == 0) BUG(*(float *)out = n, ); // THERE
  KEEP_ORDER();
  ADD((float *)out, (float)in[ID]); // HERE
}

// race 4 x 64
CASE(maximum_is_read_before_it_is_final) {
  int seen = *out, value = in[ID] + 100 * GROUP;
  while (seen < value && !CAS(out, &seen, value)) {} // THERE
  barrier();
  out[1 + ID] = BUG(*opaque(out), PEEK(out)); // HERE
}

// race 4 x 64
CASE(a_guess_is_fine_only_if_it_is_confirmed) {
  if (GROUP % 2) {
    ADD(out, in[ID]); // THERE
    return;
  }
  int seen = *opaque(out); // HERE
  while (BUG(false, !CAS(out, &seen, seen * 3))) {}
  out[1 + ID] = seen;
}

// race 4 x 64
CASE(each_group_takes_a_different_lock) {
  if (LOCAL) return;
  int *lock = out + BUG(GROUP % 2, 0), free = 0;
  while (!CAS(lock, &free, 1)) free = 0;
  ACQUIRE();
  *opaque(out + 2) += n; // HERE
  RELEASE();
  POKE(lock, 0);
}

// race 2 x 64
CASE(releases_only_after_the_flag) {
  if (GROUP == 0) {
    out[1 + LOCAL] = n; // THERE
    BUG(KEEP_ORDER(), RELEASE());
    if (LOCAL == 0) POKE(out, 1);
    RELEASE();
    out[200 + LOCAL] = n;
  } else {
    while (!PEEK(out)) {}
    ACQUIRE();
    out[100 + LOCAL] = out[1 + LOCAL % 32]; // HERE
  }
}

// race 2 x 64
CASE(acquires_only_for_the_workgroup) {
  if (GROUP == 0) {
    out[1 + LOCAL] = n; // THERE
    RELEASE();
    if (LOCAL == 0) POKE(out, 1);
  } else {
    while (!PEEK(out)) {}
    BUG(barrier(), ACQUIRE());
    out[100 + LOCAL] = out[1 + LOCAL % 32]; // HERE
  }
}

// race 2 x 128
CASE(flag_is_relayed_through_lds) {
  __shared__ int ready;
  if (LOCAL == 0) ready = 0;
  barrier();
  if (GROUP == 0 && LOCAL == 0) {
    out[1] = n; // THERE
    RELEASE();
    POKE(out, 1);
  } else if (GROUP == 1 && LOCAL == 0) {
    while (BUG(false, !PEEK(out))) {}
    ACQUIRE();
    POKE(&ready, 1);
  } else if (GROUP == 1 && LOCAL == 127) {
    while (!PEEK(&ready)) {}
    ACQUIRE();
    out[2] = *opaque(out + 1); // HERE
  }
}

// race 4 x 128
CASE(software_barrier_counts_too_few) {
  __shared__ int tile[128], arrived;
  if (LOCAL == 0) arrived = 0;
  barrier();
  tile[LOCAL] = in[ID]; // THERE
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  ADD(&arrived, 1);
  while (PEEK(&arrived) < BUG(n / 32, 128)) {}
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
  out[ID] = tile[127 - LOCAL]; // HERE
}

// As in ROCm's cooperative groups, the only fence comes before the wait.
// race 4 x 128
CASE(grid_barrier_lacks_its_fence) {
  out[1 + ID] = n; // THERE
  RELEASE();
  BUG(, ACQUIRE());
  barrier();
  if (LOCAL == 0)
    for (ADD(out, 1); PEEK(out) < GROUPS;) __builtin_amdgcn_s_sleep(1);
  barrier();
  if (LOCAL < 100) out[600 + 100 * GROUP + LOCAL] = out[1 + (ID + 129) % 512]; // HERE
}

// race 2 x 64 on gfx942 gfx1201
CASE(flag_is_a_plain_store) {
  if (ID == 0) BUG(*out = 1, POKE(out, 1)); // THERE
  KEEP_ORDER();
  if (ID == 64) while (!PEEK(out)) {} // HERE
}

// race 8 x 64 on gfx942 gfx1201
CASE(volatile_partial_sums_still_need_a_release) {
  if (LOCAL) return;
  out[1 + GROUP] = in[GROUP]; // THERE
  BUG(KEEP_ORDER(), RELEASE());
  if (ADD(out, 1) != GROUPS - 1) return;
  for (int group = 0; group < GROUPS; group++) out[100] += ((volatile int *)out)[1 + group]; // HERE
}

// RCCL's waves meet at a counter in LDS, in a loop that is long because it also looks for an abort.
// race 1 x 128
CASE(waves_meet_in_a_long_loop) {
  __shared__ int arrived, values[128];
  if (LOCAL == 0) arrived = 0;
  barrier();
  values[LOCAL] = in[LOCAL]; // THERE
  __hip_atomic_fetch_add(&arrived, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_WORKGROUP);
  while (BUG(false, __hip_atomic_load(&arrived, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_WORKGROUP) < SIZE)) {
    asm volatile(".rept 30\ns_nop 0\n.endr");
    __builtin_amdgcn_s_sleep(1);
  }
  out[LOCAL] = values[127 - LOCAL]; // HERE
}

// In rocSOLVER's BDSQR, the compiler puts an unrelated store between a guess and its confirmation.
// race 4 x 64
CASE(a_guess_is_confirmed_after_another_store) {
  int seen = *opaque(out), value = in[ID] + 100 * GROUP; // HERE
  KEEP_ORDER();
  out[1 + ID] = BUG(seen, value);
  KEEP_ORDER();
  BUG(seen = 0, );
  while (seen < value && !CAS(out, &seen, value)) {} // THERE
}
