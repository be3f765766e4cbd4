/* The rules of intercept queues. The HSA stub has a copy for rewriters in C, which run in the
 * program, and `rukh.hsa.intercept` one for those in Python. One thread at a time may use a queue. */
#pragma once
#include <stdint.h>

enum { RUKH_MARKER_FORMAT = 0xFE };

typedef struct {
  uint32_t head; /* the header, and then for a vendor's packet its format */
  uint32_t body[13];
  uint64_t completion_signal;
} rukh_packet;

typedef struct {
  /* The memory that the rings are in, as `rukh.kfd.Client` has it. */
  uint32_t (*load32)(uint64_t address);
  uint64_t (*load64)(uint64_t address);
  void (*store32)(uint64_t address, uint32_t value);
  void (*store64)(uint64_t address, uint64_t value);
  void (*read)(uint64_t address, void *to, uint64_t size);
  void (*write)(uint64_t address, const void *from, uint64_t size);
  /* Runs the rewriters, the last of which calls `rukh_intercept_write`. */
  void (*rewrite)(const rukh_packet *, uint64_t index);
  void (*call_marker)(const rukh_packet *, uint64_t next_index);
  void (*ring_doorbell)(uint64_t index); /* the hardware's */
} rukh_intercept_hooks;

typedef struct {
  uint64_t slots, read_index, write_index; /* addresses */
} rukh_intercept_ring;

typedef struct {
  const rukh_intercept_hooks *hooks;
  rukh_intercept_ring front, hardware;
  uint64_t size, front_doorbell; /* which a retry barrier rings */
  /* The rest starts as zeros. */
  uint64_t next_index, retry_index; /* of the front's next packet, and of the latest retry barrier */
  rukh_packet *deferred;
  uint64_t deferred_count, deferred_room;
} rukh_intercept;

/* Submits what has been deferred, and then rewrites at most a ring's worth of the front's packets. */
void rukh_intercept_advance(rukh_intercept *);
/* Submits what there is room for, without waiting, and defers the rest. */
void rukh_intercept_write(rukh_intercept *, const rukh_packet *, uint64_t count);
void rukh_intercept_end(rukh_intercept *);
