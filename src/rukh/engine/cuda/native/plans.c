/* Finds a dispatch's plan, and works out the parameters that it is launched with. */
#include "../../native/user_scalars.h"
#include "internal.h"

enum { STORE_REQUEST = 1, ARGUMENT_ALIGNMENT = 16 };

static rukh_plan **bucket_of(rukh_cuda *e, const rukh_kernel *kernel) {
  return &e->plans[((uintptr_t)kernel * 0x9E3779B97F4A7C15ull >> 40) % PLAN_BUCKETS];
}

void rukh_cuda_add_plan(rukh_cuda *e, rukh_plan *plan) {
  lock(e);
  plan->next = *bucket_of(e, plan->kernel);
  *bucket_of(e, plan->kernel) = plan;
  unlock(e);
}

void rukh_cuda_remove_plan(rukh_cuda *e, rukh_plan *plan) {
  lock(e);
  rukh_plan **link = bucket_of(e, plan->kernel);
  while (*link != plan) link = &(*link)->next;
  *link = plan->next;
  unlock(e);
}

const rukh_plan *plan_for(rukh_cuda *e, const rukh_dispatch *d) {
  for (const rukh_plan *plan = *bucket_of(e, d->kernel); plan; plan = plan->next)
    if (plan->kernel == d->kernel && !memcmp(plan->group, d->group, sizeof d->group) &&
        plan->lds_bytes == d->lds_bytes && plan->private_bytes == d->private_bytes)
      return plan;
  return NULL;
}

void rukh_cuda_set_map(rukh_cuda *e, rukh_map *map, rukh_map value) {
  lock(e);
  *map = value;
  unlock(e);
}

/* The entry that holds all of a range, or null. */
static const rukh_entry *find(const rukh_map *map, uint64_t address, uint64_t bytes) {
  const rukh_entry *entry = map->entries;
  for (uint32_t left = map->count; left > 1; left -= left / 2)
    if (entry[left / 2].start <= address) entry += left / 2;
  uint64_t offset = address - entry->start;
  return offset < entry->size && bytes <= entry->size - offset ? entry : NULL;
}

static bool allows(const rukh_entry *entry, uint32_t request) { return entry->requests >> request & 1; }

static void read_arguments(rukh_cuda *e, const rukh_plan *plan, const rukh_map *map, uint64_t address,
                           void *to, uint32_t bytes, rukh_binding *binding) {
  if (!bytes) return;
  const rukh_entry *first = find(map, address, 1), *last = find(map, address + bytes - 1, 1);
  if (e->executor.copy(plan->space, address, to, bytes, RUKH_READ) < bytes)
    binding->problem = RUKH_ARGUMENTS_UNMAPPED;
  else if (!binding->problem && ((first && first->is_vram) || (last && last->is_vram)))
    binding->problem = RUKH_ARGUMENTS_IN_VRAM;
}

static void bind_scratch(const rukh_plan *plan, const rukh_map *map, const rukh_dispatch *d,
                         rukh_binding *binding) {
  rukh_parameters *p = &binding->parameters;
  p->scratch = d->scratch_address;
  p->scratch_wave_bytes = d->scratch_wave_bytes;
  p->scratch_lane_bytes = d->scratch_wave_bytes / plan->startup->wave_size & ~3u;
  if (!plan->uses_queues_scratch || !d->scratch_wave_bytes) return;
  const rukh_entry *entry = find(map, p->scratch, (uint64_t)d->scratch_waves * d->scratch_wave_bytes);
  if (entry && allows(entry, STORE_REQUEST) && p->scratch % 4 == 0)
    p->card_scratch = entry->pointer + p->scratch - entry->start;
  else
    binding->problem = RUKH_SCRATCH_OUT_OF_REACH;
}

static rukh_entry speculate(const rukh_speculation *speculation, const rukh_map *map,
                            const uint8_t *parameters, bool *is_refused) {
  *is_refused = false;
  for (uint32_t n = 0; n < speculation->root_count; n++) {
    uint64_t root;
    memcpy(&root, parameters + speculation->roots[n], sizeof root);
    const rukh_entry *entry = find(map, root, 1);
    if (!entry) continue;
    *is_refused = !allows(entry, speculation->request);
    if (!*is_refused) return *entry;
  }
  return (rukh_entry){0};
}

void rukh_cuda_bind(rukh_cuda *e, const rukh_plan *plan, const rukh_map *map, const rukh_dispatch *d,
                    rukh_binding *binding) {
  const rukh_startup *startup = plan->startup;
  rukh_parameters *p = &binding->parameters;
  *p = plan->fixed;
  binding->problem = RUKH_NO_PROBLEM;
  binding->refused = 0;
  p->kernarg = d->kernarg_address;
  p->packet = d->packet_address;
  p->queue = d->queue_address;
  p->doorbell = d->doorbell;
  p->map = map->on_card;
  p->mappings = map->count;

  fill_user_scalars(p->user_scalars, d, startup);
  read_arguments(e, plan, map, d->kernarg_address + startup->preload_offset,
                 p->user_scalars + startup->preload_slot, 4 * startup->preload_words, binding);
  if (plan->kernarg_slot >= 0) memcpy(&p->kernarg, p->user_scalars + plan->kernarg_slot, 8);
  uint8_t *arguments = binding->bytes + sizeof *p;
  read_arguments(e, plan, map, p->kernarg, arguments, plan->argument_bytes, binding);
  if (plan->kernarg_slot >= 0 && p->kernarg % ARGUMENT_ALIGNMENT)
    binding->problem = RUKH_ARGUMENTS_MISALIGNED;
  bind_scratch(plan, map, d, binding);

  rukh_entry *entries = (rukh_entry *)(arguments + plan->argument_bytes);
  for (uint32_t n = 0; n < plan->speculation_count; n++) {
    bool is_refused;
    entries[n] = speculate(&plan->speculations[n], map, binding->bytes, &is_refused);
    binding->refused |= (uint64_t)is_refused << n;
  }
}
