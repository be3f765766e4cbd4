/* The virtual driver's hot paths: events, and the command processor's loop over AQL rings.
 * Python allocates every structure here, zeroed, and keeps it alive while C can reach it. */
#include "../../engine/native/executor.h"
#include "../../kfd/native/event_table.h"

void free(void *); /* libc's, for what each `_new` gives */
/* Gives a range of a memfd's pages back to the system. */
int vgpu_discard(int descriptor, uint64_t offset, uint64_t size);
/* The GPU's 100 MHz counter. */
uint64_t vgpu_clock(void);

/* ---- Events: one table for each process. ---- */

typedef struct {
  kfd_events *table;
  uint64_t *mailboxes;
} vgpu_events;

/* Gives the events their page of mailboxes, through which a wave says which of them it means. */
void vgpu_events_set_page(vgpu_events *, uint64_t *mailboxes);
/* Sets each event whose mailbox has been written. */
void vgpu_events_interrupt(vgpu_events *);
void vgpu_event_create(vgpu_events *, uint32_t slot, uint32_t type, int auto_reset);
void vgpu_event_destroy(vgpu_events *, uint32_t slot);
void vgpu_event_set(vgpu_events *, uint32_t slot);
void vgpu_event_reset(vgpu_events *, uint32_t slot);
enum kfd_wait_result vgpu_events_wait(vgpu_events *, kfd_awaited *, uint32_t count, int all,
                                      uint64_t nanoseconds);

/* ---- The command processor: one for each machine. ---- */

typedef struct vgpu_processor vgpu_processor;

/* A kernel that has been dispatched before. */
typedef struct vgpu_prepared {
  uint64_t kernel_object;
  rukh_kernel *kernel;
  uint32_t wave_size;
  uint64_t generation;    /* `kernel` may be used while this is the device's... */
  uint8_t descriptor[64]; /* ...and memory still holds this */
  struct vgpu_prepared *next;
} vgpu_prepared;

enum { VGPU_BUCKETS = 1024 };

/* Whether Python wants to hear of every dispatch. */
typedef struct {
  uint32_t before_dispatch, after_dispatch;
} vgpu_hooks;

/* One process on one GPU. */
typedef struct {
  rukh_space *space;
  vgpu_events *events;
  vgpu_hooks *hooks;
  uint32_t max_group_size, max_group_lds;
  uint32_t card_waves, card_lds;
  uint32_t scratch_granule;
  uint32_t scratch_units; /* how many parts of the card each get COMPUTE_TMPRING_SIZE's waves */
  uint32_t fills_index_stride;
  uint32_t reclaims_scratch;
  uint32_t has_clusters;
  rukh_traps traps;
  int debugger_pipe; /* gets a byte for each exception that `traps` has reported */
  uint32_t halted;
  uint32_t is_followed; /* Python hears of every packet */
  uint32_t is_recorded; /* it hears before and after every dispatch */
  uint64_t generation;
  vgpu_prepared *prepared[VGPU_BUCKETS];
} vgpu_process_device;

enum vgpu_relation { VGPU_IF_LESS = 1, VGPU_IF_EQUAL = 2, VGPU_IF_GREATER = 4 };
enum vgpu_watch_result { VGPU_WATCH_MET, VGPU_WATCH_CANCELLED, VGPU_WATCH_UNMAPPED };

/* A wait until a word, under a mask, stands in one of some relations to a reference. */
typedef struct vgpu_watch {
  vgpu_process_device *device;
  uint64_t *doorbell; /* the word; if null, it is the `bytes` at the GPU's `address` */
  uint64_t address, mask, reference;
  uint32_t bytes, relations, cancelled;
  enum vgpu_watch_result result;
  void *sleeper;
  struct vgpu_watch *next;
} vgpu_watch;

enum vgpu_state {
  VGPU_READY,    /* looks at the ring */
  VGPU_RUNNING,  /* the engine has `dispatch` */
  VGPU_FINISHED, /* and has given it back */
  VGPU_OBSERVED, /* and Python, if it wants to, has heard */
  VGPU_RETIRING, /* the packet's work is done, and it is to be signalled */
  VGPU_ASKING,   /* has a `request` for Python */
  VGPU_ASKED,    /* which Python has taken */
  VGPU_AWAITING_SCRATCH,
  VGPU_AWAITING_RECLAIM,
  VGPU_AWAITING_MEMORY, /* a PM4 command waits for `watch` */
  VGPU_STOPPED
};

enum vgpu_request {
  VGPU_NO_REQUEST,
  VGPU_PREPARE,
  VGPU_BEFORE_DISPATCH,
  VGPU_AFTER_DISPATCH,
  VGPU_BEFORE_RETIRING,
  VGPU_RUN_PM4,
  VGPU_GROW_SCRATCH,
  VGPU_RETURN_SCRATCH,
  VGPU_KERNEL_FAILED,
  VGPU_UNMAPPED_SIGNAL,
  VGPU_BAD_TYPE,
  VGPU_BAD_VENDOR_PACKET,
  VGPU_BAD_DIMENSIONS,
  VGPU_BAD_GROUP_SIZE,
  VGPU_BAD_CLUSTER,
  VGPU_BAD_LDS_SIZE
};

/* What a compute queue has of the card. */
typedef struct {
  rukh_units units;    /* those that its mask leaves */
  uint32_t card_units; /* and how many there are in all */
  uint32_t exceptions; /* those that waves have reported to a debugger, and gone on from */
  uint32_t has_gws;
  uint64_t gws[RUKH_GWS_COUNTERS];
} vgpu_resources;

/* Gives a queue's `exceptions`, and clears them. */
uint32_t vgpu_take_exceptions(vgpu_resources *);

/* A dispatch, whether an AQL packet or PM4's registers describe it. */
typedef struct {
  rukh_dispatch dispatch;
  vgpu_process_device *device;
  vgpu_resources *resources;
  uint32_t wave_size, group_waves;
  uint64_t started, ended; /* in nanoseconds */
} vgpu_job;

/* Fills in a job whose dispatch has its grid, workgroup and LDS, or says what prevents that. */
enum vgpu_request vgpu_fill_job(vgpu_process_device *, vgpu_resources *, vgpu_job *, rukh_kernel *,
                                uint32_t wave_size);
/* Gives a filled job the scratch that a COMPUTE_TMPRING_SIZE describes, if a workgroup fits. */
int vgpu_take_scratch(vgpu_process_device *, vgpu_job *, uint32_t tmpring);

typedef struct vgpu_queue {
  vgpu_job job;   /* the latest dispatch; first, so that its address is the queue's */
  uint64_t token; /* names the queue to Python, and is never zero */
  vgpu_process_device *device;
  vgpu_resources *resources;
  uint64_t queue_address; /* the GPU's address of the amd_queue_t */
  void *shared;           /* and the host's */
  uint64_t *read_index, *write_index, *doorbell;

  uint64_t ring_address;
  uint8_t *ring;
  uint32_t ring_packets; /* zero while the queue is suspended */
  uint32_t is_held;      /* by a debugger: it starts no packet */
  uint32_t doorbell_id;

  enum vgpu_state state;
  enum vgpu_request request;
  uint64_t index, rung; /* of the packet in hand, and past the last that the doorbell announced */
  uint64_t ahead;       /* past the last that the engine has taken before its turn */
  uint8_t packet[64];   /* a copy of the packet in hand */
  uint32_t cluster[3];  /* zeros, unless that is an extended dispatch, rewritten as a plain one */
  uint32_t satisfied;   /* which of a barrier's signals have been seen at zero */
  uint32_t announced;   /* whether Python has heard that the packet is to start, or to retire */
  void *label;          /* which Python has given its dispatch */
  rukh_serial serial;   /* likewise */
  vgpu_watch watch;
  uint64_t unmapped_signal;
  uint64_t report; /* a value that is yet to be stored in the inactive signal */
  vgpu_prepared *prepared;
  rukh_kernel *kernel; /* the latest dispatch's, which Python may read at any time */
  rukh_saved_wave *saved;
  struct vgpu_queue *next;
} vgpu_queue;

vgpu_processor *vgpu_processor_new(rukh_executor *);
/* Stops the polling, and makes `vgpu_next_request` return zero. */
void vgpu_processor_stop(vgpu_processor *);
void vgpu_wake(vgpu_processor *);
int vgpu_alarm(vgpu_processor *); /* the executor's */
/* A command has written the word at a GPU's address. Wakes the queues and threads that wait for it. */
void vgpu_word_written(vgpu_processor *, vgpu_process_device *, uint64_t address);

/* Blocks until a queue has a request, and gives its token. The queue waits for `vgpu_answer`. */
uint64_t vgpu_next_request(vgpu_processor *);
/* Moves the queue to `state`. A `report` other than zero goes to its inactive signal first. */
void vgpu_answer(vgpu_processor *, vgpu_queue *, enum vgpu_state state, uint64_t report);

void vgpu_add_queue(vgpu_processor *, vgpu_queue *);
void vgpu_set_ring(vgpu_processor *, vgpu_queue *, uint64_t address, void *ring, uint32_t packets);
/* Cancels the queue's dispatch, and returns once the engine has let go of it. */
void vgpu_remove_queue(vgpu_processor *, vgpu_queue *);
/* Cancels the dispatches of the device's queues, and starts no more. */
void vgpu_halt(vgpu_processor *, vgpu_process_device *);

enum vgpu_watch_result vgpu_await(vgpu_processor *, vgpu_watch *);
/* Ends the wait in progress, and every later one. */
void vgpu_cancel_watch(vgpu_processor *, vgpu_watch *);

/* Submits a job that belongs to no AQL queue. */
void vgpu_start_job(vgpu_processor *, vgpu_job *);
/* Cancels it if it has not ended, and returns once the engine has let go of it. */
void vgpu_end_job(vgpu_processor *, vgpu_job *);

/* Enters `prepared` in the device's table, if it is new, with this kernel (or with none). */
void vgpu_set_kernel(vgpu_processor *, vgpu_process_device *, vgpu_prepared *prepared,
                     rukh_kernel *, uint32_t wave_size, const uint8_t *descriptor);
/* Has every kernel prepared again before its next dispatch. */
void vgpu_forget_code(vgpu_processor *, vgpu_process_device *);
