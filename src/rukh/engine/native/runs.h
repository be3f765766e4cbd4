/* Divides a wave's access into runs of neighbouring lanes. */
#pragma once
#include <stdbool.h>

#include "api.h"

/* How many lanes are joined from `lane` on, where a bit of `links` joins one to the next. */
static inline uint32_t lanes_joined(uint64_t links, uint32_t lane) {
  return 1 + __builtin_ctzll(~(links >> lane));
}

/* The bits that an address has in that memory. */
static inline uint64_t address_bits_of(enum rukh_memory memory) {
  return memory == RUKH_IN_GLOBAL ? UINT64_MAX : UINT32_MAX;
}

/* Lists them in the order of their lanes, and gives how many there are. */
static inline uint32_t find_runs(const rukh_addresses *given, enum rukh_memory memory, rukh_run *runs) {
  const rukh_addresses of = *given; /* which no store to a run can change */
  uint64_t whole = of.lanes & of.whole, pairs = whole & whole >> 1;
  uint64_t follows = of.follows & pairs, repeats = of.repeats & pairs;
  uint64_t address_bits = address_bits_of(memory), alone = whole & ~(follows | repeats);
  rukh_run *run = runs;
  for (uint64_t rest = of.lanes; rest;) {
    uint32_t n = __builtin_ctzll(rest);
    uint64_t high = of.high ? of.high[n] : 0;
    uint64_t address = (of.base + of.low[n] + (high << 32)) & address_bits;
    if (alone >> n & 1) {
      *run++ = (rukh_run){address, of.size, of.size, n, 1};
      rest &= rest - 1;
      continue;
    }
    uint32_t lanes = lanes_joined(follows, n);
    uint32_t each = whole >> n & 1 ? of.size : of.length[n], bytes = each * lanes;
    bool wraps = of.low[n + lanes - 1] < of.low[n] || address_bits - address < bytes;
    if (lanes == 1 || wraps) lanes = lanes_joined(repeats, n), bytes = each;
    rest &= ~(UINT64_MAX >> (64 - lanes) << n);
    if (each) *run++ = (rukh_run){address, bytes, each, n, lanes};
  }
  return run - runs;
}

/* The access's runs, which are listed now if they have not been. */
static inline const rukh_run *runs_of(rukh_access *a) {
  if (!a->run_count) a->run_count = find_runs(a->addresses, a->memory, a->runs);
  return a->runs;
}
