/* The library that `rukh run` preloads. It sends the driver's paths to the machine's folder and
 * the driver's calls to the service, and leaves everything else alone. */
#pragma once
/* These would rename the functions that are defined here, or define them inline. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#include "../../rpc/native/api.h"

#define EXPORT __attribute__((visibility("default")))

/* The definition that this library's own stands in front of. */
#define NEXT(name)                                     \
  ({                                                   \
    static void *_Atomic next;                         \
    if (!next) next = dlsym(RTLD_NEXT, #name);         \
    (__typeof__(&name))next;                           \
  })

/* places.c */
const char *machine_folder(void); /* null outside `rukh run` */
enum device { NO_DEVICE, KFD, RENDER_NODE };
enum device device_of(int descriptor);
bool is_within(const char *path, const char *top);
bool move_to_folder(const char *path, char moved[PATH_MAX]);
/* Sets `*real` to `path` itself, or to what libc must be given in its place, which is absolute.
 * `how` is a set of `rukh_path_use`. Sets errno and gives false if the path leads nowhere. */
bool locate(int at, const char *path, int how, const char **real, char buffer[PATH_MAX]);
/* The path that a program knows a real one by: the same, or what follows the machine's folder. */
const char *as_seen(const char *real);
/* The path that the program opened, or "" if the file is not in the machine's folder. */
const char *path_in_machine(int descriptor, char path[PATH_MAX]);
/* If the descriptor is of one of the machine's files in /sys, gives it the present contents. */
void refresh(int descriptor);

/* driver.c. A descriptor to read in place of /proc/self/maps, or -1 for the real one. */
int renamed_maps(void);

/* core_dump.c. The calling thread is about to write a core dump. */
void dump_begins(void);

/* runtime.c. A symbol of a library that is already loaded, and the HSA runtime's own function. */
void *find_in(const char *library, const char *name);
void *runtimes_own(const char *name, const void *caller);

/* events.c. The ioctl gives 0, an errno or ASK_THE_SERVICE. */
enum { ASK_THE_SERVICE = -1 };
int event_ioctl(uint32_t request, void *argument);
void map_events(void);    /* once the process is attached */
void forget_events(void); /* in the child of a fork */
void wake_the_engine(void);

/* waits.c. For each `hsa_init`, since the runtime may have been loaded again elsewhere. A first wait
 * is too late: the look-up needs the loader's lock, whose holder may be waiting for that thread. */
void find_waits(const void *caller);

/* checked/signals.c. Each is null in the library that is preloaded without --check. */
__attribute__((weak, visibility("hidden"))) void find_checked_functions(const void *caller); /* as `find_waits` */
__attribute__((weak, visibility("hidden"))) void note_sighting(void *signal);

/* limits.c. Says, once, which limit explains a failed call's errno, if any does. Sets errno. */
void name_limit(int error);

/* connection.c. Those that give an int give 0 or an errno. */
int attach(void);
bool is_attached(void);
/* `data` is sent and then overwritten. `*descriptor` is -1 unless the reply brings one. */
int call_service(rukh_call_header, void *data, size_t size, uint64_t *value, int *descriptor);
/* The same on a connection of its own, for any process. Gives EPIPE if there is no service. */
int call_unattached(rukh_call_header, void *data, size_t size);
/* The same on a given connection. Gives EPIPE if the service has gone. */
int exchange(int socket, rukh_call_header, void *data, size_t size, uint64_t *value,
             int *descriptor);
void notify(rukh_call_header); /* a call with no result, from one thread at a time, if attached */
int out_of_the_way(int descriptor); /* moves it above the numbers that programs choose */
_Noreturn void give_up(const char *message);
_Noreturn void machine_is_gone(void);

/* lifeline.c. Opens the driver on a new connection, and keeps it open. Gives 0 or an errno. */
int start_lifeline(int socket);
