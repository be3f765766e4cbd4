/* A tool library that says what happens to it. NAME, ACCEPTS and perhaps PRIORITY are defined. With
 * REGISTER it stands in for rocprofiler-register, and returns $REGISTER_STATUS. With PROFILER it
 * stands in for the profiler to which the real one hands the table. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef PRIORITY
const uint32_t HSA_AMD_TOOL_PRIORITY = PRIORITY;
#endif

typedef struct {
  uint32_t version[4];
  void *entries[6];
} table;

static int (*get_info)(int, void *);

static int get_info_aloud(int attribute, void *value) {
  printf("%s sees %d\n", NAME, attribute);
  return get_info(attribute, value);
}

static void replace_get_info(table *root) {
  table *core = root->entries[0];
  get_info = core->entries[2];
  core->entries[2] = get_info_aloud;
}

bool OnLoad(table *root, uint64_t version, uint64_t count, const char *const *failed) {
  printf("%s loads with version %d after", NAME, (int)version);
  while (count--) printf(" [%s]", *failed++);
  puts("");
  if (ACCEPTS) replace_get_info(root);
  return ACCEPTS;
}

void OnUnload(void) {
  uint16_t major;
  printf("%s unloads with status %d\n", NAME, get_info(0, &major));
}

#ifdef REGISTER
int rocprofiler_register_library_api_table(const char *name, uint32_t (*get_version)(void),
                                           uint32_t version, table **tables, uint64_t count,
                                           uint64_t *identifier) {
  int status = atoi(getenv("REGISTER_STATUS"));
  printf("%s registers %d table as %d and %d\n", name, (int)count, version, get_version());
  if (!status) replace_get_info(*tables);
  *identifier = 1;
  return status;
}

const char *rocprofiler_register_error_string(int status) { return "no tools at 100%s"; }
#endif

#ifdef PROFILER
int rocprofiler_set_api_table(const char *name, uint64_t version, uint64_t instance, table **tables,
                              uint64_t count) {
  printf("%s gives %d table as %d\n", name, (int)count, (int)version);
  replace_get_info(*tables);
  return 0;
}
#endif
