/* Slots of `rukh.ir.locations`, and a bit of MODE. Made by scripts/make_layouts.py. */
#pragma once
#include <stdint.h>

enum {
  RUKH_VCC = 106,
  RUKH_TTMP0 = 108,
  RUKH_M0 = 124,
  RUKH_EXEC = 126,
  RUKH_SCC = 162,
  RUKH_GWS_REQUEST = 184,
  RUKH_TRAP_REQUEST = 184,
  RUKH_HALTED = 187,
  RUKH_TRAP_CAUSES = 186,
  RUKH_GWS_TAKES = 256,
  RUKH_GWS_RELEASES_ALL = 512,
  RUKH_FIRST_VECTOR = 256,
  RUKH_FIRST_ACCUMULATOR = 512,
  RUKH_IN_TRAP_HANDLER = 4194304,
};
