/* What passes between the preloaded library and the service.
 *
 * Each thread has a sequenced-packet connection, on which it sends a request and waits for the
 * reply. Either is a header followed by up to RUKH_MAX_DATA bytes; a reply may bring a descriptor. */
#pragma once
#include <stdint.h>

#define RUKH_FOLDER_VARIABLE "RUKH_MACHINE_FOLDER"
#define RUKH_SOCKET_NAME "socket"

enum { RUKH_MAX_DATA = 1 << 14 }; /* the most that an ioctl's request can describe */

/* A message of this size, among the atomics, says that the program's own threads have all exited. */
enum { RUKH_ALONE_BYTES = 1 };

/* The service sets a byte for each granule of addresses whose unmapping it must hear of. The table
 * wraps round and is never cleared, so it hears of some others too. */
enum { RUKH_GRANULE_BYTES = 1 << 21, RUKH_WATCHED_GRANULES = 1 << 14 };

enum rukh_call {
  /* Opens the driver until this connection closes. From then on the requests go the other way, and
   * each is a `rukh_atomic`. Takes an address that the service should be able to read, and that
   * of the process's table of watched granules. */
  RUKH_CALL_ATTACH,
  /* Takes the request, the file's descriptor and mark (see run/secondaries.py), and the argument's
   * bytes, which it gives back. With a descriptor, `value` is the offset of the field for it. */
  RUKH_CALL_IOCTL,
  /* The same for a render node. */
  RUKH_CALL_RENDER_IOCTL,
  /* Takes an offset, a size, and twice the file's mark, plus 1 for a render node. Gives the
   * descriptor to map, and the offset in it. */
  RUKH_CALL_MMAP,
  /* Takes the address and size of a code object's file, and the base at which it is loaded. */
  RUKH_CALL_CODE,
  /* Gives a descriptor of the process's /proc/self/maps, with the names that Linux would show. */
  RUKH_CALL_MAPS,
  /* Takes an address in GPU memory. Gives the descriptor that holds it and the offset there, and as
   * data the number of bytes to its allocation's end, in 64 bits. */
  RUKH_CALL_LOCATE,
  /* Takes the address and size of new pages, and the descriptor of the file that they are mapped
   * from, at an offset equal to the address. */
  RUKH_CALL_PAGES_SHARED,
  /* Takes an address and a size that are about to be unmapped, and are shared or watched. */
  RUKH_CALL_PAGES_UNMAPPED,
  /* Takes a `rukh_shared`, and gives the descriptor to map it from. */
  RUKH_CALL_SHARED_STATE,
  /* Takes a set of `rukh_path_use`, and as data an absolute path in /sys or /proc. Gives in its place
   * the path to use. The caller need not have opened the driver. */
  RUKH_CALL_PATH,

  /* A stub library's call: takes a `rukh_stub_message` with the function's name and arguments. Gives
   * a `rukh_reverse_call` as the value, and a message for it. */
  RUKH_CALL_HSA,
  RUKH_CALL_OPENCL,
  /* Takes a reverse call's result, and gives what the call that asked for it would have. */
  RUKH_CALL_RESUME,

  /* Under --check. */
  /* The first four have as data the return addresses of the caller's backtrace. */
  RUKH_CALL_ALLOCATED, /* takes an address, the size asked for, and the size with padding */
  RUKH_CALL_SHARED,    /* the same, for memory that the host can write at any time */
  RUKH_CALL_SUBMITS,   /* takes a queue's address, and the index that its doorbell is to get */
  RUKH_CALL_COPIES,    /* takes the address that the copy engine is to write to */
  RUKH_CALL_SUBMITTED, /* follows either of the last two, once the doorbell has rung */
  RUKH_CALL_GOING,     /* takes an address that is to be freed in time, or 0 for all */
  RUKH_CALL_ROOM,      /* takes an address; gives the bytes from there to its allocation's end */
  RUKH_CALL_FREED,     /* takes an address, which the caller keeps until it is released */
  RUKH_CALL_RELEASE,   /* takes whether memory is short; gives an address to free, or 0 */
  RUKH_CALL_UNLOADING  /* says that some code is about to be unloaded */
};

/* The process's `kfd_events`, and the word of the engine's alarm. */
enum rukh_shared { RUKH_SHARED_EVENTS, RUKH_SHARED_ALARM };

enum rukh_path_use {
  RUKH_PATH_FOLLOWS = 1, /* a link at its end */
  RUKH_PATH_OPENS = 2,   /* so a folder may be listed */
  RUKH_PATH_WRITES = 4
};

typedef struct {
  uint64_t call, arguments[3];
} rukh_call_header;

typedef struct {
  uint64_t error, value;
} rukh_reply_header;

enum { RUKH_STUB_ARGUMENTS = 16, RUKH_STUB_TEXT = 256 };
#define RUKH_STUB_WORK "rukh_work" /* the call in which a worker thread spends its life */

typedef struct {
  uint64_t arguments[RUKH_STUB_ARGUMENTS];
  char text[RUKH_STUB_TEXT];
} rukh_stub_message;

/* What the service asks of a thread that waits for a call's result. Those that make a system call
 * give minus the errno if it fails. */
enum rukh_reverse_call {
  RUKH_REVERSE_RETURN,       /* the call's result */
  RUKH_REVERSE_CALL,         /* a function, and up to six integers for it */
  RUKH_REVERSE_MAP,          /* mmap's arguments; the descriptor comes with the reply */
  RUKH_REVERSE_UNMAP,        /* munmap's */
  RUKH_REVERSE_CLOSE,        /* a descriptor */
  RUKH_REVERSE_START_WORKER, /* the argument for its call */
  RUKH_REVERSE_ALLOCATE,     /* a size */
  RUKH_REVERSE_FIND,         /* the name of a function or table of the stub's; gives its address */
  RUKH_REVERSE_ENVIRONMENT,  /* gives `environ` */
  RUKH_REVERSE_KEEP,         /* gives the number of a lasting copy of the reply's descriptor */
  RUKH_REVERSE_PRINT,        /* the address and size of text for the standard output */
  RUKH_REVERSE_ABORT         /* what to print first */
};
