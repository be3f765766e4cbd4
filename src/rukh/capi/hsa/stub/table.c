/* The exported functions, and the table that they call through, in which tools replace entries.
 * Its layout is that of ROCr's hsa_api_trace.h. */
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "native.h"

typedef struct {
  u32 major, size, step, reserved;
} table_version;

/* Only their addresses are needed, so all are declared alike, under other names. */
#define EXPORTED(...)
#define OWN(name) extern void at_##name(void) __asm__("own_" #name);
#include "exports.h"
#undef OWN
#define OWN(name)

#define TABLE(table, major, step) struct { table_version version;
#define ENTRY(name, own) void *name;
#define END(table) } table;

typedef struct {
#include "table.h"
} tables;

#undef TABLE
#undef ENTRY
#undef END
#define TABLE(table, major, step) .table = {{major, sizeof((tables *)0)->table, step},
#define ENTRY(name, own) own,
#define END(table) },

static const tables original = {
#include "table.h"
};
static tables live = {
#include "table.h"
};

static struct {
  table_version version;
  void *parts[6];
} root = {{ROOT_MAJOR, sizeof root, ROOT_STEP},
          {&live.CoreApiTable, &live.AmdExtTable, &live.FinalizerExtTable, &live.ImageExtTable,
           &live.ToolsApiTable, &live.PcSamplingExtTable}};

#undef EXPORTED
#define EXPORTED(result, name, function, parameters, arguments) \
  EXPORT result name parameters {                               \
    void *callee = function;                                    \
    return ((result(*) parameters)callee)arguments;             \
  }
#include "exports.h"

static void *rukh_hsa_reset_table(void) {
  live = original;
  return &root;
}

typedef struct {
  u64 skip;
  const char *found;
} search;

static int look_for_priority(struct dl_phdr_info *library, size_t size, void *data) {
  static const char wanted[] = "HSA_AMD_TOOL_PRIORITY";
  search *state = data;
  u64 strings = 0, bytes = 0;
  for (int n = 0; n < library->dlpi_phnum && *library->dlpi_name; n++) {
    if (library->dlpi_phdr[n].p_type != PT_DYNAMIC) continue;
    ElfW(Dyn) *entry = (void *)(library->dlpi_addr + library->dlpi_phdr[n].p_vaddr);
    for (; entry->d_tag != DT_NULL; entry++) {
      if (entry->d_tag == DT_STRTAB) strings = entry->d_un.d_ptr;
      if (entry->d_tag == DT_STRSZ) bytes = entry->d_un.d_val;
    }
  }
  if (strings < library->dlpi_addr) strings += library->dlpi_addr; /* not all are relocated */
  if (!memmem((void *)strings, bytes, wanted, sizeof wanted) || state->skip--) return 0;
  state->found = library->dlpi_name;
  return 1;
}

/* The path of the nth loaded library that may be a tool. Opening each to ask would run the
 * constructors of any that the loader has yet to reach. */
static const char *rukh_hsa_loaded_tool(u64 n) {
  search state = {n};
  dl_iterate_phdr(look_for_priority, &state);
  return state.found;
}

/* For rocprofiler-register: ROCr 7.2.4 is version 1.18.0. */
static u32 rukh_hsa_version(void) { return 11800; }

static void rukh_hsa_print(const char *text, FILE *file) {
  fputs(text, file ?: stderr);
  fflush(file ?: stderr);
}

/* These give a number of bytes, or a negated errno. */
static long rukh_hsa_read_file(int file, void *memory, size_t size, off_t offset) {
  long count = TEMP_FAILURE_RETRY(pread(file, memory, size, offset));
  return count < 0 ? -errno : count;
}

static long rukh_hsa_write_file(int file, const void *memory, size_t size, off_t offset) {
  long count = TEMP_FAILURE_RETRY(pwrite(file, memory, size, offset));
  return count < 0 ? -errno : count;
}

static u32 rukh_hsa_copy_samples(u64 session, size_t size, void *target) {
  return STUB_FORWARD("rukh_hsa_copy_samples", session, size, (u64)target);
}

void *stub_function(const char *name) {
#define FIND(function) \
  if (!strcmp(name, #function)) return function;
  FIND(dlopen) FIND(dlsym) FIND(dlclose) FIND(dlerror)
  FIND(rukh_hsa_stop_handlers) FIND(pthread_join)
  FIND(rukh_hsa_reset_table) FIND(rukh_hsa_loaded_tool) FIND(rukh_hsa_version) FIND(rukh_hsa_print)
  FIND(rukh_hsa_forget_pools) FIND(rukh_hsa_read_file) FIND(rukh_hsa_write_file)
  FIND(rukh_hsa_copy_samples)
  FIND(rukh_hsa_code_list) FIND(rukh_hsa_new_code) FIND(rukh_hsa_list_code) FIND(rukh_hsa_unlist_code)
  FIND(rukh_hsa_intercept_open) FIND(rukh_hsa_intercept_add)
  FIND(rukh_hsa_intercept_ring) FIND(rukh_hsa_intercept_close)
#undef EXPORTED
#define EXPORTED(result, exported, ...) FIND(exported)
#include "exports.h"
  return NULL;
}
