/* A signal's slot, and an `amd_queue_t`. Made by scripts/make_layouts.py. */
#pragma once
#include <stdint.h>

typedef struct {
  int64_t kind;
  union { int64_t value, *doorbell; };
  uint8_t unused_at_16[40];
  struct intercept *intercept;
  uint8_t unused_at_64[8];
  uint64_t sleepers;
} signal_slot;

typedef struct {
  uint8_t unused_at_0[8];
  struct packet *ring;
  signal_slot *doorbell;
  uint32_t size;
  uint8_t unused_at_28[28];
  uint64_t write;
  uint8_t unused_at_64[64];
  uint64_t read;
} queue_fields;
