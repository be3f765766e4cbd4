/* What the engine and its observers share. Python's view of a header can have no definitions. */
#pragma once
#include "clock.h"

static inline uint64_t wave_exec(const rukh_wave *wave, const rukh_startup *startup) {
  uint64_t high = startup->wave_size == 64 ? wave->scalars[RUKH_EXEC + 1] : 0;
  return high << 32 | wave->scalars[RUKH_EXEC];
}

/* How many registers a wave has from its first VGPR on (file 0), and from its first AGPR (file 1). */
static inline uint32_t registers_in_file(const rukh_startup *startup, int file) {
  if (startup->is_one_file) return file ? 0 : startup->vgprs;
  return startup->vgprs < 256 ? startup->vgprs : 256;
}

static inline rukh_interest *interest_in(const rukh_wave *wave) {
  return (rukh_interest *)((char *)wave + RUKH_INTEREST_DISTANCE);
}

static inline uint8_t *watchers_of(const rukh_wave *wave) { return interest_in(wave)->watchers; }

static inline _Bool is_watched(const rukh_view *v, uint32_t location) {
  return watchers_of(v->wave)[location] & v->own_bit;
}

static inline void watch_register(const rukh_view *v, uint32_t location) {
  watchers_of(v->wave)[location] |= v->own_bit;
}

static inline void unwatch_register(const rukh_view *v, uint32_t location) {
  watchers_of(v->wave)[location] &= ~v->own_bit;
}
