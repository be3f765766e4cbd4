/* One AQL queue's firmware. Its packets run one after another, so the barrier bit always holds.
 * Whatever is new or wrong becomes a request to Python. */
#include <string.h>

#include "../../kfd/native/sleepers.h"
#include "internal.h"

/* A doorbell's value is a packet's index, often zero, so this marks one that has not rung. */
static const uint64_t SILENT = ~0ull;

enum { INDEX_STRIDE_SHIFT = 21 };

/* Every kind has its header and its completion signal in the same places. */
typedef union __attribute__((may_alias)) {
  uint8_t type;
  hsa_kernel_dispatch_packet_t dispatch;
  hsa_amd_ext_kernel_dispatch_packet_t extended;
  hsa_barrier_and_packet_t barrier;
  hsa_amd_barrier_value_packet_t vendor;
} aql_packet;

static aql_packet *packet_of(vgpu_queue *queue) { return (aql_packet *)queue->packet; }

static amd_queue_t *shared_of(vgpu_queue *queue) { return queue->shared; }

static uint64_t slot_offset(vgpu_queue *queue, uint64_t index) {
  return (index & (queue->ring_packets - 1)) * PACKET_BYTES;
}

static int ask(vgpu_queue *queue, enum vgpu_request request) {
  queue->request = request;
  queue->state = VGPU_ASKING;
  return 1;
}

static int enter(vgpu_queue *queue, enum vgpu_state state) {
  queue->state = state;
  return 1;
}

/* ---- Signals ---- */

static amd_signal_t *find_signal(rukh_executor *executor, vgpu_queue *queue, uint64_t handle,
                               uint32_t permission) {
  if (handle % sizeof(int64_t)) return 0;
  return executor->translate(queue->device->space, handle, sizeof(amd_signal_t), permission);
}

static amd_signal_t *inactive_signal(rukh_executor *executor, vgpu_queue *queue) {
  uint64_t handle = shared_of(queue)->queue_inactive_signal;
  return find_signal(executor, queue, handle, RUKH_READ | RUKH_WRITE);
}

static int signal_is_unmapped(vgpu_queue *queue, uint64_t handle) {
  queue->unmapped_signal = handle;
  return ask(queue, VGPU_UNMAPPED_SIGNAL);
}

/* Read this before changing the value: whoever sees the change may reuse the signal at once. */
static uint32_t event_of(amd_signal_t *signal) {
  return signal->event_mailbox_ptr ? signal->event_id : KFD_SIGNAL_SLOTS;
}

static void interrupt(vgpu_queue *queue, uint32_t event) {
  if (event < KFD_SIGNAL_SLOTS) vgpu_event_set(queue->device->events, event);
}

static int report(rukh_executor *executor, vgpu_queue *queue) {
  amd_signal_t *signal = inactive_signal(executor, queue);
  if (signal) {
    uint32_t event = event_of(signal);
    STORE(signal->value, queue->report);
    interrupt(queue, event);
  }
  queue->report = 0;
  return 1;
}

static int runtime_has_answered(rukh_executor *executor, vgpu_queue *queue) {
  amd_signal_t *signal = inactive_signal(executor, queue);
  return signal && LOAD(signal->value) == 0;
}

/* ---- Kernel dispatch ---- */

static vgpu_prepared *find_prepared(rukh_executor *executor, vgpu_process_device *device,
                                    uint64_t kernel_object) {
  vgpu_prepared *prepared = *bucket_of(device, kernel_object);
  while (prepared && prepared->kernel_object != kernel_object) prepared = prepared->next;
  if (!prepared || !prepared->kernel || prepared->generation != device->generation) return 0;
  void *descriptor =
      executor->translate(device->space, kernel_object, DESCRIPTOR_BYTES, RUKH_READ);
  return descriptor && !memcmp(descriptor, prepared->descriptor, DESCRIPTOR_BYTES) ? prepared : 0;
}

/* Gives the dispatch an area of scratch, if that is enough for a workgroup. */
static int take_area(vgpu_queue *queue, uint32_t tmpring, const uint32_t *descriptor) {
  if (!vgpu_take_scratch(queue->device, &queue->job, tmpring)) return 0;
  rukh_dispatch *dispatch = &queue->job.dispatch;
  uint32_t *words = dispatch->scratch_descriptor;
  memcpy(words, descriptor, sizeof dispatch->scratch_descriptor);
  if (queue->device->fills_index_stride) {
    words[3] &= ~(3u << INDEX_STRIDE_SHIFT);
    words[3] |= (queue->job.wave_size == 64 ? 3u : 2u) << INDEX_STRIDE_SHIFT;
  }
  dispatch->scratch_address = words[0] | (uint64_t)(words[1] & 0xFFFF) << 32;
  return 1;
}

/* A runtime that reclaims scratch says up to which packet each area may be used, and hears which
 * packet used it last. It does both with the queue suspended. */
static int take_scratch(rukh_executor *executor, vgpu_queue *queue) {
  amd_queue_t *shared = queue->shared;
  amd_queue_v2_t *v2 = queue->shared;
  uint64_t *last_used = 0; /* the first XCC's, which lie past the end of an `amd_queue_t` */
  if (queue->device->reclaims_scratch && v2->caps & AMD_QUEUE_CAPS_SW_ASYNC_RECLAIM)
    last_used = executor->translate(queue->device->space, queue->queue_address + sizeof *shared,
                                    sizeof v2->scratch_last_used_index[0], RUKH_WRITE);
  if ((!last_used || queue->index <= v2->scratch_max_use_index) &&
      take_area(queue, shared->compute_tmpring_size, shared->scratch_resource_descriptor)) {
    if (last_used) last_used[0] = queue->index;
    return 1;
  }
  const uint32_t *grid = queue->job.dispatch.grid;
  if (!last_used || queue->index > v2->alt_scratch_max_use_index ||
      grid[0] > v2->alt_scratch_dispatch_limit_x || grid[1] > v2->alt_scratch_dispatch_limit_y ||
      grid[2] > v2->alt_scratch_dispatch_limit_z ||
      !take_area(queue, v2->alt_compute_tmpring_size, v2->alt_scratch_resource_descriptor))
    return 0;
  queue->job.dispatch.scratch_address = v2->alt_scratch_backing_memory_location;
  last_used[1] = queue->index;
  return 1;
}

/* Runs beside `poll` and without its lock, so it leaves the rest to the next step. */
static void dispatch_done(rukh_dispatch *dispatch) {
  vgpu_queue *queue = dispatch->owner;
  queue->job.ended = nanoseconds();
  STORE(queue->state, VGPU_FINISHED);
}

static rukh_dispatch dispatch_of(vgpu_queue *queue, const hsa_kernel_dispatch_packet_t *packet,
                                 uint64_t index) {
  return (rukh_dispatch){
      .grid = {packet->grid_size_x, packet->grid_size_y, packet->grid_size_z},
      .group = {packet->workgroup_size_x, packet->workgroup_size_y, packet->workgroup_size_z},
      .lds_bytes = packet->group_segment_size,
      .private_bytes = packet->private_segment_size,
      .kernarg_address = packet->kernarg_address,
      .packet_address = queue->ring_address + slot_offset(queue, index),
      .queue_address = queue->queue_address,
      .id = index,
      .done = dispatch_done,
      .doorbell = queue->doorbell_id,
      .packet_slot = slot_offset(queue, index) / PACKET_BYTES,
      .is_held = &queue->is_held,
      .saved = queue->saved,
      .label = queue->label,
      .cluster = {queue->cluster[0], queue->cluster[1], queue->cluster[2]},
      .serial = queue->serial,
  };
}

static int is_awaited(vgpu_process_device *device) {
  return device->hooks->before_dispatch || device->is_followed || device->is_recorded;
}

static int launch(rukh_executor *executor, vgpu_queue *queue) {
  vgpu_process_device *device = queue->device;
  __auto_type packet = &packet_of(queue)->dispatch;
  if (!(packet->setup & 3)) return ask(queue, VGPU_BAD_DIMENSIONS);
  queue->job.dispatch = dispatch_of(queue, packet, queue->index);
  vgpu_prepared *prepared = find_prepared(executor, device, packet->kernel_object);
  enum vgpu_request request =
      vgpu_fill_job(device, queue->resources, &queue->job, prepared ? prepared->kernel : 0,
                    prepared ? prepared->wave_size : 0);
  if (request) return ask(queue, request);
  queue->prepared = prepared;
  queue->kernel = prepared->kernel;
  if (packet->private_segment_size && !take_scratch(executor, queue))
    return ask(queue, VGPU_GROW_SCRATCH);
  if (is_awaited(device) && !queue->announced) {
    queue->announced = 1;
    return ask(queue, VGPU_BEFORE_DISPATCH);
  }
  queue->announced = 0;
  if (LOAD(device->traps.controls_waves)) prepared->generation--; /* breakpoints come unannounced */
  queue->job.started = nanoseconds();
  STORE(queue->state, VGPU_RUNNING);
  executor->submit(executor, &queue->job.dispatch);
  return 1;
}

static int finish(vgpu_queue *queue) {
  if (queue->device->hooks->after_dispatch || queue->device->is_recorded)
    return ask(queue, VGPU_AFTER_DISPATCH);
  return enter(queue, VGPU_OBSERVED);
}

static int conclude(vgpu_queue *queue) {
  if (queue->job.dispatch.outcome == RUKH_COMPLETED) return enter(queue, VGPU_RETIRING);
  if (queue->job.dispatch.outcome == RUKH_CANCELLED) return enter(queue, VGPU_STOPPED);
  return ask(queue, VGPU_KERNEL_FAILED);
}

/* ---- Barriers ---- */

static int pass_barrier(rukh_executor *executor, vgpu_queue *queue) {
  aql_packet *packet = packet_of(queue);
  uint32_t named = 0;
  for (size_t i = 0; i < sizeof packet->barrier.dep_signal / sizeof(uint64_t); i++) {
    uint64_t handle = packet->barrier.dep_signal[i];
    if (!handle) continue;
    named |= 1 << i;
    if (queue->satisfied & 1 << i) continue;
    amd_signal_t *signal = find_signal(executor, queue, handle, RUKH_READ);
    if (!signal) return signal_is_unmapped(queue, handle);
    if (LOAD(signal->value) == 0) queue->satisfied |= 1 << i;
  }
  int needs_all = packet->type == HSA_PACKET_TYPE_BARRIER_AND;
  int open = needs_all ? queue->satisfied == named : queue->satisfied != 0;
  return open && enter(queue, VGPU_RETIRING);
}

static int pass_barrier_value(rukh_executor *executor, vgpu_queue *queue) {
  __auto_type packet = &packet_of(queue)->vendor;
  if (packet->cond > HSA_SIGNAL_CONDITION_GTE) return ask(queue, VGPU_BAD_VENDOR_PACKET);
  if (!packet->signal) return enter(queue, VGPU_RETIRING);
  amd_signal_t *signal = find_signal(executor, queue, packet->signal, RUKH_READ);
  if (!signal) return signal_is_unmapped(queue, packet->signal);
  int64_t seen = LOAD(signal->value) & packet->mask;
  int holds[] = {
      [HSA_SIGNAL_CONDITION_EQ] = seen == packet->value,
      [HSA_SIGNAL_CONDITION_NE] = seen != packet->value,
      [HSA_SIGNAL_CONDITION_LT] = seen < packet->value,
      [HSA_SIGNAL_CONDITION_GTE] = seen >= packet->value,
  };
  return holds[packet->cond] && enter(queue, VGPU_RETIRING);
}

/* ---- The ring ---- */

void aql_connect(vgpu_queue *queue) {
  STORE(*queue->doorbell, SILENT);
  amd_queue_v2_t *v2 = queue->shared;
  if (queue->device->reclaims_scratch) v2->caps |= AMD_QUEUE_CAPS_CP_ASYNC_RECLAIM;
  queue->index = queue->rung = *queue->read_index;
}

/* Rewrites the copy of an extended dispatch as a plain one, unless its clusters are impossible. */
static void take_clusters(vgpu_queue *queue) {
  aql_packet *packet = packet_of(queue);
  hsa_amd_ext_kernel_dispatch_packet_t given = packet->extended;
  memset(queue->cluster, 0, sizeof queue->cluster);
  if (packet->type != HSA_PACKET_TYPE_VENDOR_SPECIFIC) return;
  if (given.amd_format != HSA_AMD_PACKET_TYPE_EXT_KERNEL_DISPATCH) return;
  uint32_t shape[] = {given.cluster_size_x, given.cluster_size_y, given.cluster_size_z};
  uint64_t x = (uint64_t)given.cluster_count_x * shape[0] * given.workgroup_size_x;
  uint64_t y = (uint64_t)given.cluster_count_y * shape[1] * given.workgroup_size_y;
  uint64_t z = (uint64_t)given.cluster_count_z * shape[2] * given.workgroup_size_z;
  if (shape[0] * shape[1] * shape[2] - 1 >= RUKH_MAX_CLUSTER || (x | y | z) >> 32) return;
  memcpy(queue->cluster, shape, sizeof shape);
  packet->type = HSA_PACKET_TYPE_KERNEL_DISPATCH;
  packet->dispatch.setup = given.setup;
  packet->dispatch.grid_size_x = x, packet->dispatch.grid_size_y = y, packet->dispatch.grid_size_z = z;
}

/* An extended dispatch may name a signal that it first waits for. */
static int launch_when_due(rukh_executor *executor, vgpu_queue *queue) {
  uint64_t handle = queue->cluster[0] && !queue->satisfied ? packet_of(queue)->extended.dep_signal : 0;
  if (handle) {
    amd_signal_t *signal = find_signal(executor, queue, handle, RUKH_READ);
    if (!signal) return signal_is_unmapped(queue, handle);
    if (!(queue->satisfied = LOAD(signal->value) == 0)) return 0;
  }
  return launch(executor, queue);
}

/* Copies a packet, once the doorbell has announced it and its header is published. */
static int read_packet(vgpu_queue *queue, uint64_t index, aql_packet *packet) {
  /* Producers ring in any order, so a value may hide a higher one: trust the write index. */
  if (LOAD(*queue->doorbell) != SILENT) {
    __atomic_exchange_n(queue->doorbell, SILENT, __ATOMIC_SEQ_CST);
    queue->rung = LOAD(*queue->write_index);
  }
  if (index >= queue->rung || !queue->ring_packets || LOAD(queue->is_held)) return 0;
  uint16_t *slot = (uint16_t *)(queue->ring + slot_offset(queue, index));
  if ((LOAD(*slot) & 0xFF) == HSA_PACKET_TYPE_INVALID) return 0;
  memcpy(packet, slot, PACKET_BYTES);
  return 1;
}

static int fetch(vgpu_queue *queue) {
  if (!read_packet(queue, queue->index, packet_of(queue))) return 0;
  if (queue->device->has_clusters) take_clusters(queue);
  if (!queue->job.started) queue->job.started = nanoseconds();
  return 1;
}

static int waits_for_nothing(const aql_packet *packet) {
  static const hsa_barrier_and_packet_t none;
  return packet->type == HSA_PACKET_TYPE_BARRIER_AND &&
         !memcmp(packet->barrier.dep_signal, none.dep_signal, sizeof none.dep_signal);
}

static int offer(rukh_executor *executor, vgpu_queue *queue, aql_packet *packet, uint64_t index) {
  if (packet->type != HSA_PACKET_TYPE_KERNEL_DISPATCH || !(packet->dispatch.setup & 3)) return 0;
  vgpu_prepared *known = find_prepared(executor, queue->device, packet->dispatch.kernel_object);
  vgpu_job job = {dispatch_of(queue, &packet->dispatch, index)};
  if (!known || vgpu_fill_job(queue->device, queue->resources, &job, known->kernel, known->wave_size))
    return 0;
  if (job.dispatch.private_bytes &&
      !vgpu_take_scratch(queue->device, &job, shared_of(queue)->compute_tmpring_size))
    return 0;
  job.dispatch.scratch_waves = 0; /* it is told the size of the queue's scratch, but has none of it */
  return executor->run_ahead(executor, &queue->job.dispatch, &job.dispatch);
}

/* While a kernel runs, offers the engine the next dispatch that only has to follow those before it.
 * The packet stays in the ring, and is launched and retired in its turn. */
static int look_ahead(rukh_executor *executor, vgpu_queue *queue) {
  vgpu_process_device *device = queue->device;
  if (device->halted || is_awaited(device) || device->hooks->after_dispatch) return 0;
  uint64_t index = queue->ahead > queue->index ? queue->ahead : queue->index + 1;
  aql_packet packet;
  if (index - queue->index >= queue->ring_packets || !read_packet(queue, index, &packet)) return 0;
  if (!waits_for_nothing(&packet) && !offer(executor, queue, &packet, index)) return 0;
  queue->ahead = index + 1;
  return 1;
}

static int start(rukh_executor *executor, vgpu_queue *queue) {
  uint8_t format = packet_of(queue)->vendor.header.AmdFormat;
  switch (packet_of(queue)->type) {
  case HSA_PACKET_TYPE_KERNEL_DISPATCH:
    return launch_when_due(executor, queue);
  case HSA_PACKET_TYPE_BARRIER_AND:
  case HSA_PACKET_TYPE_BARRIER_OR:
    return pass_barrier(executor, queue);
  case HSA_PACKET_TYPE_VENDOR_SPECIFIC:
    if (format == HSA_AMD_PACKET_TYPE_BARRIER_VALUE) return pass_barrier_value(executor, queue);
    return ask(queue, format == AMD_AQL_FORMAT_PM4_IB ? VGPU_RUN_PM4 : VGPU_BAD_VENDOR_PACKET);
  default:
    return ask(queue, VGPU_BAD_TYPE);
  }
}

/* Frees the packet's slot, which a kernel may read until it ends, and signals its completion. */
static int retire(rukh_executor *executor, vgpu_queue *queue) {
  if (!queue->ring_packets) return 0;
  aql_packet *packet = packet_of(queue);
  amd_signal_t *signal = 0;
  uint64_t handle = packet->dispatch.completion_signal;
  if (handle) {
    signal = find_signal(executor, queue, handle, RUKH_READ | RUKH_WRITE);
    if (!signal) return signal_is_unmapped(queue, handle);
  }
  if (queue->device->is_followed && !queue->announced) {
    queue->announced = 1;
    return ask(queue, VGPU_BEFORE_RETIRING);
  }
  queue->announced = 0;
  uint32_t properties = LOAD(shared_of(queue)->queue_properties);
  int is_dispatch = packet->type == HSA_PACKET_TYPE_KERNEL_DISPATCH;
  STORE(*(uint16_t *)(queue->ring + slot_offset(queue, queue->index)), HSA_PACKET_TYPE_INVALID);
  STORE(*queue->read_index, ++queue->index);
  if (signal) {
    if (properties & AMD_QUEUE_PROPERTIES_ENABLE_PROFILING) {
      signal->start_ts = queue->job.started / NANOSECONDS_PER_TICK;
      signal->end_ts = is_dispatch ? queue->job.ended / NANOSECONDS_PER_TICK : vgpu_clock();
    }
    uint32_t event = event_of(signal);
    __atomic_fetch_sub(&signal->value, 1, __ATOMIC_SEQ_CST);
    signal_wake_sleepers(signal);
    interrupt(queue, event);
  }
  queue->satisfied = queue->job.started = 0;
  if (is_dispatch && packet->dispatch.private_segment_size &&
      properties & AMD_QUEUE_PROPERTIES_USE_SCRATCH_ONCE)
    return ask(queue, VGPU_RETURN_SCRATCH);
  return enter(queue, VGPU_READY);
}

int aql_step(rukh_executor *executor, vgpu_queue *queue) {
  if (queue->report) return report(executor, queue);
  switch (LOAD(queue->state)) {
  case VGPU_READY:
    return !queue->device->halted && fetch(queue) && start(executor, queue);
  case VGPU_RUNNING:
    return executor->run_ahead && look_ahead(executor, queue);
  case VGPU_FINISHED:
    return finish(queue);
  case VGPU_OBSERVED:
    return conclude(queue);
  case VGPU_AWAITING_MEMORY:
    return watch_is_over(executor, &queue->watch) && ask(queue, VGPU_RUN_PM4);
  case VGPU_RETIRING:
    return retire(executor, queue);
  case VGPU_AWAITING_RECLAIM:
    if (LOAD(shared_of(queue)->queue_properties) & AMD_QUEUE_PROPERTIES_USE_SCRATCH_ONCE) return 0;
    /* fall through */
  case VGPU_AWAITING_SCRATCH:
    return runtime_has_answered(executor, queue) && enter(queue, VGPU_READY);
  default:
    return 0;
  }
}
