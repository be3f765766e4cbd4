/* What the libraries have in common that stand in for a C API, and forward its calls to the
 * service. `rpc/foreign.py` is the other end. */
#pragma once
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

/* Each library defines these. */
extern const u64 stub_call_kind;   /* its `rukh_call` */
extern const u64 stub_unreachable; /* what its functions return when there is no service */
void *stub_function(const char *name);

u64 stub_forward(const char *name, const u64 *arguments);

#define STUB_FORWARD(name, ...) stub_forward(name, (u64[RUKH_STUB_ARGUMENTS]){__VA_ARGS__})

#include "../native/api.h"
