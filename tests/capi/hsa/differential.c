/* Makes calls, right and wrong, and prints their results, for comparison between two runtimes. It
 * needs two GPUs and ROCr 7.2's headers. Each argument names a case.
 * Around some calls it says which of the driver's ioctls are to be compared too. */
#include "common.h"

#include <hsa/hsa_ven_amd_pc_sampling.h>
#include <libdrm/amdgpu_drm.h>
#include <link.h>
#include <sys/ioctl.h>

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
  for (int n = 0; n < count; n++)
    mask |= agents[n].handle == cpu.handle ? 4 : 1 << (agents[n].handle == gpus[1].handle);
  printf("pointer: type %d, %zu bytes, flags %d, on the host %d, bases %d %d, users %d, "
         "registered %d\n", info.type, info.sizeInBytes, info.global_flags,
         info.agentOwner.handle == cpu.handle, info.hostBaseAddress == base,
         info.agentBaseAddress == base, mask, info.registered);
}

static void allocation(void) {
  void *memory;
  for (int n = 0; n < pool_count; n++)
    for (const int *flags = (int[]){0, 1, 2, 4, 8, -1}; *flags >= 0; flags++) {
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
  char *own = (char *)memset(aligned_alloc(4096, 3 * 4096), 0, 3 * 4096) + 100;
  void *pinned;
  WATCH(memory, hsa_amd_memory_lock(own, 5000, &gpus[0], 1, &pinned));
  describe(pinned, own);
  SHOW(hsa_amd_memory_fill(pinned, 0x01010101, 100));
  SHOW(own[399]);
  WATCH(memory, hsa_amd_memory_unlock(own));
  WATCH(memory, hsa_amd_memory_lock_to_pool(own, 10, NULL, 0, host_pool, 0, &pinned));
  WATCH(memory, hsa_amd_memory_unlock(own));
  SHOW(hsa_amd_memory_lock(own, 10, &cpu, 1, &pinned));
  SHOW(pinned == own);
  SHOW(hsa_amd_memory_lock(own, 0, NULL, 0, &pinned));
  SHOW(hsa_amd_memory_lock(own, 10, &gpu, 0, &pinned));
  SHOW(hsa_amd_memory_lock((void *)4096, 10, NULL, 0, &pinned));
  SHOW(hsa_amd_memory_lock_to_pool(own, 10, NULL, 0, gpu_pool, 0, &pinned));
}

/* The same calls as `locking`, to be run with HSA_USE_SVM=0. */
static void pinning(void) { locking(); }

static void show_attributes(void *address, size_t size) {
  hsa_amd_svm_attribute_pair_t pairs[] = {
      {HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG},         {HSA_AMD_SVM_ATTRIB_READ_ONLY},
      {HSA_AMD_SVM_ATTRIB_READ_MOSTLY},         {HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION},
      {HSA_AMD_SVM_ATTRIB_PREFETCH_LOCATION},   {HSA_AMD_SVM_ATTRIB_ACCESS_QUERY, gpus[0].handle},
      {HSA_AMD_SVM_ATTRIB_ACCESS_QUERY, gpus[1].handle}, {HSA_AMD_SVM_ATTRIB_ACCESS_QUERY, cpu.handle}};
  SHOW(hsa_amd_svm_attributes_get(address, size, pairs, 8));
  for (int n = 0; n < 8; n++) {
    uint64_t value = pairs[n].value;
    const char *agent = value == cpu.handle ? "the CPU" : value == gpus[0].handle ? "GPU 0"
                        : value == gpus[1].handle ? "GPU 1" : NULL;
    if (agent) printf("attribute %#lx: %s\n", pairs[n].attribute, agent);
    else printf("attribute %#lx: %#lx\n", pairs[n].attribute, value);
  }
}

static void managed_memory(void) {
  char *range;
  OK(hsa_amd_vmem_address_reserve((void **)&range, 8192, 0, HSA_AMD_VMEM_ADDRESS_NO_REGISTER));
  hsa_amd_svm_attribute_pair_t wrong[] = {{1, 1}, {1, 0}, {99}, {0x200, 0}};
  SHOW(hsa_amd_svm_attributes_set(range, 4096, wrong, 2));
  for (int n = 2; n < 4; n++) {
    SHOW(hsa_amd_svm_attributes_set(range, 4096, wrong + n, 1));
    SHOW(hsa_amd_svm_attributes_get(range, 4096, wrong + n, 1));
  }
  hsa_amd_svm_attribute_pair_t pairs[] = {
      {HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE, gpus[0].handle},
      {HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE_IN_PLACE, gpus[1].handle},
      {HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG, HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED},
      {HSA_AMD_SVM_ATTRIB_READ_MOSTLY, 1},
      {HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION, gpus[1].handle}};
  SHOW(hsa_amd_svm_attributes_set(range, 8192, pairs, 1));
  show_attributes(range, 8192);
  describe(range + 8, range);
  SHOW(hsa_amd_svm_attributes_set(range, 4096, pairs + 1, 4));
  show_attributes(range, 4096);
  show_attributes(range, 8192);
  hsa_signal_t go = signal_of(1), done = signal_of(1);
  SHOW(hsa_amd_svm_prefetch_async(range, 4096, gpus[0], 1, &go, done));
  SHOW(hsa_signal_wait_relaxed(done, HSA_SIGNAL_CONDITION_EQ, 0, 20000000, 0));
  hsa_signal_store_screlease(go, 0);
  await_zero(done);
  show_attributes(range, 4096);
  SHOW(hsa_amd_vmem_address_free(range, 8192));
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

/* As a graphics driver would, through the second GPU's render node. */
static void attach_metadata(int dma_buf, const char *text) {
  int node = open("/dev/dri/renderD129", O_RDWR);
  struct drm_prime_handle buffer = {.fd = dma_buf};
  REQUIRE(!ioctl(node, DRM_IOCTL_PRIME_FD_TO_HANDLE, &buffer));
  struct drm_amdgpu_gem_metadata request = {buffer.handle, AMDGPU_GEM_METADATA_OP_SET_METADATA};
  request.data.data_size_bytes = strlen(text);
  strcpy((char *)request.data.data, text);
  REQUIRE(!ioctl(node, DRM_IOCTL_AMDGPU_GEM_METADATA, &request));
  close(node);
}

static void sharing(void) {
  uint32_t *memory = allocate(gpu_pool, BLOCK), *again, word = 0;
  hsa_amd_ipc_memory_t handle;
  OK(hsa_amd_memory_fill(memory, 77, 100));
  SHOW(hsa_amd_ipc_memory_create(memory, BLOCK / 2, &handle));
  SHOW(hsa_amd_ipc_memory_create(memory + 1, BLOCK, &handle));
  /* ROCr passes a dma-buf through a socket, so the ioctls and the pointer's type differ. */
  SHOW(hsa_amd_ipc_memory_create(memory, BLOCK, &handle));
  SHOW(hsa_amd_ipc_memory_attach(&handle, BLOCK, 1, &gpu, (void **)&again));
  hsa_amd_pointer_info_t info = {sizeof info};
  SHOW(hsa_amd_pointer_info(again + 1, &info, NULL, NULL, NULL) + info.sizeInBytes);
  SHOW(info.agentBaseAddress == again && info.agentOwner.handle == gpu.handle);
  SHOW(hsa_memory_copy(&word, again + 9, 4));
  SHOW(word);
  SHOW(hsa_amd_ipc_memory_detach(memory));
  WATCH(memory, hsa_amd_ipc_memory_detach(again));

  memory = allocate(gpu_pool, BLOCK);
  int descriptor;
  uint64_t offset;
  size_t size, metadata_size;
  const void *metadata;
  SHOW(hsa_amd_portable_export_dmabuf(memory, 0, &descriptor, &offset));
  SHOW(hsa_amd_portable_export_dmabuf(memory + 1, BLOCK, &descriptor, &offset));
  SHOW(hsa_amd_portable_export_dmabuf(allocate(host_pool, 8), 8, &descriptor, &offset));
  WATCH(memory, hsa_amd_portable_export_dmabuf(memory + 5, 8, &descriptor, &offset));
  SHOW(offset);
  for (int flags = 0; flags < 2; flags++) {
    int other;
    SHOW(hsa_amd_portable_export_dmabuf_v2(memory + 7, 8, &other, &offset, flags));
    SHOW(offset + hsa_amd_portable_close_dmabuf(other));
  }
  SHOW(fcntl(descriptor, F_GETFD));
  attach_metadata(descriptor, "tiled");
  SHOW(hsa_amd_interop_map_buffer(1, &gpu, descriptor, 1, &size, (void **)&again, NULL, NULL));
  SHOW(hsa_amd_interop_map_buffer(1, &gpu, 1, 0, &size, (void **)&again, NULL, NULL));
  WATCH(memory, hsa_amd_interop_map_buffer(1, &gpu, descriptor, 0, &size, (void **)&again,
                                           &metadata_size, &metadata));
  printf("metadata: %.*s\n", (int)metadata_size, (char *)metadata);
  SHOW(size + metadata_size);
  OK(hsa_amd_memory_fill(memory, 78, 100));
  SHOW(hsa_memory_copy(&word, again + 9, 4));
  SHOW(word);
  WATCH(memory, hsa_amd_interop_unmap_buffer(again));
  for (int twice = 0; twice < 2; twice++) SHOW(hsa_amd_portable_close_dmabuf(descriptor));
}

static void virtual_memory(void) {
  char *range;
  hsa_amd_vmem_alloc_handle_t handle, again;
  hsa_access_permission_t permission;
  SHOW(hsa_amd_vmem_address_reserve((void **)&range, 0, 0, 0));
  SHOW(hsa_amd_vmem_address_reserve_align((void **)&range, 5000, 0, BLOCK, HSA_AMD_VMEM_ADDRESS_NO_REGISTER));
  SHOW((long)range % BLOCK + (range[4999] += 3));
  SHOW(hsa_amd_vmem_address_free(range, 4096));
  SHOW(hsa_amd_vmem_address_free(range, 5000));
  SHOW(hsa_amd_vmem_address_reserve((void **)&range, 8192, 0, HSA_AMD_VMEM_ADDRESS_NO_REGISTER));
  describe(range + 8, range);
  SHOW(hsa_amd_vmem_address_free(range, 8192));
  describe(range + 8, range);

  SHOW(hsa_amd_vmem_address_reserve((void **)&range, 2 * BLOCK, 0, 0));
  describe(range + 8, range);
  SHOW(hsa_amd_vmem_handle_create(gpu_pool, 100, 0, 0, &handle));
  SHOW(hsa_amd_vmem_handle_create(gpu_pool, BLOCK, 2, 0, &handle));
  SHOW(hsa_amd_vmem_handle_create(no_pool, BLOCK, 0, 0, &handle));
  SHOW(hsa_amd_vmem_handle_create(gpu_pool, BLOCK, MEMORY_TYPE_PINNED, 0, &handle));
  SHOW(hsa_amd_vmem_map(range + 2 * BLOCK, BLOCK, 0, handle, 0));
  for (int twice = 0; twice < 2; twice++) SHOW(hsa_amd_vmem_map(range, BLOCK, 0, handle, 0));
  describe(range + 8, range + 8);
  describe(range + BLOCK + 8, range);
  for (int n = 0; n < 3; n++) {
    hsa_amd_memory_access_desc_t entry = {HSA_ACCESS_PERMISSION_RW, n < 2 ? gpus[n] : cpu};
    SHOW(hsa_amd_vmem_set_access(range, BLOCK, &entry, 1));
    permission = 0;
    SHOW(hsa_amd_vmem_get_access(range + 8, &permission, entry.agent_handle) + permission);
    describe(range, range);
  }
  SHOW(hsa_amd_memory_fill(range, 0x05050505, 4));
  SHOW(range[15]);
  SHOW(hsa_amd_vmem_retain_alloc_handle(&again, range));
  SHOW(again.handle == handle.handle);
  hsa_amd_memory_pool_t pool;
  hsa_amd_memory_type_t type;
  SHOW(hsa_amd_vmem_get_alloc_properties_from_handle(again, &pool, &type));
  SHOW(type + 2 * (pool.handle == gpu_pool.handle));
  SHOW(hsa_amd_vmem_address_free(range, 2 * BLOCK));
  for (int thrice = 0; thrice < 3; thrice++) SHOW(hsa_amd_vmem_handle_release(handle));
  for (int twice = 0; twice < 2; twice++) SHOW(hsa_amd_vmem_unmap(range, BLOCK));
  describe(range + 8, range);
  SHOW(hsa_amd_vmem_handle_create(host_pool, BLOCK, 0, 0, &handle));
  SHOW(hsa_amd_vmem_address_free(range, 2 * BLOCK));
}

static bool never(hsa_signal_value_t value, void *data) { return false; }

static bool pass_on(hsa_signal_value_t value, void *other) {
  hsa_signal_store_screlease(*(hsa_signal_t *)other, 0);
  return false;
}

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
  hsa_signal_t heard = signal_of(1);
  SHOW(hsa_amd_signal_async_handler(shared, HSA_SIGNAL_CONDITION_EQ, 6, never, NULL));
  OK(hsa_amd_ipc_signal_attach(&handle, &again));
  OK(hsa_amd_signal_async_handler(again, HSA_SIGNAL_CONDITION_EQ, 6, pass_on, &heard));
  hsa_signal_add_screlease(shared, 1);
  await_zero(heard);

  hsa_signal_t all[] = {plain, busy, no_signal};
  hsa_signal_condition_t tests[] = {HSA_SIGNAL_CONDITION_LT, HSA_SIGNAL_CONDITION_NE, 0};
  hsa_signal_value_t found[] = {9, 9, 9};
  SHOW(hsa_amd_signal_wait_all(3, all, tests, (long[]){4, 4, 1}, 5000000, 0, NULL));
  SHOW(hsa_amd_signal_wait_all(3, all, tests, (long[]){4, 0, 1}, -1, 0, found));
  for (int n = 0; n < 3; n++) SHOW(found[n]);
  SHOW(hsa_amd_signal_wait_all(1, all + 2, tests, found, -1, 0, NULL));
  SHOW(hsa_amd_signal_wait_any(1, all + 2, tests, found, -1, 0, NULL));

  hsa_signal_group_t group;
  hsa_signal_value_t seen;
  SHOW(hsa_signal_group_create(0, &plain, 1, &cpu, &group));
  SHOW(hsa_signal_group_create(1, &plain, 1, &nobody, &group));
  SHOW(hsa_signal_group_create(2, (hsa_signal_t[]){plain, busy}, 1, &cpu, &group));
  hsa_signal_condition_t conditions[] = {HSA_SIGNAL_CONDITION_LT, HSA_SIGNAL_CONDITION_GTE};
  SHOW(hsa_signal_group_wait_any_scacquire(group, conditions, (long[]){0, 4}, 0, &which, &seen));
  SHOW(which.handle == busy.handle); /* ROCr gives the value only of a group's first signal */
  SHOW(hsa_signal_group_wait_any_scacquire(group, conditions, (long[]){4, 9}, 0, &which, &seen));
  SHOW(seen + (which.handle == plain.handle));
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

static void engines(void) {
  hsa_agent_t agents[] = {cpu, gpus[0], gpus[1]};
  for (int to = 0; to < 3; to++)
    for (int from = 0; from < 3; from++) {
      uint32_t preferred = 0, idle = 0;
      printf("to %d from %d\n", to, from);
      SHOW(hsa_amd_memory_get_preferred_copy_engine(agents[to], agents[from], &preferred));
      SHOW(preferred);
      SHOW(hsa_amd_memory_copy_engine_status(agents[to], agents[from], &idle));
      SHOW(idle);
    }
  SHOW(hsa_amd_memory_get_preferred_copy_engine(nobody, gpu, &(uint32_t){0}));
}

static void scratch_limits(void) {
  uint64_t most, limit;
  OK(hsa_agent_get_info(gpu, HSA_AMD_AGENT_INFO_SCRATCH_LIMIT_MAX, &most));
  for (const uint64_t *size = (uint64_t[]){BLOCK, most, most + 1, 0}; *size; size++) {
    SHOW(hsa_amd_agent_set_async_scratch_limit(gpu, *size));
    SHOW(hsa_agent_get_info(gpu, HSA_AMD_AGENT_INFO_SCRATCH_LIMIT_CURRENT, &limit) + limit);
  }
  SHOW(hsa_amd_agent_set_async_scratch_limit(cpu, BLOCK));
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
  /* ROCr forgets the masks that it is given, so only the whole one can be read back. */
  WATCH(queue, hsa_amd_queue_cu_set_mask(queue, 0, NULL));
  SHOW(hsa_amd_queue_cu_get_mask(queue, 512, mask));
  for (int n = 0; n < 16; n++) SHOW(mask[n]);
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

extern struct r_debug _amdgpu_r_debug;

static void show_code(void) {
  SHOW(_amdgpu_r_debug.r_state);
  for (struct link_map *each = _amdgpu_r_debug.r_map; each; each = each->l_next)
    printf("code from %s, linked %d\n", each->l_name, !each->l_prev || each->l_prev->l_next == each);
}

static void code_list(void) {
  SHOW(_amdgpu_r_debug.r_version);
  SHOW(_amdgpu_r_debug.r_brk != 0);
  hsa_executable_t executables[] = {load(), load(), load()};
  uint64_t address = address_of(executables[0], "factor", HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS);
  SHOW(address - _amdgpu_r_debug.r_map->l_addr);
  for (const int *which = (int[]){1, 0, 2, -1}; show_code(), *which >= 0; which++)
    OK(hsa_executable_destroy(executables[*which]));
}

static hsa_status_t show_isa(hsa_isa_t isa, void *own) {
  char name[128] = "";
  hsa_isa_t named;
  bool runs;
  OK(hsa_isa_get_info_alt(isa, HSA_ISA_INFO_NAME, name));
  puts(name);
  SHOW(hsa_isa_from_name(name, &named));
  SHOW(named.handle == isa.handle);
  SHOW(hsa_isa_compatible(isa, *(hsa_isa_t *)own, &runs));
  SHOW(runs);
  return 0;
}

static void extensions(void) {
  void *table[32];
  for (int minor = 0; minor < 5; minor++) {
    int count = 0;
    memset(table, 0, sizeof table);
    SHOW(hsa_system_get_extension_table(HSA_EXTENSION_AMD_LOADER, 1, minor, table));
    while (table[count]) count++;
    SHOW(count);
  }
  bool supported;
  uint16_t minor = 9;
  SHOW(hsa_system_extension_supported(HSA_EXTENSION_IMAGES, 1, 0, &supported) + supported);
  SHOW(hsa_agent_extension_supported(HSA_EXTENSION_IMAGES, gpu, 1, 0, &supported) + supported);
  SHOW(hsa_agent_extension_supported(HSA_EXTENSION_IMAGES, cpu, 1, 0, &supported) + supported);
  SHOW(hsa_system_major_extension_supported(HSA_EXTENSION_IMAGES, 1, &minor, &supported) + supported);
  SHOW(minor);
  SHOW(hsa_system_extension_supported(99, 1, 0, &supported));
}

static void queries(void) {
  hsa_isa_t isa;
  uint16_t mask = 9;
  uint32_t value = 9;
  OK(hsa_agent_get_info(gpu, HSA_AGENT_INFO_ISA, &isa));
  SHOW(hsa_agent_iterate_isas(gpu, show_isa, &isa));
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

static hsa_status_t show_configuration(const hsa_ven_amd_pcs_configuration_t *found, void *data) {
  printf("method %d, units %d, from %zu to %zu, flags %lu\n", found->method, found->units,
         found->min_interval, found->max_interval, found->flags);
  return 0;
}

enum { MOST_SAMPLES = 64 };
static perf_sample_hosttrap_v1_t samples[MOST_SAMPLES];
static volatile size_t sample_bytes;

static void take_samples(void *own, size_t size, size_t lost,
                         hsa_ven_amd_pcs_data_copy_callback_t copy, void *data) {
  REQUIRE(size <= sizeof samples);
  OK(copy(data, size, samples));
  sample_bytes = size;
}

static void pc_sampling(void) {
  hsa_ven_amd_pcs_t session = {1};
  SHOW(hsa_ven_amd_pcs_start(session));
  SHOW(hsa_ven_amd_pcs_destroy(session));
  SHOW(hsa_ven_amd_pcs_create(cpu, 0, 0, 1000, 0, 4096, take_samples, NULL, &session));
  SHOW(hsa_ven_amd_pcs_iterate_configuration(cpu, show_configuration, NULL));
  hsa_status_t status = hsa_ven_amd_pcs_iterate_configuration(gpu, show_configuration, NULL);
  SHOW(status);
  if (status) return;
  SHOW(hsa_ven_amd_pcs_create(gpu, 0, 0, 1000, 0, 64, take_samples, NULL, &session));
  OK(hsa_ven_amd_pcs_create(gpu, 0, 0, 100, 0, sizeof samples, take_samples, NULL, &session));
  for (int twice = 0; twice < 2; twice++) SHOW(hsa_ven_amd_pcs_start(session));

  hsa_executable_t executable = load();
  uint64_t before, after, code = address_of(executable, "spin.kd", HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT);
  OK(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP, &before));
  hsa_queue_t *queue = queue_with(NULL, NULL);
  await_zero(launch(queue, executable, "scale.kd", allocate(gpu_pool, BYTES)));
  launch(queue, executable, "spin.kd", allocate(host_pool, 4));
  while (!sample_bytes) usleep(1000);
  SHOW(hsa_ven_amd_pcs_stop(session));
  SHOW(hsa_ven_amd_pcs_flush(session));
  OK(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP, &after));
  perf_sample_hosttrap_v1_t last = samples[sample_bytes / sizeof last - 1];
  SHOW(last.pc > code && last.pc < code + 0x4000);
  SHOW(last.exec_mask == (last.workgroup_id_x < N / 64 ? -1 : (1ul << N % 64) - 1));
  SHOW(last.workgroup_id_y + last.workgroup_id_z + last.wave_in_wg);
  SHOW(before < last.timestamp && last.timestamp < after);
  SHOW((uint32_t)last.correlation_id);
  SHOW(last.correlation_id >> 32 == (((amd_signal_t *)queue->doorbell_signal.handle)->value & 0x1FFF) / 8);
  SHOW(hsa_ven_amd_pcs_destroy(session));
  OK(hsa_queue_destroy(queue));
}

static void what_the_driver_lacks(void) {
  void *own = aligned_alloc(4096, 4096);
  bool result;
  SHOW(hsa_amd_memory_pool_can_migrate(host_pool, gpu_pool, &result));
  SHOW(hsa_amd_memory_pool_can_migrate(host_pool, no_pool, &result));
  SHOW(hsa_amd_memory_migrate(own, gpu_pool, 0));
  SHOW(hsa_amd_memory_migrate(own, gpu_pool, 1));
  SHOW(hsa_amd_spm_acquire(cpu));
  SHOW(hsa_amd_spm_acquire(gpu));
  SHOW(hsa_amd_spm_release(gpu));
  SHOW(hsa_amd_spm_set_dest_buffer(gpu, 4096, own, own, own, &result));
}

static hsa_status_t show_event(const hsa_amd_event_t *event, void *data) {
  uint16_t version;
  SHOW(event->event_type + (long)data);
  SHOW(hsa_system_get_info(HSA_SYSTEM_INFO_VERSION_MAJOR, &version));
  return 0;
}

static void shutdown_event(void) {
  SHOW(hsa_amd_register_system_event_handler(show_event, (void *)0x100));
  SHOW(hsa_amd_register_system_event_handler(show_event, (void *)0x200));
  SHOW(hsa_init());
  SHOW(hsa_shut_down());
}

int main(int count, char **names) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  SHOW(hsa_shut_down());
  SHOW(hsa_signal_create(0, 0, NULL, &no_signal));
  start();
  OK(hsa_iterate_agents(note, NULL));
  for (int n = 1; n < count; n++) {
    CASE(allocation) CASE(access_control) CASE(locking) CASE(deallocation_callbacks) CASE(sharing)
    CASE(virtual_memory) CASE(signals) CASE(copies) CASE(engines) CASE(queues) CASE(scratch_limits)
    CASE(executables) CASE(code_list) CASE(queries) CASE(extensions) CASE(what_the_driver_lacks)
    CASE(shutdown_event) CASE(pinning) CASE(pc_sampling) CASE(managed_memory)
  }
  SHOW(hsa_shut_down());
}
