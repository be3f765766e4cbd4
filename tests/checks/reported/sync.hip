// https://github.com/ROCm/rocm-libraries/pull/10410
// A review of a convolution pipeline found that its loading waves passed two barriers too few.
// barrier-mismatch 1 x 128 on gfx1100
CASE(loading_waves_miss_the_epilogues_barriers) {
  __shared__ int tile[64];
  if (__builtin_amdgcn_readfirstlane(LOCAL) < 64) {
    tile[LOCAL] = in[LOCAL];
    barrier();
    BUG(, barrier(); barrier());
    ADD(&out[999], 1);
  } else {
#pragma nounroll
    for (int phase = 0; phase < n / 333; phase++) {
      barrier(); // HERE
      out[128 * phase + LOCAL] = tile[LOCAL - 64];
    }
  }
}

// https://github.com/ROCm/hcc/issues/902
// The compiler copied a barrier into both arms of a branch, so a wave that took both passed two.
// barrier-mismatch 1 x 128 on gfx90a
CASE(barrier_copied_into_both_arms) {
#pragma nounroll
  for (int step = 0; step < n / 500; step++) {
    barrier();
    if (LOCAL < 96) {
      ADD(&out[LOCAL], 1);
      BUG(barrier(), );
      ADD(&out[200 + LOCAL], n);
    } else {
      SWAP(&out[LOCAL], 1);
      BUG(barrier(), ); // HERE
      SWAP(&out[200 + LOCAL], n);
    }
    BUG(, barrier());
  }
}

// https://github.com/ROCm-Developer-Tools/llvm-project/pull/89
// OpenMP's lock let every lane of a wave spin, so the lane that won could never go on to unlock it.
// deadlock 2 x 64 on gfx90a
CASE(every_lane_spins_on_the_lock) {
  int *lock = out;
  bool contends = BUG(true, LOCAL == 0);
  if (contends)
    for (int unset = 0; !CAS(lock, &unset, 1); unset = 0) {} // HERE
  ADD(&out[1], 1);
  if (contends) SWAP(lock, 0);
}

// https://github.com/llnl/RAJAPerf/pull/521
// RAJAPerf's scan tested a 64-bit ballot for all lanes ready, whose top half a wave of 32 lacks.
// deadlock 1 x 32 on gfx1100
CASE(ballot_of_32_lanes_held_in_64_bits) {
  using Mask = BUG(unsigned long, unsigned);
  int *ready = out + LOCAL;
  POKE(ready, 1);
  Mask lanes = 0;
  while (Mask(~lanes)) lanes = __builtin_amdgcn_ballot_w64(PEEK(ready) != 0); // HERE
  out[100 + LOCAL] = n;
}

// https://github.com/ROCm/rocm-libraries/pull/11799
// Two problems of one grouped GEMM in hipBLASLt shared Stream-K flags, and one cleared the other's.
// deadlock 3 x 1 on gfx90a
CASE(two_problems_share_a_flag) {
  auto flag = [&](int problem) { return out + BUG(0, problem); };
  int *published = out + 100;
  if (GROUP == 0) {
    POKE(flag(0), 1);
    POKE(flag(1), 1);
    RELEASE();
    POKE(published, 1);
    return;
  }
  int problem = GROUP - 1;
  while (PEEK(published) != GROUP) {} // The unlucky order: one problem ends before the other looks.
  while (!PEEK(flag(problem))) {}     // HERE
  POKE(flag(problem), 0);
  RELEASE();
  POKE(published, GROUP + 1);
}
