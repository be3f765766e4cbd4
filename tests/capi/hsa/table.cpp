// A tool on the real hsa_api_trace.h. It hands the table, and the functions that only the table has,
// to a program that links with it. Under COUNT_DISPATCHES it gives every queue a rewriter.
#define AMD_INTERNAL_BUILD
#include <hsa/hsa_api_trace.h>
#include <stdio.h>
#include <stdlib.h>

extern "C" {
extern const uint32_t HSA_AMD_TOOL_PRIORITY = 0;
decltype(hsa_amd_queue_intercept_create) *intercept_create;
decltype(hsa_amd_queue_intercept_register) *intercept_register;
decltype(hsa_amd_runtime_queue_create_register) *own_queue_register;
hsa_amd_tool_event *scratch_events;
HsaApiTable *api_table;

static void count(const void *packets, uint64_t count, uint64_t, void *,
                  hsa_amd_queue_intercept_packet_writer write) {
  auto *packet = static_cast<const hsa_kernel_dispatch_packet_t *>(packets);
  if ((packet->header & 0xFF) == HSA_PACKET_TYPE_KERNEL_DISPATCH)
    printf("dispatch of %u\n", packet->grid_size_x);
  write(packets, count);
}

static hsa_status_t create(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                           void (*callback)(hsa_status_t, hsa_queue_t *, void *), void *data,
                           uint32_t stack, uint32_t group, hsa_queue_t **queue) {
  hsa_status_t status = intercept_create(agent, size, type, callback, data, stack, group, queue);
  return status ? status : intercept_register(*queue, count, nullptr);
}

bool OnLoad(HsaApiTable *table, uint64_t, uint64_t, const char *const *) {
  api_table = table;
  intercept_create = table->amd_ext_->hsa_amd_queue_intercept_create_fn;
  intercept_register = table->amd_ext_->hsa_amd_queue_intercept_register_fn;
  own_queue_register = table->amd_ext_->hsa_amd_runtime_queue_create_register_fn;
  scratch_events = &table->tools_->hsa_amd_tool_scratch_event_alloc_start_fn;
  if (getenv("COUNT_DISPATCHES")) table->core_->hsa_queue_create_fn = create;
  return true;
}
}
