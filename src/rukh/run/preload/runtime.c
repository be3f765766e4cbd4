/* The HSA runtime's functions that this library stands in front of. */
#include "memory.h"

#include <pthread.h>

/* From hsa.h and hsa_ven_amd_loader.h: the extension, its table's start, and what to ask of it. */
enum { SUCCESS = 0, NOT_INITIALIZED = 0x100B };
enum { AMD_LOADER = 0x201, STORAGE_MEMORY_BASE = 5, STORAGE_MEMORY_SIZE = 6, LOAD_BASE = 9 };

typedef struct {
  void *others[4];
  int (*loaded_code_object_get_info)(uint64_t loaded, int attribute, uint64_t *value);
} loader_table;

typedef int (*table_getter)(uint16_t extension, uint16_t major, size_t size, void *table);

void *find_in(const char *library, const char *name) {
  void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  void *found = handle ? dlsym(handle, name) : NULL;
  if (handle) dlclose(handle);
  return found;
}

/* RTLD_NEXT misses a runtime that was opened without RTLD_GLOBAL, and a wheel may have renamed it.
 * The library that called us depends on it, though. */
void *runtimes_own(const char *name, const void *caller) {
  Dl_info calling;
  void *found = dlsym(RTLD_NEXT, name);
  if (!found && dladdr(caller, &calling)) found = find_in(calling.dli_fname, name);
  return found ? found : find_in("libhsa-runtime64.so.1", name);
}

static _Thread_local int (*init)(void), status;
static void init_alone(void) { status = init(), init = NULL; }

/* ROCr's first call makes its start-up lock with no guard, so no other may run beside it. */
EXPORT int hsa_init(void) {
  static pthread_once_t first;
  if (init) return init(); /* from a tool that this thread's call is loading */
  if (!(init = runtimes_own(__func__, __builtin_return_address(0)))) return NOT_INITIALIZED;
  find_runtimes();
  find_waits(__builtin_return_address(0));
  if (find_checked_functions) find_checked_functions(__builtin_return_address(0));
  pthread_once(&first, init_alone);
  if (init) init_alone();
  return status;
}

/* Says where a code object's file is, since loaded code has no source lines. */
static void tell_service(uint64_t loaded, table_getter get_table) {
  loader_table loader;
  if (!get_table || get_table(AMD_LOADER, 1, sizeof loader, &loader) != SUCCESS) return;
  rukh_call_header request = {RUKH_CALL_CODE, {0}};
  loader.loaded_code_object_get_info(loaded, STORAGE_MEMORY_BASE, &request.arguments[0]);
  loader.loaded_code_object_get_info(loaded, STORAGE_MEMORY_SIZE, &request.arguments[1]);
  loader.loaded_code_object_get_info(loaded, LOAD_BASE, &request.arguments[2]);
  call_service(request, NULL, 0, &(uint64_t){0}, &(int){0});
}

EXPORT int hsa_executable_load_agent_code_object(uint64_t executable, uint64_t agent,
                                                 uint64_t reader, const char *options,
                                                 uint64_t *loaded) {
  const void *caller = __builtin_return_address(0);
  __typeof__(&hsa_executable_load_agent_code_object) load = runtimes_own(__func__, caller);
  uint64_t unwanted;
  if (!load) return NOT_INITIALIZED;
  if (!loaded) loaded = &unwanted;
  int status = load(executable, agent, reader, options, loaded);
  if (status == SUCCESS)
    tell_service(*loaded, runtimes_own("hsa_system_get_major_extension_table", caller));
  return status;
}
