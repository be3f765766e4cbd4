/* Which waves have used each byte of LDS, in just enough detail to tell that none of them conflict.
 *
 * A byte's claim is the union of its waves' codes, with WRITTEN if any has written it. Every code has
 * three bits, so the claim lies within a wave's code only if no other wave has used the byte. */
#pragma once
#include "checks.h"

enum { WRITTEN = 0x80, BEING_WRITTEN = 0xff };

static const uint8_t WAVE_CODES[RUKH_MAX_GROUP_WAVES] = {
    0x07, 0x0b, 0x0d, 0x0e, 0x13, 0x15, 0x16, 0x19, 0x1a, 0x1c, 0x23, 0x25, 0x26, 0x29, 0x2a, 0x2c,
    0x31, 0x32, 0x34, 0x38, 0x43, 0x45, 0x46, 0x49, 0x4a, 0x4c, 0x51, 0x52, 0x54, 0x58, 0x61, 0x62};

/* A store whose lanes may overlap takes two passes, so that each lane's claim conflicts with the rest. */
enum claiming { TO_READ, TO_WRITE, TO_BEGIN_WRITING, TO_END_WRITING };

/* For up to eight bytes. This and the next give bits that are not all zero if there is a conflict. */
INLINED uint64_t claim_word(uint8_t *claims, uint32_t bytes, uint64_t code, enum claiming purpose) {
  const uint64_t ones = 0x0101010101010101;
  uint64_t old = 0, own = code * ones, written = WRITTEN * ones;
  memcpy(&old, claims, bytes);
  uint64_t of_others = old & ~(own | written), claim = own | written;
  if (purpose == TO_READ) {
    of_others &= (old & written) - ((old & written) >> 7);
    claim = old | own;
  }
  if (purpose == TO_BEGIN_WRITING) claim = BEING_WRITTEN * ones;
  memcpy(claims, &claim, bytes);
  return purpose == TO_END_WRITING ? 0 : of_others;
}

INLINED uint64_t claim_bytes(uint8_t *claims, uint32_t bytes, uint64_t code, enum claiming purpose) {
  uint64_t conflicts = 0;
  for (; bytes >= 8; bytes -= 8, claims += 8) conflicts |= claim_word(claims, 8, code, purpose);
  for (; bytes >= 4; bytes -= 4, claims += 4) conflicts |= claim_word(claims, 4, code, purpose);
  for (; bytes; bytes--, claims++) conflicts |= claim_word(claims, 1, code, purpose);
  return conflicts;
}
