/* Uses the real libdrm as ROCr does. Prints what each card says, and then, unless it is given an
 * argument, shares buffers between the first two. */
#include <errno.h>
#include <fcntl.h>
#include <libdrm/amdgpu.h>
#include <libdrm/amdgpu_drm.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xf86drm.h>

#include <linux/kfd_ioctl.h>

#define REQUIRE(...) \
  ((__VA_ARGS__) ? 0 : (fprintf(stderr, "line %d: false: %s\n", __LINE__, #__VA_ARGS__), exit(1), 0))
#define OK(...) REQUIRE(!(__VA_ARGS__))

enum { GPUS = 2, MAX_GPUS = 64, PAGE = 4096, SIZE = 4 * PAGE, ROUNDS = 20 };

/* It is newer than Debian 12's headers. */
typedef struct {
  uint64_t handle;
  uint32_t flags, descriptor;
} export_args;
#define EXPORT_DMABUF _IOWR('K', 0x24, export_args)

static int kfd;
static amdgpu_device_handle devices[MAX_GPUS];
static struct kfd_process_device_apertures apertures[GPUS];

static bool open_card(int n) {
  uint32_t major, minor;
  struct amdgpu_gpu_info info;
  amdgpu_device_handle again;
  int node = drmOpenRender(128 + n);
  if (node < 0) return false;
  OK(amdgpu_device_initialize(node, &major, &minor, &devices[n]));
  OK(amdgpu_device_initialize(node, &major, &minor, &again));
  REQUIRE(again == devices[n]);
  OK(amdgpu_query_gpu_info(again, &info));
  drmVersionPtr version = drmGetVersion(node);
  printf("%s %x family %u, %u CUs: %s\n", version->name, info.asic_id, info.family_id,
         info.cu_active_number, amdgpu_get_marketing_name(again));
  struct amdgpu_heap_info heap;
  OK(amdgpu_query_heap_info(again, AMDGPU_GEM_DOMAIN_GTT, 0, &heap));
  REQUIRE(heap.heap_size && !heap.heap_usage);
  drmClose(node);
  return true;
}

/* libdrm finds these in sysfs. */
static void find_on_the_bus(amdgpu_device_handle device) {
  struct amdgpu_gpu_info info;
  drmDevicePtr card;
  OK(amdgpu_query_gpu_info(device, &info));
  OK(drmGetDevice2(amdgpu_device_get_fd(device), DRM_DEVICE_GET_PCI_REVISION, &card));
  REQUIRE(card->bustype == DRM_BUS_PCI && card->deviceinfo.pci->device_id == info.asic_id);
  REQUIRE(card->deviceinfo.pci->revision_id == info.pci_rev_id);
}

static void acquire_cards(void) {
  kfd = open("/dev/kfd", O_RDWR);
  struct kfd_ioctl_get_process_apertures_new_args all = {(uintptr_t)apertures, GPUS};
  OK(ioctl(kfd, AMDKFD_IOC_GET_PROCESS_APERTURES_NEW, &all));
  for (int n = 0; n < GPUS; n++) {
    struct kfd_ioctl_acquire_vm_args vm = {amdgpu_device_get_fd(devices[n]), apertures[n].gpu_id};
    OK(ioctl(kfd, AMDKFD_IOC_ACQUIRE_VM, &vm));
  }
}

static uint64_t available(void) {
  struct kfd_ioctl_get_available_memory_args args = {.gpu_id = apertures[0].gpu_id};
  OK(ioctl(kfd, AMDKFD_IOC_AVAILABLE_MEMORY, &args));
  return args.available;
}

/* A dma-buf that alone keeps some of the first GPU's memory. */
static int new_dma_buf(void) {
  struct kfd_ioctl_alloc_memory_of_gpu_args memory = {
      .size = SIZE, .gpu_id = apertures[0].gpu_id, .flags = KFD_IOC_ALLOC_MEM_FLAGS_VRAM};
  OK(ioctl(kfd, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, &memory));
  export_args exported = {memory.handle};
  OK(ioctl(kfd, EXPORT_DMABUF, &exported));
  OK(ioctl(kfd, AMDKFD_IOC_FREE_MEMORY_OF_GPU, &memory.handle));
  return exported.descriptor;
}

static void share_a_buffer(void) {
  amdgpu_bo_handle buffers[GPUS];
  char *views[GPUS];
  uint64_t before = available(), address = 1ull << 32;
  int dma_buf = new_dma_buf();
  REQUIRE(mmap(NULL, SIZE, PROT_READ, MAP_SHARED, dma_buf, 0) == MAP_FAILED);
  for (int n = 0; n < GPUS; n++) {
    struct amdgpu_bo_import_result imported;
    uint32_t handle;
    OK(amdgpu_bo_import(devices[n], amdgpu_bo_handle_type_dma_buf_fd, dma_buf, &imported));
    buffers[n] = imported.buf_handle;
    OK(amdgpu_bo_export(buffers[n], amdgpu_bo_handle_type_kms, &handle));
    REQUIRE(imported.alloc_size == SIZE && handle == 1);
    OK(amdgpu_bo_cpu_map(buffers[n], (void **)&views[n]));
    OK(amdgpu_bo_va_op(buffers[n], PAGE, PAGE, address, 0, AMDGPU_VA_OP_MAP));
    REQUIRE(amdgpu_bo_va_op(buffers[n], 0, PAGE, address, 0, AMDGPU_VA_OP_MAP) == -EINVAL);
  }
  close(dma_buf);
  strcpy(views[0] + PAGE, "shared");
  OK(strcmp(views[1] + PAGE, "shared"));

  struct amdgpu_bo_info info;
  struct amdgpu_bo_metadata metadata = {.tiling_info = 5, .size_metadata = 4, .umd_metadata = {42}};
  OK(amdgpu_bo_set_metadata(buffers[0], &metadata));
  OK(amdgpu_bo_query_info(buffers[1], &info));
  REQUIRE(info.alloc_size == SIZE && info.preferred_heap == AMDGPU_GEM_DOMAIN_VRAM);
  REQUIRE(info.metadata.tiling_info == 5 && info.metadata.size_metadata == 4);
  REQUIRE(info.metadata.umd_metadata[0] == 42);

  OK(amdgpu_bo_va_op(buffers[0], PAGE, PAGE, address, 0, AMDGPU_VA_OP_UNMAP));
  REQUIRE(amdgpu_bo_va_op(buffers[0], PAGE, PAGE, address, 0, AMDGPU_VA_OP_UNMAP) == -ENOENT);
  OK(amdgpu_bo_free(buffers[0]));
  REQUIRE(available() == before - SIZE);
  OK(amdgpu_bo_free(buffers[1])); /* which unmaps it too */
  REQUIRE(available() == before);
}

int main(int count, char **arguments) {
  for (int n = 0; n < MAX_GPUS && open_card(n);) n++;
  if (count > 1) return 0;
  REQUIRE(drmGetDevices2(0, NULL, 0) == GPUS);
  for (int n = 0; n < GPUS; n++) find_on_the_bus(devices[n]);
  acquire_cards();
  for (int round = 0; round < ROUNDS; round++) share_a_buffer();
}
