/* Makes, maps and shares buffers through the real libdrm, and has a client die holding some. */
#include <errno.h>
#include <fcntl.h>
#include <libdrm/amdgpu.h>
#include <libdrm/amdgpu_drm.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xf86drm.h>

#include <linux/kfd_ioctl.h>

#define REQUIRE(...) \
  ((__VA_ARGS__) ? 0 : (fprintf(stderr, "line %d: false: %s\n", __LINE__, #__VA_ARGS__), exit(1), 0))
#define OK(...) REQUIRE(!(__VA_ARGS__))

enum { PAGE = 4096, SIZE = 4 * PAGE, RW = AMDGPU_VM_PAGE_READABLE | AMDGPU_VM_PAGE_WRITEABLE };
static const uint64_t BASE = 1ull << 32;

static int kfd, node;
static uint32_t gpu_id;
static amdgpu_device_handle device;

static void open_node(void) {
  uint32_t major, minor;
  node = drmOpenRender(128);
  OK(amdgpu_device_initialize(node, &major, &minor, &device));
}

static void acquire(void) {
  struct kfd_process_device_apertures apertures;
  struct kfd_ioctl_get_process_apertures_new_args all = {(uintptr_t)&apertures, 1};
  kfd = open("/dev/kfd", O_RDWR);
  OK(ioctl(kfd, AMDKFD_IOC_GET_PROCESS_APERTURES_NEW, &all));
  OK(ioctl(kfd, AMDKFD_IOC_ACQUIRE_VM,
           &(struct kfd_ioctl_acquire_vm_args){node, gpu_id = apertures.gpu_id}));
}

static uint64_t available(void) {
  struct kfd_ioctl_get_available_memory_args args = {.gpu_id = gpu_id};
  OK(ioctl(kfd, AMDKFD_IOC_AVAILABLE_MEMORY, &args));
  return args.available;
}

static int allocate(uint64_t flags, amdgpu_bo_handle *made) {
  struct amdgpu_bo_alloc_request request = {SIZE, PAGE, AMDGPU_GEM_DOMAIN_VRAM, flags};
  return amdgpu_bo_alloc(device, &request, made);
}

static int change(amdgpu_bo_handle buffer, int operation, int first_page, int pages) {
  return amdgpu_bo_va_op_raw(device, buffer, 0, pages * PAGE, BASE + first_page * PAGE, RW, operation);
}

static void refusals(void) {
  amdgpu_bo_handle buffer;
  amdgpu_context_handle context;
  void *view;
  uint32_t descriptor;
  REQUIRE(allocate(1ull << 40, &buffer) == -EINVAL);
  OK(allocate(AMDGPU_GEM_CREATE_NO_CPU_ACCESS | AMDGPU_GEM_CREATE_VM_ALWAYS_VALID, &buffer));
  REQUIRE(amdgpu_bo_cpu_map(buffer, &view) == -EPERM);
  REQUIRE(amdgpu_bo_export(buffer, amdgpu_bo_handle_type_dma_buf_fd, &descriptor) && errno == EPERM);
  OK(amdgpu_bo_free(buffer));
  for (int n = 0; n < 2; n++) REQUIRE(amdgpu_cs_ctx_create(device, &context) == -EOPNOTSUPP);
}

static void split_a_mapping(void) {
  amdgpu_bo_handle first, second;
  OK(allocate(0, &first) || allocate(0, &second));
  OK(change(first, AMDGPU_VA_OP_MAP, 0, 4));
  OK(change(second, AMDGPU_VA_OP_REPLACE, 1, 1));
  OK(change(NULL, AMDGPU_VA_OP_CLEAR, 2, 1));
  REQUIRE(change(first, AMDGPU_VA_OP_UNMAP, 1, 1) == -ENOENT);
  REQUIRE(change(first, AMDGPU_VA_OP_UNMAP, 2, 1) == -ENOENT);
  OK(change(first, AMDGPU_VA_OP_UNMAP, 3, 1) || change(first, AMDGPU_VA_OP_UNMAP, 0, 1));
  REQUIRE(change(first, AMDGPU_VA_OP_MAP, 0, 4) == -EINVAL);
  OK(amdgpu_bo_free(second) || change(first, AMDGPU_VA_OP_MAP, 0, 4) || amdgpu_bo_free(first));
}

static int wait_for(uint32_t timeline, uint64_t point, int64_t deadline, unsigned flags) {
  return drmSyncobjTimelineWait(node, &timeline, &point, 1, deadline, flags, NULL);
}

static void *wait_for_seven(void *timeline) {
  OK(wait_for(*(uint32_t *)timeline, 7, INT64_MAX, DRM_SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT));
  return NULL;
}

static void map_on_a_timeline(void) {
  struct { /* it has grown since Debian 12's headers */
    uint32_t handle, pad, operation, flags;
    uint64_t address, offset, size, point;
    uint32_t timeline, inputs;
    uint64_t input_handles;
  } request = {.operation = AMDGPU_VA_OP_MAP, .flags = RW, .address = BASE, .size = SIZE, .point = 7};
  amdgpu_bo_handle buffer;
  pthread_t waiter;
  uint64_t point;
  OK(allocate(0, &buffer) || amdgpu_bo_export(buffer, amdgpu_bo_handle_type_kms, &request.handle));
  OK(drmSyncobjCreate(node, 0, &request.timeline));
  uint32_t timeline = request.timeline;
  REQUIRE(wait_for(timeline, 7, 0, 0) == -EINVAL);
  REQUIRE(wait_for(timeline, 7, 0, DRM_SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT) == -ETIME);
  OK(pthread_create(&waiter, NULL, wait_for_seven, &timeline));
  OK(drmCommandWriteRead(node, DRM_AMDGPU_GEM_VA, &request, sizeof request));
  OK(pthread_join(waiter, NULL));
  OK(drmSyncobjQuery(node, &timeline, &point, 1));
  REQUIRE(point == 7 && wait_for(timeline, 8, 0, 0) == -EINVAL);
  OK(drmSyncobjReset(node, &timeline, 1));
  REQUIRE(wait_for(timeline, 0, 0, 0) == -EINVAL);
  OK(drmSyncobjDestroy(node, timeline) || amdgpu_bo_free(buffer));
  REQUIRE(wait_for(timeline, 7, 0, 0) == -ENOENT);
}

/* It dies with its own buffer and its parent's, both mapped and exported, and a thread in a wait. */
static void die_holding(int dma_buf) {
  struct amdgpu_bo_import_result imported;
  amdgpu_bo_handle own;
  uint32_t descriptor, timeline;
  pthread_t waiter;
  char *view;
  acquire();
  OK(amdgpu_bo_import(device, amdgpu_bo_handle_type_dma_buf_fd, dma_buf, &imported));
  OK(allocate(0, &own) || amdgpu_bo_export(own, amdgpu_bo_handle_type_dma_buf_fd, &descriptor));
  OK(change(own, AMDGPU_VA_OP_MAP, 0, 4) || change(imported.buf_handle, AMDGPU_VA_OP_MAP, 4, 4));
  OK(drmSyncobjCreate(node, 0, &timeline) || pthread_create(&waiter, NULL, wait_for_seven, &timeline));
  OK(amdgpu_bo_cpu_map(imported.buf_handle, (void **)&view));
  strcpy(view, "last words");
  raise(SIGKILL);
}

static void outlive_a_client(const char *program) {
  amdgpu_bo_handle buffer;
  uint32_t dma_buf;
  char *view, number[16];
  int status;
  uint64_t before = available();
  OK(allocate(0, &buffer) || amdgpu_bo_cpu_map(buffer, (void **)&view));
  OK(amdgpu_bo_export(buffer, amdgpu_bo_handle_type_dma_buf_fd, &dma_buf));
  if (!fork()) {
    sprintf(number, "%d", dup(dma_buf));
    execl(program, program, number, NULL);
  }
  REQUIRE(wait(&status) > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
  while (available() != before - SIZE) usleep(1000);
  OK(strcmp(view, "last words") || change(buffer, AMDGPU_VA_OP_MAP, 0, 4));
  OK(amdgpu_bo_free(buffer) || close(dma_buf));
  while (available() != before) usleep(1000);
}

/* It has memory of its own, at an address that the primary uses too, until its file closes. */
static void make_a_secondary(void) {
  const unsigned long create_process = _IO('K', 0x27);
  struct kfd_ioctl_alloc_memory_of_gpu_args first = {
      2 * BASE, SIZE, .gpu_id = gpu_id, .flags = KFD_IOC_ALLOC_MEM_FLAGS_VRAM};
  struct kfd_ioctl_alloc_memory_of_gpu_args second = first;
  struct kfd_ioctl_map_memory_to_gpu_args map = {0, (uintptr_t)&gpu_id, 1};
  OK(ioctl(kfd, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, &first));
  map.handle = first.handle;
  OK(ioctl(kfd, AMDKFD_IOC_MAP_MEMORY_TO_GPU, &map));
  uint64_t before = available();

  int other = open("/dev/kfd", O_RDWR), other_node = drmOpenRender(128), copy = dup(other);
  OK(ioctl(other, create_process, NULL) || close(other));
  REQUIRE(ioctl(copy, create_process, NULL) && errno == EINVAL);
  REQUIRE(ioctl(copy, AMDKFD_IOC_ACQUIRE_VM, &(int[]){node, gpu_id}) && errno == EINVAL);
  OK(ioctl(copy, AMDKFD_IOC_ACQUIRE_VM, &(int[]){other_node, gpu_id}));
  OK(ioctl(copy, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, &second));
  map.handle = second.handle, map.n_success = 0;
  OK(ioctl(copy, AMDKFD_IOC_MAP_MEMORY_TO_GPU, &map));
  REQUIRE(mmap(NULL, SIZE, PROT_READ, MAP_SHARED, node, second.mmap_offset) == MAP_FAILED);
  OK(munmap(mmap(NULL, SIZE, PROT_READ, MAP_SHARED, other_node, second.mmap_offset), SIZE));
  second.flags = KFD_IOC_ALLOC_MEM_FLAGS_USERPTR;
  REQUIRE(ioctl(copy, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, &second) && errno == EOPNOTSUPP);
  REQUIRE(ioctl(copy, AMDKFD_IOC_SVM, &(struct kfd_ioctl_svm_args){0}) && errno == EOPNOTSUPP);
  REQUIRE(available() == before - SIZE && !close(copy) && available() == before);
}

int main(int count, char **arguments) {
  alarm(60);
  open_node();
  if (count > 1) die_holding(atoi(arguments[1]));
  refusals();
  acquire();
  split_a_mapping();
  map_on_a_timeline();
  outlive_a_client(arguments[0]);
  make_a_secondary();
}
