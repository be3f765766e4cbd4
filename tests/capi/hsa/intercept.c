/* Intercept queues and the other hooks for tools, which table.cpp hands over. */
#include "common.h"

#include <hsa/hsa_amd_tool.h>

typedef hsa_kernel_dispatch_packet_t packet;
typedef void (*writer)(const packet *, uint64_t);
typedef void (*rewriter)(const packet *, uint64_t count, uint64_t index, void *data, writer);
extern __typeof__(hsa_queue_create) *intercept_create;
extern hsa_status_t (*intercept_register)(hsa_queue_t *, rewriter, void *);
extern hsa_status_t (*own_queue_register)(void (*)(hsa_queue_t *, hsa_agent_t, void *), void *);
extern hsa_amd_tool_event *scratch_events;

enum { SIZE = 64, PRODUCERS = 8, BARRIER = 1 << HSA_PACKET_HEADER_BARRIER };
static hsa_executable_t executable;
static hsa_queue_t *queue;
static packet in_turn;
static uint32_t *next; /* each producer's count of dispatches, then the count that were out of turn */

static void open_queue(void) {
  OK(intercept_create(gpu, SIZE, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue));
  void **arguments = (void **)allocate(host_pool, 4096);
  arguments[0] = next = allocate(host_pool, 4096);
  in_turn = (packet){HSA_PACKET_TYPE_KERNEL_DISPATCH | BARRIER, 1, 1, 1, 1, 0, 1, 1, 1,
                     .kernel_object = address_of(executable, "in_turn.kd",
                                                 HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT),
                     .kernarg_address = arguments};
}

static void place(hsa_queue_t *queue, uint64_t index, packet given) {
  packet *slot = (packet *)queue->base_address + index % queue->size;
  memcpy(&slot->setup, &given.setup, sizeof given - sizeof given.header);
  __atomic_store_n(&slot->header, given.header, __ATOMIC_RELEASE);
}

static void submit_to(hsa_queue_t *queue, packet given) {
  uint64_t index = hsa_queue_add_write_index_relaxed(queue, 1);
  while (index - hsa_queue_load_read_index_scacquire(queue) >= queue->size) usleep(50);
  place(queue, index, given);
  hsa_signal_store_screlease(queue->doorbell_signal, index);
}

static void submit(uint64_t tag) {
  packet tagged = in_turn;
  tagged.reserved2 = tag;
  submit_to(queue, tagged);
}

static packet barrier(hsa_signal_t after, hsa_signal_t done) {
  hsa_barrier_and_packet_t made = {HSA_PACKET_TYPE_BARRIER_AND | BARRIER, .dep_signal = {after},
                                   .completion_signal = done};
  packet same;
  return memcpy(&same, &made, sizeof same), same;
}

static void finish(uint32_t producers, uint32_t each) {
  hsa_signal_t done = signal_of(1);
  submit_to(queue, barrier((hsa_signal_t){0}, done));
  await_zero(done);
  for (int n = 0; n < producers; n++) REQUIRE(next[n] == each);
  REQUIRE(!next[PRODUCERS]);
  OK(hsa_queue_destroy(queue));
}

/* Turns dispatch n into dispatches n * copies and on, in one call of the writer or in one each. */
static void expand(const packet *given, uint64_t count, uint32_t copies, bool apart, writer write) {
  for (; count--; given++) {
    if (given->header != in_turn.header) {
      write(given, 1);
      continue;
    }
    packet made[copies];
    for (uint32_t n = 0; n < copies; n++) {
      made[n] = *given;
      made[n].reserved2 += (uint32_t)given->reserved2 * (copies - 1) + n;
      if (apart) write(&made[n], 1);
    }
    if (!apart) write(made, copies);
  }
}

static void together(const packet *given, uint64_t count, uint64_t index, void *copies, writer write) {
  expand(given, count, (uintptr_t)copies, false, write);
}

static void apart(const packet *given, uint64_t count, uint64_t index, void *copies, writer write) {
  expand(given, count, (uintptr_t)copies, true, write);
}

static void creation(void) {
  FAILS(INVALID_ARGUMENT, intercept_create(gpu, 2, 0, NULL, NULL, 0, 0, &queue));
  FAILS(INVALID_QUEUE, intercept_register(queue_with(NULL, NULL), apart, NULL));
  open_queue();
  FAILS(INVALID_ARGUMENT, intercept_register(queue, NULL, NULL));
  OK(hsa_amd_queue_set_priority(queue, HSA_AMD_QUEUE_PRIORITY_LOW));
  submit(0);
  finish(1, 1);
}

static char order[16];
static void twice(const packet *given, uint64_t count, uint64_t index, void *name, writer write) {
  if (given->header == in_turn.header) strcat(order, name);
  expand(given, count, 2, true, write);
}

static void newest_first(void) {
  open_queue();
  OK(intercept_register(queue, twice, "a"));
  OK(intercept_register(queue, twice, "b"));
  submit(0);
  finish(1, 4);
  REQUIRE(!strcmp(order, "baa"));
}

static uint64_t dropped;
static void drop(const packet *given, uint64_t count, uint64_t index, void *data, writer write) {
  REQUIRE(index == dropped++);
  if (index) place(queue, index - 1, (packet){index == 7 ? 200 : in_turn.header}); /* a producer */
}

static void bounds(void) {
  open_queue();
  OK(intercept_register(queue, drop, NULL));
  for (int n = 0; n < SIZE; n++) place(queue, n, in_turn);
  hsa_queue_store_write_index_relaxed(queue, 2 * SIZE);
  hsa_signal_store_screlease(queue->doorbell_signal, SIZE - 1);
  REQUIRE(dropped == SIZE && hsa_queue_load_read_index_relaxed(queue) == SIZE);
  hsa_signal_store_screlease(queue->doorbell_signal, 2 * SIZE - 1);
  REQUIRE(dropped == SIZE + 6); /* up to the packet of type 200 */
  OK(hsa_queue_destroy(queue));
}

static void overflow(void) {
  open_queue();
  OK(intercept_register(queue, together, (void *)200));
  for (int n = 0; n < 3; n++) submit(n);
  finish(1, 600);
}

typedef struct marker {
  uint16_t header;
  uint8_t format, reserved[5];
  void (*callback)(const struct marker *, hsa_queue_t *, uint64_t);
  uint64_t data[6];
} marker;

static hsa_queue_t *hardware;
static uint64_t marked;
static void note_marker(const marker *given, hsa_queue_t *own, uint64_t index) {
  REQUIRE(given->data[5] == 77);
  REQUIRE((((packet *)own->base_address)[index % SIZE].header & 0xFF) == HSA_PACKET_TYPE_INVALID);
  hardware = own, marked = index;
}

static const marker MARKER = {0, 0xFE, {0}, note_marker, {[5] = 77}};

static void mark(const packet *given, uint64_t count, uint64_t index, void *data, writer write) {
  packet both[2] = {[1] = *given};
  memcpy(both, &MARKER, sizeof MARKER);
  write(both, 2);
}

static void markers(void) {
  open_queue();
  submit(0);
  OK(intercept_register(queue, mark, NULL));
  submit(1);
  REQUIRE(hardware != queue && marked == 1 && hsa_queue_load_write_index_relaxed(hardware) == 2);
  finish(1, 2);
}

static void open_gate(void *gate) { hsa_signal_store_screlease(*(hsa_signal_t *)gate, 0); }

/* The second rewrite does not fit, and the ring cannot drain before another handler has run. */
static void retry(void) {
  static hsa_signal_t gate;
  open_queue();
  packet first;
  submit_to(queue, *(packet *)memcpy(&first, &MARKER, sizeof first));
  submit_to(queue, barrier(gate = signal_of(1), (hsa_signal_t){0}));
  OK(intercept_register(queue, together, (void *)40));
  for (int n = 0; n < 4; n++) submit(n);
  REQUIRE(hsa_queue_load_write_index_relaxed(hardware) == 42);
  REQUIRE(((packet *)hardware->base_address)[41].header == 0x0103);
  REQUIRE(hsa_queue_load_read_index_relaxed(queue) == 4); /* the last two are not yet rewritten */
  OK(hsa_amd_async_function(open_gate, &gate));
  finish(1, 160);
}

static void note_error(hsa_status_t status, hsa_queue_t *source, void *signal) {
  REQUIRE(source == queue && status == HSA_STATUS_ERROR_EXCEPTION);
  hsa_signal_store_screlease(*(hsa_signal_t *)signal, 0);
}

static void errors(void) {
  static hsa_signal_t reported;
  reported = signal_of(1);
  OK(intercept_create(gpu, SIZE, 0, note_error, &reported, 0, 0, &queue));
  launch(queue, executable, "trap.kd", NULL);
  await_zero(reported);
}

/* Another queue's barrier changes the doorbell, as a kernel that enqueues would. */
static void rung_by_a_gpu(void) {
  open_queue();
  hsa_signal_t done = in_turn.completion_signal = signal_of(1);
  place(queue, hsa_queue_add_write_index_relaxed(queue, 1), in_turn);
  submit_to(queue_with(NULL, NULL), barrier((hsa_signal_t){0}, queue->doorbell_signal));
  await_zero(done);
  finish(1, 1);
}

static hsa_status_t note_scratch(hsa_amd_tool_event_t event) {
  REQUIRE(event.scratch_alloc_start->queue == queue && event.scratch_alloc_start->dispatch_id == 1);
  if (event.none->kind == HSA_AMD_TOOL_EVENT_SCRATCH_ALLOC_END)
    REQUIRE(event.scratch_alloc_end->size >= 400 * 64 * event.scratch_alloc_end->num_slots);
  order[strlen(order)] = '0' + event.none->kind;
  return HSA_STATUS_SUCCESS;
}

static void scratch(void) {
  memset(order, 0, sizeof order);
  scratch_events[0] = scratch_events[1] = note_scratch;
  open_queue();
  submit(0);
  packet deep = in_turn;
  deep.kernel_object = address_of(executable, "stack.kd", HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT);
  deep.private_segment_size = 512;
  submit_to(queue, deep);
  finish(1, 1);
  REQUIRE(!strcmp(order, "12"));
}

static void note_queue(hsa_queue_t *own, hsa_agent_t agent, void *count) {
  REQUIRE(agent.handle == gpu.handle && own->size >= SIZE);
  OK(hsa_amd_profiling_set_profiler_enabled(own, 1));
  ++*(int *)count;
}

/* A large copy within a GPU runs as a kernel, on a queue that the runtime makes for it. */
static void own_queues(void) {
  static int count;
  OK(own_queue_register(note_queue, &count));
  GIVES(HSA_STATUS_ERROR, own_queue_register(note_queue, &count));
  FILE *log = tmpfile();
  OK(hsa_amd_enable_logging((uint8_t[8]){1}, log));
  uint32_t *memory = allocate(gpu_pool, 2 << 20);
  hsa_signal_t done = signal_of(1);
  OK(hsa_amd_memory_async_copy(memory, gpu, memory + (1 << 18), gpu, 1 << 20, 0, NULL, done));
  await_zero(done);
  OK(hsa_amd_enable_logging((uint8_t[8]){0}, NULL));
  REQUIRE(count == 1 && ftell(log) > 0);
}

static uint32_t each;
static void *produce(void *producer) {
  for (uint32_t n = 0; n < each; n++) submit((uintptr_t)producer << 32 | n);
  return NULL;
}

/* The kernel checks the order, and there are four dispatches for each of PACKETS. */
static void stress(void) {
  each = atoi(getenv("PACKETS")) / PRODUCERS;
  open_queue();
  OK(intercept_register(queue, together, (void *)2));
  OK(intercept_register(queue, apart, (void *)2));
  pthread_t threads[PRODUCERS];
  for (uintptr_t n = 0; n < PRODUCERS; n++) pthread_create(&threads[n], NULL, produce, (void *)n);
  for (int n = 0; n < PRODUCERS; n++) pthread_join(threads[n], NULL);
  finish(PRODUCERS, 4 * each);
}

int main(int count, char **names) {
  start();
  executable = load();
  for (int n = 1; n < count; n++) {
    CASE(creation) CASE(newest_first) CASE(bounds) CASE(overflow) CASE(markers) CASE(retry)
    CASE(errors) CASE(rung_by_a_gpu) CASE(scratch) CASE(own_queues) CASE(stress)
  }
  OK(hsa_shut_down());
}
