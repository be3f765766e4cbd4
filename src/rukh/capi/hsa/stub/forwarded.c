/* The HSA functions that the service answers. */
#include "../../../rpc/stub/stub.h"

const u64 stub_call_kind = RUKH_CALL_HSA;
const u64 stub_unreachable = 0x1008; /* HSA_STATUS_ERROR_OUT_OF_RESOURCES */

#define FORWARD(result, name, parameters, ...) \
  result own_##name parameters { return (result)STUB_FORWARD(#name, __VA_ARGS__); }
#include "functions.h"
