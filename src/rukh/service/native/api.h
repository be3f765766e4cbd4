/* What passes between the preloaded library and the service.
 *
 * Each thread has a sequenced-packet connection, on which it sends a request and waits for the
 * reply. Either is a header followed by up to RUKH_MAX_DATA bytes; a reply may bring a descriptor. */
#pragma once
#include <stdint.h>

#define RUKH_FOLDER_VARIABLE "RUKH_MACHINE_FOLDER"
#define RUKH_SOCKET_NAME "socket"

enum { RUKH_MAX_DATA = 1 << 14 }; /* the most that an ioctl's request can describe */

enum rukh_call {
  /* Opens the driver until this connection closes. From then on the requests go the other way, and
   * each is a `rukh_atomic`. Takes an address that the service should be able to read. */
  RUKH_CALL_ATTACH,
  /* Takes the request and its argument's bytes, and gives those back. With a descriptor, `value` is
   * the offset in them of the field for it. */
  RUKH_CALL_IOCTL,
  /* Takes an offset, a size, and whether they are on a render node. Gives the descriptor to map,
   * and the offset in it. */
  RUKH_CALL_MMAP,

  /* A stub library's call: takes a `rukh_stub_message` with the function's name and arguments. Gives
   * a `rukh_errand` as the value, and a message for it. */
  RUKH_CALL_HSA,
  /* Takes an errand's result, and gives what the call that asked for it would have. */
  RUKH_CALL_RESUME,

  /* Under --check. */
  RUKH_CALL_ALLOCATED, /* takes an address, the size asked for, and the size with padding */
  RUKH_CALL_FREED,     /* takes an address, which the caller keeps until it is released */
  RUKH_CALL_RELEASE,   /* takes whether memory is short; gives an address to free, or 0 */
  RUKH_CALL_CODE       /* takes the address and size of a code object's file */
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
  RUKH_ERRAND_START_WORKER, /* the argument for its call */
  RUKH_ERRAND_ALLOCATE,     /* a size */
  RUKH_ERRAND_FIND,         /* the name of a forwarded function; gives its address */
  RUKH_ERRAND_ENVIRONMENT,  /* gives `environ` */
  RUKH_ERRAND_ABORT         /* what to print first */
};

/* What libdrm would learn from a render node. The file that stands for the node holds one. */
typedef struct {
  uint32_t device_id, family_id, integrated;
  char name[116];
} rukh_card;
