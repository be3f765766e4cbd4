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

/* What libdrm would learn from a render node. The file that stands for the node holds one. */
typedef struct {
  uint32_t device_id, family_id, integrated;
  char name[116];
} rukh_card;
