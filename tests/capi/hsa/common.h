/* What the C programs on the HSA API share. KERNELS names their code object. */
#include <fcntl.h>
#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <hsa/hsa_ven_amd_loader.h>
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define REQUIRE(x) ((x) ? 0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #x), exit(1), 0))
#define GIVES(status, x) gives(status, x, __LINE__)
#define OK(x) GIVES(HSA_STATUS_SUCCESS, x)
#define FAILS(status, x) GIVES(HSA_STATUS_ERROR_##status, x)

static inline void gives(int expected, int status, int line) {
  if (status == expected) return;
  fprintf(stderr, "line %d: status %#x, not %#x\n", line, status, expected);
  exit(1);
}

enum { N = 1000, BYTES = 4 * N };
static hsa_agent_t cpu, gpu;
static hsa_amd_memory_pool_t host_pool, gpu_pool;

static inline hsa_status_t first_pool(hsa_amd_memory_pool_t pool, void *found) {
  *(hsa_amd_memory_pool_t *)found = pool;
  return HSA_STATUS_INFO_BREAK;
}

static inline hsa_status_t note_agent(hsa_agent_t agent, void *unused) {
  hsa_device_type_t type;
  OK(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
  *(type ? &gpu : &cpu) = agent;
  GIVES(HSA_STATUS_INFO_BREAK,
        hsa_amd_agent_iterate_memory_pools(agent, first_pool, type ? &gpu_pool : &host_pool));
  return HSA_STATUS_SUCCESS;
}

static inline void start(void) {
  OK(hsa_init());
  OK(hsa_iterate_agents(note_agent, NULL));
}

static inline uint32_t *allocate(hsa_amd_memory_pool_t pool, size_t size) {
  void *memory;
  OK(hsa_amd_memory_pool_allocate(pool, size, 0, &memory));
  OK(hsa_amd_agents_allow_access(1, &gpu, NULL, memory));
  return memory;
}

static inline hsa_signal_t signal_of(hsa_signal_value_t value) {
  hsa_signal_t signal;
  OK(hsa_signal_create(value, 0, NULL, &signal));
  return signal;
}

static inline void await_zero(hsa_signal_t signal) {
  while (hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, 0)) continue;
}

static inline hsa_executable_t load(void) {
  hsa_code_object_reader_t reader;
  hsa_executable_t executable;
  int file = open(getenv("KERNELS"), O_RDONLY);
  OK(hsa_code_object_reader_create_from_file(file, &reader));
  OK(hsa_executable_create_alt(HSA_PROFILE_BASE, 0, NULL, &executable));
  OK(hsa_executable_load_agent_code_object(executable, gpu, reader, NULL, NULL));
  OK(hsa_executable_freeze(executable, NULL));
  FAILS(FROZEN_EXECUTABLE, hsa_executable_freeze(executable, NULL));
  OK(hsa_code_object_reader_destroy(reader));
  close(file);
  return executable;
}

static inline uint64_t address_of(hsa_executable_t executable, const char *name, int attribute) {
  hsa_executable_symbol_t symbol;
  uint64_t address;
  OK(hsa_executable_get_symbol_by_name(executable, name, &gpu, &symbol));
  OK(hsa_executable_symbol_get_info(symbol, attribute, &address));
  return address;
}

static inline hsa_queue_t *queue_with(void (*callback)(hsa_status_t, hsa_queue_t *, void *), void *data) {
  hsa_queue_t *queue;
  OK(hsa_queue_create(gpu, 64, HSA_QUEUE_TYPE_MULTI, callback, data, 0, 0, &queue));
  return queue;
}

static inline hsa_signal_t launch(hsa_queue_t *queue, hsa_executable_t executable, const char *name,
                           void *argument) {
  void **arguments = (void **)allocate(host_pool, 4096);
  arguments[0] = argument;
  uint64_t index = hsa_queue_add_write_index_relaxed(queue, 1);
  hsa_kernel_dispatch_packet_t *packet = queue->base_address;
  packet += index % queue->size;
  hsa_signal_t done = signal_of(1);
  *packet = (hsa_kernel_dispatch_packet_t){
      HSA_PACKET_TYPE_INVALID, 1, 64, 1, 1, 0, N, 1, 1,
      .kernel_object = address_of(executable, name, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT),
      .kernarg_address = arguments, .completion_signal = done};
  __atomic_store_n(&packet->header, HSA_PACKET_TYPE_KERNEL_DISPATCH | 2 << 9 | 2 << 11,
                   __ATOMIC_RELEASE);
  hsa_signal_store_screlease(queue->doorbell_signal, index);
  return done;
}

#define CASE(name) if (!strcmp(names[n], #name)) name(), printf("ok %s\n", #name);
