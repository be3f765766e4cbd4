/* A program for glibc 2.28, which reaches the GPU through the preloaded library and both stubs. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <gnu/libc-version.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/stat.h>

enum { HSA_AGENT_INFO_NAME = 0, CL_DEVICE_TYPE_GPU = 4 };

static int print_agent(uint64_t agent, void *unused) {
  int (*get_info)(uint64_t, int, void *) = dlsym(RTLD_DEFAULT, "hsa_agent_get_info");
  char name[64];
  int status = get_info(agent, HSA_AGENT_INFO_NAME, name);
  printf("agent %s\n", name);
  return status;
}

/* The functions of the stat family that glibc gained in 2.33, as a program that looks for them. */
static void print_devices(void) {
  int (*by_path)(const char *, struct stat *) = dlsym(RTLD_DEFAULT, "stat");
  int (*by_descriptor)(int, struct stat *) = dlsym(RTLD_DEFAULT, "fstat");
  struct stat linked, found, opened;
  int failed = stat("/dev/kfd", &linked) || by_path("/dev/kfd", &found) ||
               by_descriptor(open("/dev/kfd", O_RDWR), &opened);
  if (!failed && S_ISCHR(linked.st_mode) && S_ISCHR(found.st_mode) && S_ISCHR(opened.st_mode))
    puts("/dev/kfd is a device");

  glob_t nodes;
  if (!glob("/sys/class/drm/renderD*/device/vendor", GLOB_MARK, NULL, &nodes))
    puts(nodes.gl_pathv[0]);
}

static void print_opencl_devices(const char *path) {
  void *library = dlopen(path, RTLD_NOW);
  if (!library) return (void)puts(dlerror());
  void *(*find)(const char *) = dlsym(library, "clGetExtensionFunctionAddress");
  int (*get_platforms)(unsigned, void *, unsigned *) = find("clIcdGetPlatformIDsKHR");
  void ***platform; /* it begins with its table, whose third entry is clGetDeviceIDs */
  unsigned count = 0;
  if (get_platforms(1, &platform, NULL)) return;
  int (*get_devices)(void *, uint64_t, unsigned, void *, unsigned *) = (*platform)[2];
  get_devices(platform, CL_DEVICE_TYPE_GPU, 0, NULL, &count);
  printf("%u OpenCL device\n", count);
}

int main(int count, char **arguments) {
  printf("glibc %s\n", gnu_get_libc_version());
  print_devices();
  int (*init)(void) = dlsym(RTLD_DEFAULT, "hsa_init");
  int (*each_agent)(void *, void *) = dlsym(RTLD_DEFAULT, "hsa_iterate_agents");
  if (init() || each_agent(print_agent, NULL)) return 1;
  print_opencl_devices(arguments[1]);
  return 0;
}
