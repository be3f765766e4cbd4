/* The parts of rukh.kfd.aql that the command processor reads without Python. */
#pragma once
#include <stdint.h>

enum { PACKET_BYTES = 64, BARRIER_SIGNALS = 5 };
enum { TYPE_VENDOR = 0, TYPE_INVALID = 1, TYPE_DISPATCH = 2, TYPE_AND = 3, TYPE_OR = 5 };
enum { FORMAT_PM4 = 1, FORMAT_BARRIER_VALUE = 2 };
enum { CONDITION_EQ, CONDITION_NE, CONDITION_LT, CONDITION_GTE };
enum { ENABLE_PROFILING = 1 << 3, USE_SCRATCH_ONCE = 1 << 4 };
enum { FIRMWARE_RECLAIMS = 1, RUNTIME_RECLAIMS = 2 };

typedef struct __attribute__((may_alias)) {
  uint8_t type, flags;
  union __attribute__((packed)) {
    struct __attribute__((packed)) {
      uint16_t setup, group[3], reserved;
      uint32_t grid[3], private_bytes, lds_bytes;
      uint64_t kernel_object, kernarg_address, reserved2;
    } dispatch;
    struct __attribute__((packed)) {
      uint8_t reserved[6];
      uint64_t signals[BARRIER_SIGNALS];
    } barrier;
    struct __attribute__((packed)) {
      uint8_t format, reserved[5];
      uint64_t signal; /* this and the rest are a barrier-value packet's */
      int64_t value, mask;
      uint32_t condition;
    } vendor;
  };
  uint64_t completion_signal;
} aql_packet;

typedef struct {
  int64_t kind, value;
  uint64_t mailbox;
  uint32_t event_id, reserved;
  uint64_t start, end;
} amd_signal;

typedef struct {
  uint8_t unused0[40];
  uint32_t caps, reserved[3];
  uint64_t write_index;
  uint8_t unused1[64];
  uint64_t read_index;
  uint32_t unused2, tmpring_size, scratch_descriptor[4];
  uint8_t unused3[20];
  uint32_t properties;
  uint64_t max_use_index, inactive_signal;
  /* With both of the reclaim capabilities, the rest and `max_use_index` mean something. */
  uint64_t alt_max_use_index;
  uint32_t alt_descriptor[4];
  uint64_t alt_address;
  uint32_t alt_grid[3], unused4, alt_tmpring_size, unused5;
} amd_queue;

typedef struct {
  uint64_t main, alt;
} last_used_indices; /* those of the first XCC follow the amd_queue */

_Static_assert(sizeof(aql_packet) == PACKET_BYTES, "a packet fills its slot");
_Static_assert(__builtin_offsetof(amd_queue, inactive_signal) == 192, "as in amd_queue_t");
_Static_assert(sizeof(amd_queue) == 256, "as amd_queue_t");
