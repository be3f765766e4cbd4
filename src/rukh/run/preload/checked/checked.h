/* The part of the preloaded library that is there only under --check. */
#pragma once
#include "../preload.h"

/* telling.c. Both give 0 or an errno, and the second sends the caller's backtrace too. */
int tell(enum rukh_call, const void *address, uint64_t size, uint64_t reach, uint64_t *value);
int tell_from_here(enum rukh_call, const void *address, uint64_t size, uint64_t reach);
