/* Prints every attribute of the system and of a CPU and a GPU, for comparison between two runtimes. */
#include "common.h"

#define SHOW(label, first, last, call)                     \
  for (int key = first; key <= last; key++) {              \
    unsigned char value[128];                              \
    memset(value, 0, sizeof value);                        \
    printf("%s %#x: %#x ", label, key, call);              \
    for (int n = 0; n < 80; n++) printf("%02x", value[n]); \
    printf("\n");                                          \
  }

static hsa_status_t show_pool(hsa_amd_memory_pool_t pool, void *owner) {
  static int number;
  char label[64];
  sprintf(label, "%s pool%d", (char *)owner, number++);
  SHOW(label, 0, 20, hsa_amd_memory_pool_get_info(pool, key, value));
  strcat(label, " from-cpu");
  SHOW(label, 0, 2, hsa_amd_agent_memory_pool_get_info(cpu, pool, key, value));
  strcpy(strrchr(label, '-'), "-gpu");
  SHOW(label, 0, 2, hsa_amd_agent_memory_pool_get_info(gpu, pool, key, value));
  return HSA_STATUS_SUCCESS;
}

static hsa_status_t show_region(hsa_region_t region, void *owner) {
  static int number;
  char label[64];
  sprintf(label, "%s region%d", (char *)owner, number++);
  SHOW(label, 0, 8, hsa_region_get_info(region, key, value));
  SHOW(label, 0xA000, 0xA003, hsa_region_get_info(region, key, value));
  return HSA_STATUS_SUCCESS;
}

static hsa_status_t show_cache(hsa_cache_t cache, void *unused) {
  static int number;
  char label[64];
  sprintf(label, "gpu cache%d", number++);
  SHOW(label, 0, 4, hsa_cache_get_info(cache, key, value));
  return HSA_STATUS_SUCCESS;
}

static hsa_status_t show_isa(hsa_isa_t isa, void *unused) {
  static int number;
  char label[64];
  sprintf(label, "isa%d", number++);
  SHOW(label, 0, 18, hsa_isa_get_info_alt(isa, key, value));
  return HSA_STATUS_SUCCESS;
}

int main(void) {
  start();
  SHOW("system", 0, 7, hsa_system_get_info(key, value));
  SHOW("system", 0x200, 0x20F, hsa_system_get_info(key, value));
  for (int is_gpu = 0; is_gpu < 2; is_gpu++) {
    hsa_agent_t agent = is_gpu ? gpu : cpu;
    char *label = is_gpu ? "gpu" : "cpu";
    SHOW(label, 0, 24, hsa_agent_get_info(agent, key, value));
    SHOW(label, 0xA000, 0xA01F, hsa_agent_get_info(agent, key, value));
    SHOW(label, 0xA100, 0xA11F, hsa_agent_get_info(agent, key, value));
    SHOW(label, 0x3000, 0x300D, hsa_agent_get_info(agent, key, value));
    OK(hsa_amd_agent_iterate_memory_pools(agent, show_pool, label));
    OK(hsa_agent_iterate_regions(agent, show_region, label));
  }
  OK(hsa_agent_iterate_caches(gpu, show_cache, NULL));
  OK(hsa_agent_iterate_isas(gpu, show_isa, NULL));
}
