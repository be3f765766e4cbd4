/* The HSA functions that the service answers. */
#include <string.h>

#include "../stub.h"

const u64 stub_call_kind = RUKH_CALL_HSA;
const u64 stub_unreachable = 0x1008; /* HSA_STATUS_ERROR_OUT_OF_RESOURCES */

#define FORWARD STUB_DEFINE
#include "functions.h"
#undef FORWARD

void *stub_function(const char *name) {
#define FORWARD STUB_FIND
#include "functions.h"
  return NULL;
}
