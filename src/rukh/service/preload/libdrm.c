/* The part of libdrm_amdgpu that ROCr uses to learn about a card. Under `rukh run` every render
 * node is a virtual one, so none of this is passed on. */
#include "preload.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { DRM_MAJOR = 3, DRM_MINOR = 49, IDS_FLAGS_FUSION = 1, COUNTER_KILOHERTZ = 100000 };

typedef struct {
  int descriptor;
  rukh_card card;
} device;

/* libdrm's `struct amdgpu_gpu_info`, with only the fields that are filled in named. */
typedef struct {
  uint32_t asic_id, revisions[2], family_id;
  uint64_t ids_flags, clocks[2];
  uint32_t shape[8], gpu_counter_freq, rest[85];
} gpu_info;

EXPORT int amdgpu_device_initialize(int descriptor, uint32_t *major, uint32_t *minor,
                                    device **handle) {
  if (device_of(descriptor) != RENDER_NODE) return -EBADF;
  device *made = calloc(1, sizeof *made);
  if (!made) return -ENOMEM;
  if (pread(descriptor, &made->card, sizeof made->card, 0) < 0 ||
      (made->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 0)) < 0) {
    free(made);
    return -errno;
  }
  *major = DRM_MAJOR;
  *minor = DRM_MINOR;
  *handle = made;
  return 0;
}

EXPORT int amdgpu_device_deinitialize(device *handle) {
  close(handle->descriptor);
  free(handle);
  return 0;
}

EXPORT int amdgpu_device_get_fd(device *handle) { return handle->descriptor; }

EXPORT const char *amdgpu_get_marketing_name(device *handle) { return handle->card.name; }

EXPORT int amdgpu_query_gpu_info(device *handle, gpu_info *info) {
  *info = (gpu_info){.asic_id = handle->card.device_id,
                     .family_id = handle->card.family_id,
                     .ids_flags = handle->card.integrated ? IDS_FLAGS_FUSION : 0,
                     .gpu_counter_freq = COUNTER_KILOHERTZ};
  return 0;
}

/* libdrm's own would take the handle for one of its own. Buffer objects start from these. */
EXPORT int amdgpu_bo_import(void) { return -ENOSYS; }
EXPORT int amdgpu_bo_alloc(void) { return -ENOSYS; }
EXPORT int amdgpu_query_info(void) { return -ENOSYS; }
