/* The cuda engine's executor. It repeats launches that Python has planned, and notices their ends.
 * Any other dispatch it hands to Python. Python allocates the structures, and keeps them alive. */
#include "../../native/wave.h"
#include "layouts.h"

enum { RUKH_STREAM_DEPTH = 32, RUKH_MAX_ROOTS = 6 };

/* The functions of NVIDIA's driver that are called from here. */
typedef struct {
  int (*cuCtxPushCurrent_v2)(void *context);
  int (*cuCtxPopCurrent_v2)(void **context);
  int (*cuLaunchKernel)(void *function, unsigned groups_x, unsigned groups_y, unsigned groups_z,
                        unsigned threads_x, unsigned threads_y, unsigned threads_z,
                        unsigned shared_bytes, void *stream, void **parameters, void **extra);
  int (*cuEventRecord)(void *event, void *stream);
  int (*cuEventQuery)(void *event);
  int (*cuMemcpyHtoDAsync_v2)(uint64_t to, const void *from, size_t bytes, void *stream);
  int (*cuStreamSynchronize)(void *stream);
} rukh_driver;

/* Counts the dispatches that are on the card. While it is closed, only Python starts more. */
typedef struct {
  uint32_t dispatches, is_closed;
} rukh_gate;

void rukh_gate_set(rukh_gate *, _Bool is_closed);
_Bool rukh_gate_is_clear(rukh_gate *);

typedef struct {
  void *handle;
  rukh_gate gate;
} rukh_context;

/* An address space's entries, on the host and on the card. There are none while it is out of date. */
typedef struct {
  const rukh_entry *entries;
  uint32_t count;
  uint64_t on_card;
} rukh_map;

/* Some accesses probably reach the mapping of the first root that points to one. */
typedef struct {
  uint32_t request, root_count;
  uint32_t roots[RUKH_MAX_ROOTS]; /* offsets in the parameters */
} rukh_speculation;

/* How to launch a kernel, for the dispatches that agree with the first four fields. */
typedef struct rukh_plan {
  const rukh_kernel *kernel;
  uint32_t group[3], lds_bytes, private_bytes;

  rukh_space *space;
  const rukh_map *map;
  const rukh_startup *startup;
  rukh_context *context;
  void *function;
  uint32_t threads, shared_bytes, argument_bytes;
  int32_t kernarg_slot; /* the first SGPR of the arguments' address, or -1 */
  _Bool uses_queues_scratch;
  rukh_parameters fixed; /* the fields that no dispatch changes */
  uint32_t speculation_count;
  rukh_speculation speculations[RUKH_MAX_SPECULATIONS];
  struct rukh_plan *next;
} rukh_plan;

enum rukh_problem {
  RUKH_NO_PROBLEM,
  RUKH_ARGUMENTS_IN_VRAM, /* they were read from the host's pages, which may be out of date */
  RUKH_ARGUMENTS_UNMAPPED,
  RUKH_ARGUMENTS_MISALIGNED,
  RUKH_SCRATCH_OUT_OF_REACH
};

/* One dispatch's parameters. */
typedef struct {
  union {
    rukh_parameters parameters;
    uint8_t bytes[RUKH_PARAMETER_BYTES];
  };
  enum rukh_problem problem;
  uint64_t refused; /* the speculations with no entry, though a root points to a mapping */
} rukh_binding;

/* A dispatch that has been handed to Python, until `rukh_cuda_finish`. */
typedef struct rukh_task {
  rukh_dispatch *dispatch;
  int ended; /* an eventfd, written whenever the card or the CPU has run what Python gave it */
  _Bool is_cancelled;
  void (*done)(rukh_dispatch *);
  struct rukh_task *next;
} rukh_task;

/* A CUDA stream. It serves one queue for as long as that has dispatches on the card. */
typedef struct rukh_stream {
  rukh_context *context;
  void *handle, *events[RUKH_STREAM_DEPTH];
  uint64_t control;
  rukh_mailbox *mailbox;

  /* How many dispatches have begun to be launched, been launched whole, ended, and been submitted.
   * Those that run ahead are launched before they are submitted. */
  uint64_t opened, sealed, ended, submitted;
  uint64_t opened_at[RUKH_STREAM_DEPTH], sealed_at[RUKH_STREAM_DEPTH]; /* in nanoseconds */
  const rukh_dispatch *queue; /* where that submits its dispatches; null if the stream is free */
  rukh_dispatch *awaited;     /* the last to be submitted, until its end is reported... */
  rukh_task *task;            /* ...to this, if Python has launched it */
  enum rukh_outcome outcome;  /* if it is a failure, the rest are dropped */
  _Bool is_asking;            /* Python has yet to answer the mailbox */
  struct rukh_stream *next;
} rukh_stream;

/* What the executor writes to Python's pipe: a new task, or a stream whose mailbox has a request. */
typedef struct {
  rukh_task *task;
  rukh_stream *asking;
} rukh_message;

typedef struct rukh_cuda rukh_cuda;

rukh_cuda *rukh_cuda_new(const rukh_base *, const rukh_driver *, int pipe);
void rukh_cuda_stop(rukh_cuda *); /* ends its polling, and lets go of its streams */
void rukh_cuda_free(rukh_cuda *);
rukh_executor *rukh_cuda_executor(rukh_cuda *);
rukh_gate *rukh_cuda_gate(rukh_cuda *);
int rukh_cuda_error(rukh_cuda *); /* the status of the driver's latest call that failed */

void rukh_cuda_add_stream(rukh_cuda *, rukh_stream *);
void rukh_cuda_add_plan(rukh_cuda *, rukh_plan *);
void rukh_cuda_remove_plan(rukh_cuda *, rukh_plan *);
void rukh_cuda_set_map(rukh_cuda *, rukh_map *, rukh_map value);
/* Whether a dispatch that was being launched between these times is still on the card. */
_Bool rukh_cuda_has_launch(rukh_cuda *, uint64_t from, uint64_t to);

void rukh_cuda_bind(rukh_cuda *, const rukh_plan *, const rukh_map *, const rukh_dispatch *,
                    rukh_binding *);

/* A task runs on the card by an `open`, any number of launches, and a `seal`. The first passes closed
 * gates, and gives null if the context has no free stream. A launch gives false after a failure. */
rukh_stream *rukh_cuda_open(rukh_cuda *, rukh_task *, rukh_context *);
_Bool rukh_cuda_launch(rukh_cuda *, rukh_stream *, const rukh_plan *, rukh_binding *,
                       const uint32_t groups[3]);
void rukh_cuda_abandon(rukh_cuda *, rukh_stream *); /* so that nothing runs behind it */
void rukh_cuda_seal(rukh_cuda *, rukh_stream *);
/* Lets the wave that asked go on; or, with a failure, ends its dispatch. */
void rukh_cuda_answer(rukh_cuda *, rukh_stream *, enum rukh_outcome);

void rukh_cuda_run_on_cpu(rukh_cuda *, rukh_task *);
uint64_t rukh_cuda_cut_short(rukh_cuda *, rukh_task *); /* see `rukh_base` */
/* Reports the dispatch as done, and frees the task. */
void rukh_cuda_finish(rukh_cuda *, rukh_task *);
