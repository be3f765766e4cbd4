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

enum rukh_call {
  /* Opens the driver until this connection closes. From then on the requests go the other way, and
   * each is a `rukh_atomic`. Takes an address that the service should be able to read. */
  RUKH_CALL_ATTACH,
  /* Takes the request and its argument's bytes, and gives those back. With a descriptor, `value` is
   * the offset in them of the field for it. */
  RUKH_CALL_IOCTL,
  /* The same for a render node, whose descriptor follows the request. */
  RUKH_CALL_RENDER_IOCTL,
  /* Takes an offset, a size, and whether they are on a render node. Gives the descriptor to map,
   * and the offset in it. */
  RUKH_CALL_MMAP,
  /* Takes the address and size of a code object's file, and the base at which it is loaded. */
  RUKH_CALL_CODE,
  /* Gives a descriptor of the process's /proc/self/maps, with the names that Linux would show. */
  RUKH_CALL_MAPS,
  /* Takes an address in GPU memory. Gives the descriptor that holds it and the offset there, and as
   * data the number of bytes to its allocation's end, in 64 bits. */
  RUKH_CALL_LOCATE,

  /* A stub library's call: takes a `rukh_stub_message` with the function's name and arguments. Gives
   * a `rukh_errand` as the value, and a message for it. */
  RUKH_CALL_HSA,
  RUKH_CALL_OPENCL,
  /* Takes an errand's result, and gives what the call that asked for it would have. */
  RUKH_CALL_RESUME,

  /* Under --check. */
  RUKH_CALL_ALLOCATED, /* takes an address, the size asked for, and the size with padding */
  RUKH_CALL_SHARED,    /* the same, for memory that the host can write at any time */
  RUKH_CALL_ROOM,      /* takes an address; gives the bytes from there to its allocation's end */
  RUKH_CALL_FREED,     /* takes an address, which the caller keeps until it is released */
  RUKH_CALL_RELEASE,   /* takes whether memory is short; gives an address to free, or 0 */
  RUKH_CALL_UNLOADING  /* says that some code is about to be unloaded */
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

/* Those that fail as system calls do give minus the errno. */
enum rukh_errand {
  RUKH_ERRAND_RETURN,       /* the call's result */
  RUKH_ERRAND_CALL,         /* a function, and up to six integers for it */
  RUKH_ERRAND_MAP,          /* mmap's arguments, except the descriptor, which comes with the reply */
  RUKH_ERRAND_UNMAP,        /* munmap's */
  RUKH_ERRAND_CLOSE,        /* a descriptor */
  RUKH_ERRAND_START_WORKER, /* the argument for its call */
  RUKH_ERRAND_ALLOCATE,     /* a size */
  RUKH_ERRAND_FIND,         /* the name of one of the stub's functions or tables; gives its address */
  RUKH_ERRAND_ENVIRONMENT,  /* gives `environ` */
  RUKH_ERRAND_KEEP,         /* gives the number of a lasting copy of the reply's descriptor */
  RUKH_ERRAND_PRINT,        /* the address and size of text for the standard output */
  RUKH_ERRAND_ABORT         /* what to print first */
};

/* An OpenCL handle points to one of these, in the stub's table. The stub counts the program's
 * references and keeps kernels' arguments, and the service writes the rest. The last ones are the
 * events of commands that the stub has carried out by itself. */
enum { RUKH_CL_OBJECTS = 1 << 22, RUKH_CL_OWN_EVENTS = 1 << 14 };

enum rukh_cl_kind {
  RUKH_CL_NOTHING,
  RUKH_CL_PLATFORM,
  RUKH_CL_DEVICE,
  RUKH_CL_CONTEXT,
  RUKH_CL_QUEUE,
  RUKH_CL_BUFFER,
  RUKH_CL_PROGRAM,
  RUKH_CL_KERNEL,
  RUKH_CL_EVENT
};

enum rukh_cl_passing {
  RUKH_CL_NOT_PASSED,
  RUKH_CL_BY_VALUE,
  RUKH_CL_BY_HANDLE,  /* of a buffer */
  RUKH_CL_BY_ADDRESS, /* of shared virtual memory, in a buffer's place */
  RUKH_CL_BY_SIZE,    /* of local memory */
  RUKH_CL_BY_SAMPLER,
  RUKH_CL_BY_IMAGE
};

typedef struct {
  uint32_t passing, passed; /* as the kernel declares it, and as it was last set */
  uint32_t size;
  uint32_t offset; /* of the value, from the kernel's first `rukh_cl_argument` */
  uint32_t target; /* and among a dispatch's arguments */
} rukh_cl_argument;

/* `rukh.opencl.lane` says what this is for. */
enum { RUKH_CL_CLOSED, RUKH_CL_OPEN, RUKH_CL_TAKEN };

typedef struct {
  uint64_t signal[8];              /* which a GPU stamps, for a launch */
  uint64_t queued, started, ended; /* by the host's clock; the last two only for a copy */
  uint64_t padding[5];
} rukh_cl_times;

typedef struct {
  uint64_t state, serial_number, profiles;
  uint64_t active_at; /* the stub's */
  /* The queue's stream, once it has one. */
  void *queue, *signal;
  char *slots;
  uint64_t slot_bytes;
  rukh_cl_times times[]; /* if it profiles: for each of the stub's own events, and then a spare */
} rukh_cl_lane;

/* What the service leaves of a launch that may be repeated with other arguments, or more groups. */
typedef struct {
  uint32_t is_there;
  int32_t group_counts[3]; /* their offsets in `arguments`, or -1 */
  uint32_t packet_head[10];
  char arguments[];
} rukh_cl_launch;

typedef struct rukh_cl_object {
  const void *dispatch; /* where an ICD loader looks for the functions */
  uint32_t kind, references;
  uint64_t context;
  uint32_t lingers;  /* whether the news of its release may wait for the next call */
  uint32_t launched; /* whether a launch that the stub has repeated uses it */
  union {
    struct {
      rukh_cl_lane *lane; /* if it has one */
    } queue;
    struct {
      uint64_t address, size;
      char *readable, *writable; /* where the host may do that, if it can */
    } buffer;
    struct {
      rukh_cl_argument *arguments;
      uint64_t argument_count, dispatch_bytes; /* with the hidden arguments */
      void *repertoire;                        /* the stub's */
    } kernel;
    struct {
      struct rukh_cl_object *queue; /* null if only the service can tell when it is complete */
      uint64_t launches;            /* how many of the queue's have then finished */
      /* For one of the stub's own. */
      uint64_t command;
      uint32_t holds_queue, is_adopted;
    } event;
  };
} rukh_cl_object;

/* An OpenCL call's result has an address in its low bits, and the error code above them. */
enum { RUKH_CL_ERROR_SHIFT = 48 };
