/* What the stub's files share. */
#pragma once
#include <link.h>
#include <pthread.h>
#include <stdbool.h>

#include "../../shared.h"

static inline bool holds(u32 condition, int64_t value, int64_t other) {
  switch (condition) {
    case HSA_SIGNAL_CONDITION_EQ: return value == other;
    case HSA_SIGNAL_CONDITION_NE: return value != other;
    case HSA_SIGNAL_CONDITION_LT: return value < other;
    case HSA_SIGNAL_CONDITION_GTE: return value >= other;
    default: return true; /* nothing could ever end the wait */
  }
}

void own_hsa_signal_store(signal_slot *signal, int64_t value);
int64_t own_hsa_signal_add(signal_slot *signal, int64_t value);

pthread_t rukh_hsa_stop_handlers(void);

void rukh_hsa_forget_pools(void);

struct r_debug *rukh_hsa_code_list(void);
struct link_map *rukh_hsa_new_code(u64 address, u64 uri_bytes);
void rukh_hsa_list_code(struct link_map *entry);
void rukh_hsa_unlist_code(struct link_map *entry);

intercept *rukh_hsa_intercept_open(queue_fields *front, queue_fields *hardware);
int rukh_hsa_intercept_add(intercept *queue, void *rewriter, void *data);
void rukh_hsa_intercept_ring(intercept *queue);
void rukh_hsa_intercept_close(intercept *queue);
