/* What translated code shares with the host. `abi.py` has the meanings of the numbers. */
#pragma once
#include <stdint.h>

enum { RUKH_WARP = 32, RUKH_PIECE_BYTES = 16, RUKH_PARAMETER_BYTES = 4096 };
enum { RUKH_MAX_SPECULATIONS = 48 }; /* with the arguments, their entries fit in the parameters */

/* A kernel's parameters begin with this. A copy of its arguments follows, and then a `rukh_entry` for
 * each speculation. */
typedef struct {
  uint64_t kernarg, packet, queue, entry;
  uint64_t scratch, card_scratch;
  uint64_t control, mailbox, map, gws;
  uint64_t own_mapping; /* the start of one in the host's memory on which the card may do atomics */
  uint32_t mappings, lds_bytes;
  uint32_t scratch_wave_bytes, scratch_lane_bytes;
  uint32_t first_group[3];
  uint32_t items; /* in each workgroup */
  uint32_t shape[2], reciprocals[2];
  uint32_t user_scalars[32];
  uint32_t doorbell;
  uint32_t number; /* of the dispatch, on its stream */
} rukh_parameters;

/* A mapping, and where the card finds it. The map is an array of these, in order of `start`, whose
 * first is all zeros. */
typedef struct {
  uint64_t start, size, pointer;
  uint32_t requests; /* a bit for each that needs no help from the host */
  uint32_t is_vram;
} rukh_entry;

/* On the card, for each stream. */
typedef struct {
  uint32_t stop, mailbox_lock;
} rukh_control;

enum rukh_mailbox_state { RUKH_IDLE, RUKH_ASKED, RUKH_ANSWERED, RUKH_REFUSED };

typedef struct {
  uint64_t address;
  uint32_t length; /* zero if this thread asks for nothing */
  uint32_t unused;
  uint8_t data[RUKH_PIECE_BYTES];
} rukh_slot;

/* In the host's memory, for each stream. One wave at a time asks there for what the card cannot do. */
typedef struct {
  enum rukh_mailbox_state state;
  uint32_t kind;
  int32_t site; /* the instruction's distance from the kernel's entry */
  uint32_t wave, group[3];
  uint32_t number; /* from the parameters */
  rukh_slot slots[RUKH_WARP];
} rukh_mailbox;
