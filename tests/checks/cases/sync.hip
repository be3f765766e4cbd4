// barrier-mismatch 1 x 128
CASE(half_the_waves_run_a_barrier_behind) {
  if (LOCAL >= 64) barrier(); // HERE
#pragma nounroll
  for (int k = 0; k < n - 996; k++) {
    ADD(&out[LOCAL], 1);
    barrier(); // THERE
  }
  if (BUG(false, LOCAL < 64)) barrier();
  SWAP(&out[500], 1);
}

// barrier-mismatch 1 x 128
CASE(trip_count_depends_on_the_wave) {
#pragma nounroll
  for (int k = BUG(LOCAL, 0); k < n - 808; k += 128) {
    ADD(&out[LOCAL], 1);
    barrier(); // THERE
  }
  SWAP(&out[500], 1);
  barrier(); // HERE
}

// barrier-mismatch 1 x 128
CASE(one_wave_skips_a_barrier) {
  if (BUG(LOCAL < 64, true)) barrier(); // THERE
  ADD(&out[LOCAL], 1);
  barrier(); // HERE
}

// deadlock 1 x 64
CASE(waits_for_a_flag_that_nobody_sets) {
  if (LOCAL == 0) POKE(&out[BUG(1, 0)], 1);
  while (!PEEK(out)) {} // HERE
}

// deadlock 4 x 64
CASE(grid_barrier_counts_one_too_many) {
  if (LOCAL == 0) ADD(out, 1);
  while (PEEK(out) < GROUPS + BUG(1, 0)) __builtin_amdgcn_s_sleep(1); // HERE
}

// deadlock 1 x 128
CASE(flag_is_set_only_after_the_barrier) {
  BUG(, if (LOCAL == 0) POKE(out, 1));
  if (LOCAL == 127)
    while (!PEEK(out)) {}
  barrier(); // HERE
  if (LOCAL == 0) POKE(out, 1);
}

// deadlock 1 x 64
CASE(lanes_of_one_wave_contend_for_a_lock) {
  if (LOCAL >= BUG(2, 1)) return;
  while (SWAP(out, 1)) {} // HERE
  ADD(&out[1], 1);
  SWAP(out, 0);
}

// deadlock 4 x 64
CASE(returns_with_the_lock_held) {
  if (LOCAL) return;
  for (int free = 0; !CAS(out, &free, 1); free = 0) {} // HERE
  if (BUG(GROUP % 2, false)) return;
  ADD(&out[1], 1);
  SWAP(out, 0);
}

// deadlock 1 x 128
CASE(waits_for_an_lds_flag_that_stays_clear) {
  __shared__ int flag;
  if (LOCAL == 0) flag = 0;
  barrier();
  if (LOCAL == 0) POKE(&flag, n - BUG(1000, 0));
  while (!*(volatile int *)&flag) {} // HERE
}
