/* Runs the kernel named by its argument, from the file in KERNELS, on a buffer of known bytes.
 * Prints the buffer's address, and the status that the queue's callback gets, or 0. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OK(call) ((call) ? fprintf(stderr, "%s failed\n", #call), exit(3) : (void)0)

static hsa_agent_t gpu;
static hsa_region_t kernargs;
static _Atomic int status;

static hsa_status_t note_gpu(hsa_agent_t agent, void *unused) {
  hsa_device_type_t type;
  OK(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
  if (type == HSA_DEVICE_TYPE_GPU) gpu = agent;
  return 0;
}

static hsa_status_t note_region(hsa_region_t region, void *unused) {
  uint32_t flags = 0;
  hsa_region_get_info(region, HSA_REGION_INFO_GLOBAL_FLAGS, &flags);
  if (flags & HSA_REGION_GLOBAL_FLAG_KERNARG) kernargs = region;
  return 0;
}

static void note_error(hsa_status_t error, hsa_queue_t *queue, void *unused) { status = error; }

static hsa_status_t note_event(const hsa_amd_event_t *event, void *result) {
  const uint32_t *words = (const uint32_t *)event;
  if (event->event_type == HSA_AMD_GPU_MEMORY_FAULT_EVENT)
    printf("event 0 address %#lx reason %u", event->memory_fault.virtual_address,
           event->memory_fault.fault_reason_mask);
  else
    printf("event %u reset %u cause %u", event->event_type, words[4], words[5]);
  printf(" on %s\n", event->memory_fault.agent.handle == gpu.handle ? "the GPU" : "another agent");
  fflush(stdout);
  if (!result) status = -1;
  return result ? HSA_STATUS_ERROR : HSA_STATUS_SUCCESS;
}

static void run(hsa_executable_t executable, const char *name, uint32_t **arguments) {
  char symbol_name[100];
  hsa_executable_symbol_t symbol;
  hsa_queue_t *queue;
  hsa_signal_t done;
  snprintf(symbol_name, sizeof symbol_name, "%s.kd", name);
  OK(hsa_executable_get_symbol_by_name(executable, symbol_name, &gpu, &symbol));
  OK(hsa_queue_create(gpu, 64, HSA_QUEUE_TYPE_MULTI, note_error, NULL, 0, 0, &queue));
  OK(hsa_signal_create(1, 0, NULL, &done));
  hsa_kernel_dispatch_packet_t packet = {
      .header = HSA_PACKET_TYPE_KERNEL_DISPATCH, .setup = 1, .kernarg_address = arguments,
      .workgroup_size_x = 128, .workgroup_size_y = 1, .workgroup_size_z = 1,
      .grid_size_x = 384, .grid_size_y = 1, .grid_size_z = 1, .completion_signal = done};
  OK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT,
                                    &packet.kernel_object));
  memcpy(queue->base_address, &packet, sizeof packet);
  status = 0;
  hsa_signal_store_screlease(queue->doorbell_signal, hsa_queue_add_write_index_screlease(queue, 1));
  while (hsa_signal_load_scacquire(done) && !status) sched_yield();
  printf("%s: status %#x, result %u\n", name, status < 0 ? 0 : status, arguments[0][0]);
  fflush(stdout);
}

int main(int count, char **names) {
  hsa_code_object_reader_t reader;
  hsa_executable_t executable;
  uint32_t *buffer, **arguments;
  const char *handler = getenv("HANDLER"), *limit = getenv("SCRATCH_LIMIT");
  alarm(200); /* a test that goes wrong must not wait for ever */
  OK(hsa_init());
  OK(hsa_iterate_agents(note_gpu, NULL));
  OK(hsa_agent_iterate_regions(gpu, note_region, NULL));
  if (handler) OK(hsa_amd_register_system_event_handler(note_event, strcmp(handler, "succeeds") ? "" : NULL));
  if (limit) {
    hsa_status_t (*set)(hsa_agent_t, size_t); /* which Debian's ROCr lacks */
    set = dlsym(RTLD_DEFAULT, "hsa_amd_agent_set_async_scratch_limit");
    printf("limit: status %#x\n", set(gpu, atol(limit)));
  }
  OK(hsa_code_object_reader_create_from_file(open(getenv("KERNELS"), O_RDONLY), &reader));
  OK(hsa_executable_create_alt(HSA_PROFILE_BASE, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &executable));
  OK(hsa_executable_load_agent_code_object(executable, gpu, reader, NULL, NULL));
  OK(hsa_executable_freeze(executable, NULL));
  OK(hsa_memory_allocate(kernargs, 4096, (void **)&buffer));
  OK(hsa_memory_allocate(kernargs, 4096, (void **)&arguments));
  for (int n = 0; n < 1024; n++) buffer[n] = n * n;
  arguments[0] = buffer;
  printf("pid %d, buffer %p\n", getpid(), buffer);
  fflush(stdout);
  for (int n = 1; n < count; n++) run(executable, names[n], arguments);
  _exit(0);
}
