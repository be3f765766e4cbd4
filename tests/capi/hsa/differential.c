/* Makes calls, right and wrong, and prints their results, for comparison between two runtimes. It
 * needs two GPUs. Around some calls it says which of the driver's ioctls are to be compared too. */
#include "common.h"

#include <hsa/hsa_ven_amd_pc_sampling.h>

#define SHOW(x) printf("%d %s = %#llx\n", __LINE__, #x, (unsigned long long)(x))
#define WATCH(subject, x) (puts("watch " #subject), SHOW(x))

enum { BLOCK = 2 << 20 };
static hsa_agent_t gpus[2], nobody;
static hsa_amd_memory_pool_t pools[16], no_pool;
static int gpu_count, pool_count;
static hsa_signal_t no_signal;

static hsa_status_t note_pool(hsa_amd_memory_pool_t pool, void *unused) {
  pools[pool_count++] = pool;
  return 0;
}

static hsa_status_t note(hsa_agent_t agent, void *unused) {
  if (agent.handle != cpu.handle) gpus[gpu_count++] = agent;
  return hsa_amd_agent_iterate_memory_pools(agent, note_pool, NULL);
}

static void describe(void *pointer, void *base) {
  hsa_amd_pointer_info_t info = {sizeof info};
  hsa_agent_t *agents = NULL;
  uint32_t count = 0, mask = 0;
  OK(hsa_amd_pointer_info(pointer, &info, malloc, &count, &agents));
  for (int n = 0; n < count; n++) mask |= 1 << (agents[n].handle == gpus[1].handle);
  printf("pointer: type %d, %zu bytes, flags %d, on the host %d, base %d, GPUs %d\n", info.type,
         info.sizeInBytes, info.global_flags, info.agentOwner.handle == cpu.handle,
         info.hostBaseAddress == base, mask);
}

static void allocation(void) {
  void *memory;
  for (int n = 0; n < pool_count; n++)
    for (const int *flags = (int[]){0, 1, 4, -1}; *flags >= 0; flags++) {
      printf("pool %d, flags %d\n", n, *flags);
      memory = NULL;
      WATCH(memory, hsa_amd_memory_pool_allocate(pools[n], BLOCK, *flags, &memory));
      if (memory) describe((char *)memory + 5000, memory);
      WATCH(memory, hsa_amd_memory_pool_free(memory));
    }
  WATCH(memory, hsa_memory_allocate((hsa_region_t){host_pool.handle}, 5000, &memory));
  describe(memory, memory);
  SHOW(hsa_memory_assign_agent(memory, gpu, HSA_ACCESS_PERMISSION_RW));
  SHOW(hsa_memory_assign_agent(memory, gpu, 0));
  SHOW(hsa_memory_assign_agent(memory, nobody, 1));
  SHOW(hsa_memory_free((char *)memory + 8));
  WATCH(memory, hsa_memory_free(memory));
  SHOW(hsa_memory_free(memory));
  SHOW(hsa_memory_allocate((hsa_region_t){0}, 8, &memory));
  SHOW(hsa_memory_register(&memory, 0));
  SHOW(hsa_memory_copy(&memory, &memory, 0));
  SHOW(hsa_amd_memory_fill(&memory, 0, 0));
  SHOW(hsa_amd_memory_fill(&memory, 0, 1));
}

static void access_control(void) {
  void *memory;
  for (int n = 0; n < 3; n++) {
    OK(hsa_amd_memory_pool_allocate(n < 2 ? host_pool : gpu_pool, n == 1 ? 100 : BLOCK, 0, &memory));
    for (int step = 0; step < 3; step++) {
      hsa_agent_t agent = step < 2 ? gpus[step] : cpu;
      WATCH(memory, hsa_amd_agents_allow_access(1, &agent, NULL, memory));
      describe(memory, memory);
    }
    SHOW(hsa_amd_agents_allow_access(1, &nobody, NULL, memory));
    SHOW(hsa_amd_agents_allow_access(0, &gpu, NULL, memory));
    SHOW(hsa_amd_agents_allow_access(1, &gpu, NULL, (char *)memory + 8));
    OK(hsa_amd_memory_pool_free(memory));
  }
  SHOW(hsa_amd_agents_allow_access(1, &gpu, NULL, &memory));
}

static void locking(void) {
  char *own = (char *)aligned_alloc(4096, 3 * 4096) + 100;
  void *pinned;
  WATCH(memory, hsa_amd_memory_lock(own, 5000, &gpus[0], 1, &pinned));
  describe(pinned, own);
  SHOW(hsa_amd_memory_fill(pinned, 0x01010101, 100));
  SHOW(own[399]);
  WATCH(memory, hsa_amd_memory_unlock(own));
  WATCH(memory, hsa_amd_memory_lock_to_pool(own, 10, NULL, 0, host_pool, 0, &pinned));
  WATCH(memory, hsa_amd_memory_unlock(own));
  SHOW(hsa_amd_memory_unlock(own));
  SHOW(hsa_amd_memory_lock(own, 10, &cpu, 1, &pinned));
  SHOW(pinned == own);
  SHOW(hsa_amd_memory_lock(own, 0, NULL, 0, &pinned));
  SHOW(hsa_amd_memory_lock(own, 10, &gpu, 0, &pinned));
  SHOW(hsa_amd_memory_lock((void *)4096, 10, NULL, 0, &pinned));
  SHOW(hsa_amd_memory_lock_to_pool(own, 10, NULL, 0, gpu_pool, 0, &pinned));
}

static char *watched;
static void freed(void *pointer, void *data) { SHOW((char *)pointer - watched + (long)data); }

static void deallocation_callbacks(void) {
  watched = (char *)allocate(gpu_pool, BYTES);
  for (long n = 0; n < 3; n++)
    SHOW(hsa_amd_register_deallocation_callback(watched + n, freed, (void *)(16 * n)));
  SHOW(hsa_amd_register_deallocation_callback(&watched, freed, NULL));
  SHOW(hsa_amd_register_deallocation_callback(watched, NULL, NULL));
  for (int again = 0; again < 2; again++)
    SHOW(hsa_amd_deregister_deallocation_callback(watched + 1, freed));
  SHOW(hsa_amd_memory_pool_free(watched));
}

static void sharing(void) {
  uint32_t *memory = allocate(gpu_pool, BLOCK), *again, word = 0;
  hsa_amd_ipc_memory_t handle;
  OK(hsa_amd_memory_fill(memory, 77, 100));
  SHOW(hsa_amd_ipc_memory_create(memory, BLOCK / 2, &handle));
  SHOW(hsa_amd_ipc_memory_create(memory + 1, BLOCK, &handle));
  WATCH(memory, hsa_amd_ipc_memory_create(memory, BLOCK, &handle));
  WATCH(memory, hsa_amd_ipc_memory_attach(&handle, BLOCK, 1, &gpu, (void **)&again));
  describe(again, again);
  SHOW(hsa_memory_copy(&word, again + 9, 4));
  SHOW(word);
  SHOW(hsa_amd_ipc_memory_detach(memory));
  WATCH(memory, hsa_amd_ipc_memory_detach(again));

  int descriptor;
  uint64_t offset;
  size_t size, metadata_size;
  SHOW(hsa_amd_portable_export_dmabuf(memory, 0, &descriptor, &offset));
  SHOW(hsa_amd_portable_export_dmabuf(memory + 1, BLOCK, &descriptor, &offset));
  SHOW(hsa_amd_portable_export_dmabuf(allocate(host_pool, 8), 8, &descriptor, &offset));
  WATCH(memory, hsa_amd_portable_export_dmabuf(memory + 5, 8, &descriptor, &offset));
  SHOW(offset);
  SHOW(fcntl(descriptor, F_GETFD));
  SHOW(hsa_amd_interop_map_buffer(1, &gpu, descriptor, 1, &size, (void **)&again, NULL, NULL));
  SHOW(hsa_amd_interop_map_buffer(1, &gpu, 1, 0, &size, (void **)&again, NULL, NULL));
  WATCH(memory, hsa_amd_interop_map_buffer(1, &gpu, descriptor, 0, &size, (void **)&again,
                                           &metadata_size, NULL));
  SHOW(size + metadata_size);
  OK(hsa_amd_memory_fill(memory, 78, 100));
  SHOW(hsa_memory_copy(&word, again + 9, 4));
  SHOW(word);
  WATCH(memory, hsa_amd_interop_unmap_buffer(again));
  for (int twice = 0; twice < 2; twice++) SHOW(hsa_amd_portable_close_dmabuf(descriptor));
}

static bool never(hsa_signal_value_t value, void *data) { return false; }

static void signals(void) {
  hsa_signal_t plain = signal_of(3), busy, shared, again, which;
  volatile hsa_signal_value_t *value;
  hsa_amd_ipc_signal_t handle;
  SHOW(hsa_amd_signal_value_pointer(plain, &value));
  SHOW(hsa_signal_create(4, 1, &gpu, &busy));
  SHOW(hsa_amd_signal_value_pointer(busy, &value));
  SHOW(*value);
  SHOW(hsa_amd_signal_async_handler(busy, HSA_SIGNAL_CONDITION_EQ, 0, never, NULL));
  SHOW(hsa_amd_signal_async_handler(plain, HSA_SIGNAL_CONDITION_EQ, 0, NULL, NULL));
  SHOW(hsa_amd_ipc_signal_create(plain, &handle));
  SHOW(hsa_amd_signal_create(5, 0, NULL, HSA_AMD_SIGNAL_IPC, &shared));
  SHOW(hsa_amd_ipc_signal_create(shared, &handle));
  SHOW(hsa_amd_ipc_signal_attach(NULL, &again));

  hsa_signal_group_t group;
  hsa_signal_value_t seen;
  SHOW(hsa_signal_group_create(0, &plain, 1, &cpu, &group));
  SHOW(hsa_signal_group_create(1, &plain, 1, &nobody, &group));
  SHOW(hsa_signal_group_create(2, (hsa_signal_t[]){plain, busy}, 1, &cpu, &group));
  hsa_signal_condition_t conditions[] = {HSA_SIGNAL_CONDITION_LT, HSA_SIGNAL_CONDITION_GTE};
  SHOW(hsa_signal_group_wait_any_scacquire(group, conditions, (long[]){0, 4}, 0, &which, &seen));
  SHOW(seen + (which.handle == busy.handle));
  SHOW(hsa_signal_group_destroy(group));
  SHOW(hsa_signal_group_destroy((hsa_signal_group_t){0}));
  SHOW(hsa_signal_destroy(no_signal));
}

static void copies(void) {
  uint32_t *device = allocate(gpu_pool, BYTES), *host = allocate(host_pool, BYTES), mask;
  hsa_signal_t done = signal_of(1);
  hsa_amd_profiling_async_copy_time_t time;
  SHOW(hsa_amd_memory_async_copy(device, gpu, host, cpu, 0, 0, NULL, done));
  SHOW(hsa_signal_wait_relaxed(done, HSA_SIGNAL_CONDITION_EQ, 0, 20000000, 0));
  SHOW(hsa_amd_profiling_get_async_copy_time(done, &time));
  SHOW(hsa_amd_memory_async_copy(device, nobody, host, cpu, 4, 0, NULL, done));
  SHOW(hsa_amd_memory_async_copy(device, gpu, host, cpu, 4, 0, &done, done));
  SHOW(hsa_amd_memory_async_copy_on_engine(device, gpu, host, cpu, 4, 0, NULL, done, 3, false));
  SHOW(hsa_amd_memory_async_copy_on_engine(device, gpu, host, cpu, 4, 0, NULL, done, 0, false));
  SHOW(hsa_amd_memory_copy_engine_status(gpu, gpu, &mask));
  SHOW(hsa_amd_memory_copy_engine_status(gpu, cpu, &mask));
  SHOW(mask);
  hsa_pitched_ptr_t to = {device, 41, 0}, from = {host, 40, 0};
  hsa_dim3_t corner = {0}, extent = {8, 2, 1};
#define RECTANGLE(agent, direction) \
  hsa_amd_memory_async_copy_rect(&to, &corner, &from, &corner, &extent, agent, direction, 0, NULL, done)
  SHOW(RECTANGLE(gpu, hsaHostToDevice));
  SHOW(RECTANGLE(gpu, hsaHostToHost));
  SHOW(RECTANGLE(cpu, hsaHostToDevice));
  SHOW(hsa_amd_memory_copy_engine_status(gpu, cpu, &mask));
  SHOW(mask);
}

static void queues(void) {
  hsa_queue_t *queue;
  uint32_t mask[16] = {0xF0F, 3};
  queue_with(NULL, NULL); /* with which ROCr makes one for itself */
  SHOW(hsa_queue_create(gpu, 32, 0, NULL, NULL, 0, 0, &queue));
  SHOW(hsa_queue_create(gpu, 1 << 20, 0, NULL, NULL, 0, 0, &queue));
  SHOW(hsa_queue_create(gpu, 64, 3, NULL, NULL, 0, 0, &queue));
  SHOW(hsa_queue_create(gpu, 64, 0, NULL, NULL, 1 << 20, 0, &queue));
  SHOW(hsa_queue_create(cpu, 64, 0, NULL, NULL, 0, 0, &queue));
  WATCH(queue, hsa_queue_create(gpu, 256, HSA_QUEUE_TYPE_SINGLE, NULL, NULL, -1, -1, &queue));
  amd_queue_t *whole = (amd_queue_t *)queue;
  printf("queue: type %d, features %d, size %d, CU %d, wave %d, apertures %x %x, properties %x\n",
         queue->type, queue->features, queue->size, whole->max_cu_id, whole->max_wave_id,
         whole->group_segment_aperture_base_hi, whole->private_segment_aperture_base_hi,
         whole->queue_properties);
  for (int priority = 0; priority < 4; priority++)
    WATCH(queue, hsa_amd_queue_set_priority(queue, priority));
  WATCH(queue, hsa_amd_queue_cu_set_mask(queue, 64, mask));
  WATCH(queue, hsa_amd_queue_cu_set_mask(queue, 32, (uint32_t[]){6}));
  SHOW(hsa_amd_queue_cu_set_mask(queue, 33, mask));
  SHOW(hsa_amd_queue_cu_get_mask(queue, 0, mask));
  for (int again = 0; again < 2; again++) {
    SHOW(hsa_amd_queue_cu_get_mask(queue, 512, mask));
    for (int n = 0; n < 16; n++) SHOW(mask[n]);
    WATCH(queue, hsa_amd_queue_cu_set_mask(queue, 0, NULL));
  }
  WATCH(queue, hsa_queue_inactivate(queue));
  WATCH(queue, hsa_queue_inactivate(queue));
  WATCH(queue, hsa_queue_destroy(queue));
  SHOW(hsa_queue_inactivate(NULL));
  SHOW(hsa_amd_profiling_set_profiler_enabled(NULL, 1));

  hsa_region_t region = {host_pool.handle};
  hsa_signal_t bell = signal_of(0);
  SHOW(hsa_soft_queue_create(region, 3, 0, 2, bell, &queue));
  SHOW(hsa_soft_queue_create(region, 4, 0, 0, bell, &queue));
  SHOW(hsa_soft_queue_create(region, 4, 2, 2, bell, &queue));
  SHOW(hsa_soft_queue_create(region, 4, 0, 2, no_signal, &queue));
  WATCH(queue, hsa_soft_queue_create(region, 4, 1, 2, bell, &queue));
  printf("soft queue: type %d, features %d, size %d, doorbell %d, header %d\n", queue->type,
         queue->features, queue->size, queue->doorbell_signal.handle == bell.handle,
         ((hsa_agent_dispatch_packet_t *)queue->base_address)[3].header);
  hsa_queue_store_read_index_screlease(queue, 2);
  SHOW(hsa_queue_add_write_index_relaxed(queue, 3));
  SHOW(hsa_queue_cas_write_index_scacq_screl(queue, 3, 4) + hsa_queue_load_read_index_relaxed(queue));
  SHOW(hsa_amd_queue_set_priority(queue, 0));
  SHOW(hsa_queue_inactivate(queue));
  SHOW(hsa_queue_destroy(queue));
}

static hsa_status_t show_symbol(hsa_executable_t executable, hsa_executable_symbol_t symbol, void *data) {
  char name[64] = "";
  uint32_t kind, value = 0;
  OK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_NAME, name));
  OK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_TYPE, &kind));
  printf("symbol %s:", name);
  for (const int *key = (int[]){1, 3, 5, 6, 7, 9, 11, 12, 13, 14, 17, 18, 0}; *key; key++, value = 0) {
    hsa_status_t status = hsa_executable_symbol_get_info(symbol, *key, &value);
    printf(" %#x/%d", status, value);
  }
  return puts(""), 0;
}

static hsa_status_t allocate_for(size_t size, hsa_callback_data_t data, void **address) {
  return *address = malloc(size), data.handle;
}

static void executables(void) {
  static char file[1 << 16];
  size_t size = read(open(getenv("KERNELS"), O_RDONLY), file, sizeof file), copy_size, count = 0;
  hsa_code_object_t code;
  hsa_code_symbol_t code_symbol;
  hsa_executable_t executable;
  hsa_executable_symbol_t symbol;
  void *copy;
  SHOW(hsa_code_object_deserialize(file, 0, NULL, &code));
  SHOW(hsa_code_object_deserialize(file, size, NULL, &code));
  SHOW(hsa_code_object_serialize(code, allocate_for, (hsa_callback_data_t){7}, NULL, &copy, &copy_size));
  SHOW(hsa_code_object_serialize(code, allocate_for, (hsa_callback_data_t){0}, NULL, &copy, &copy_size));
  SHOW(copy_size == size && !memcmp(copy, file, size));
  SHOW(hsa_code_object_get_symbol(code, "absent", &code_symbol));
  SHOW(hsa_code_object_get_symbol(code, "factor", &code_symbol));
  SHOW(hsa_code_symbol_get_info(code_symbol, HSA_CODE_SYMBOL_INFO_VARIABLE_SIZE, &count));
  SHOW(count);
  SHOW(hsa_executable_create(2, 0, NULL, &executable));
  SHOW(hsa_executable_create(HSA_PROFILE_BASE, 0, NULL, &executable));
  for (int again = 0; again < 2; again++) {
    SHOW(hsa_executable_global_variable_define(executable, "ours", file));
    SHOW(hsa_executable_readonly_variable_define(executable, gpu, "its", file));
  }
  SHOW(hsa_executable_load_code_object(executable, gpu, code, NULL));
  SHOW(hsa_executable_freeze(executable, NULL));
  SHOW(hsa_executable_load_code_object(executable, gpu, code, NULL));
  SHOW(hsa_executable_agent_global_variable_define(executable, gpu, "late", file));
  SHOW(hsa_executable_iterate_program_symbols(executable, show_symbol, NULL));
  for (const char **name = (const char *[]){"ours", "its", "factor", "stack.kd", "scale", NULL}; *name; name++) {
    symbol.handle = 0;
    SHOW(hsa_executable_get_symbol(executable, NULL, *name, gpu, 0, &symbol));
    if (symbol.handle) show_symbol(executable, symbol, NULL);
    SHOW(hsa_executable_get_symbol_by_name(executable, *name, NULL, &symbol));
    SHOW(hsa_executable_get_symbol_by_name(executable, *name, &gpus[0], &symbol));
  }

  hsa_ven_amd_loader_1_03_pfn_t loader;
  hsa_ven_amd_loader_segment_descriptor_t segments[2];
  OK(hsa_system_get_major_extension_table(HSA_EXTENSION_AMD_LOADER, 1, sizeof loader, &loader));
  SHOW(loader.hsa_ven_amd_loader_query_segment_descriptors(NULL, &count));
  SHOW(loader.hsa_ven_amd_loader_query_segment_descriptors(segments, &count));
  SHOW((count = 0, loader.hsa_ven_amd_loader_query_segment_descriptors(NULL, &count)));
  SHOW(loader.hsa_ven_amd_loader_query_segment_descriptors(segments, &count));
  printf("%zu segments: agent %d, executable %d, storage %d of %zu bytes, %zu bytes loaded\n", count,
         segments->agent.handle == gpu.handle, segments->executable.handle == executable.handle,
         segments->code_object_storage_type, segments->code_object_storage_size, segments->segment_size);
  SHOW(hsa_executable_destroy(executable));
  SHOW(hsa_code_object_destroy(code));
  SHOW(hsa_code_object_destroy((hsa_code_object_t){0}));
}

static void queries(void) {
  hsa_isa_t isa;
  uint16_t mask = 9;
  uint32_t value = 9;
  OK(hsa_agent_get_info(gpu, HSA_AGENT_INFO_ISA, &isa));
  for (int n = 0; n < 3; n++) {
    SHOW(hsa_agent_get_exception_policies(gpu, n, &mask) + mask);
    SHOW(hsa_isa_get_exception_policies(isa, n, &mask) + mask);
    SHOW(hsa_isa_get_info(isa, HSA_ISA_INFO_NAME_LENGTH, n, &value));
    SHOW(value);
    SHOW(hsa_isa_get_round_method(isa, 1 + n, n, &value));
    SHOW(value);
    SHOW(hsa_amd_coherency_get_type(gpu, &value));
    SHOW(value);
    SHOW(hsa_amd_coherency_set_type(gpu, n));
  }
  SHOW(hsa_amd_coherency_get_type(cpu, &value));
  hsa_amd_hdp_flush_t registers;
  OK(hsa_agent_get_info(gpu, (hsa_agent_info_t)HSA_AMD_AGENT_INFO_HDP_FLUSH, &registers));
  SHOW(registers.HDP_REG_FLUSH_CNTL - registers.HDP_MEM_FLUSH_CNTL);
  *registers.HDP_MEM_FLUSH_CNTL = 1;
}

static hsa_status_t ignore_configuration(const hsa_ven_amd_pcs_configuration_t *found, void *data) {
  return 0;
}

static void what_the_driver_lacks(void) {
  void *own = aligned_alloc(4096, 4096);
  bool result;
  hsa_amd_svm_attribute_pair_t pairs[] = {{1, 1}, {1, 0}, {99}, {0x200, 0}};
  for (int n = 0; n < 4; n++) {
    SHOW(hsa_amd_svm_attributes_set(own, 4096, pairs + n, 1));
    SHOW(hsa_amd_svm_attributes_get(own, 4096, pairs + n, 1));
  }
  SHOW(hsa_amd_svm_attributes_set(own, 4096, pairs, 2));
  SHOW(hsa_amd_memory_pool_can_migrate(host_pool, gpu_pool, &result));
  SHOW(hsa_amd_memory_pool_can_migrate(host_pool, no_pool, &result));
  SHOW(hsa_amd_memory_migrate(own, gpu_pool, 0));
  SHOW(hsa_amd_memory_migrate(own, gpu_pool, 1));
  SHOW(hsa_amd_spm_acquire(cpu));
  SHOW(hsa_amd_spm_acquire(gpu));
  SHOW(hsa_amd_spm_release(gpu));
  SHOW(hsa_amd_spm_set_dest_buffer(gpu, 4096, own, own, own, &result));
  hsa_ven_amd_pcs_t session = {1};
  SHOW(hsa_ven_amd_pcs_iterate_configuration(cpu, ignore_configuration, NULL));
  SHOW(hsa_ven_amd_pcs_iterate_configuration(gpu, ignore_configuration, NULL));
  /* Given a GPU, ROCr overruns a buffer of its own before it asks the driver. */
  SHOW(hsa_ven_amd_pcs_create(cpu, 0, 0, 1000, 0, 4096, (void *)abort, NULL, &session));
  SHOW(hsa_ven_amd_pcs_create_from_id(1, cpu, 0, 0, 1000, 0, 4096, (void *)abort, NULL, &session));
  SHOW(hsa_ven_amd_pcs_start(session));
  SHOW(hsa_ven_amd_pcs_destroy(session));
  hsa_signal_t go = signal_of(1), done = signal_of(1);
  SHOW(hsa_amd_svm_prefetch_async(own, 4096, gpu, 1, &go, done));
  SHOW(hsa_signal_wait_relaxed(done, HSA_SIGNAL_CONDITION_EQ, 0, 20000000, 0));
  hsa_signal_store_screlease(go, 0);
  await_zero(done);
}

int main(void) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  SHOW(hsa_shut_down());
  SHOW(hsa_signal_create(0, 0, NULL, &no_signal));
  start();
  OK(hsa_iterate_agents(note, NULL));
  allocation(), access_control(), locking(), deallocation_callbacks(), sharing(), signals();
  copies(), queues(), executables(), queries(), what_the_driver_lacks();
  SHOW(hsa_shut_down());
}
