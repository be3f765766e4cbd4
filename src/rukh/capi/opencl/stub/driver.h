/* What the driver's files share. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "../../shared.h"
#include "../native/api.h"
#include "constants.h"

typedef rukh_cl_object object;

/* driver.c */
extern object objects[RUKH_CL_OBJECTS];
extern _Atomic bool is_watched; /* if so, the service hears of everything at once */
object *find(u64 handle, u32 kind);
bool retain(object *);
u64 forward(const char *name, u64 *arguments);

#define CALL(name, ...) forward(name, (u64[RUKH_STUB_ARGUMENTS]){__VA_ARGS__})

static inline int32_t error_of(u64 result) { return (int64_t)result >> RUKH_CL_ERROR_SHIFT; }

static inline void *value_of(object *kernel, const rukh_cl_argument *argument) {
  return (char *)kernel->kernel.arguments + argument->offset;
}

/* direct.c */
bool copy(void *target, const void *source, u64 size); /* false if either is not mapped */
void forget_launches(object *kernel);
u32 clFinish(u64 queue);
u32 clWaitForEvents(u32 count, u64 events);
u32 clEnqueueReadBuffer(u64, u64, u32, u64, u64, u64, u32, u64, u64);
u32 clEnqueueWriteBuffer(u64, u64, u32, u64, u64, u64, u32, u64, u64);
u32 clEnqueueNDRangeKernel(u64, u64, u32, u64, u64, u64, u32, u64, u64);
