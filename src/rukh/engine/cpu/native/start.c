/* Gives a slot its memory and its workgroups, and their waves their first registers. */
#include <sys/mman.h>
#include <unistd.h>

#include "../../native/user_scalars.h"
#include "internal.h"

enum {
  WAVE_BYTES = sizeof(rukh_wave) + 4 * RUKH_VECTOR_WORDS, /* pages never touched cost nothing */
  BATCH_INSTRUCTIONS = 32768
};

_Static_assert(sizeof(rukh_wave) % 64 == 0, "generated code loads vector registers as aligned");
_Static_assert((size_t)WAVE_BYTES <= RUKH_INTEREST_DISTANCE, "that lies between a wave and its shadows");
_Static_assert(offsetof(rukh_wave, origins) == 4 * 256, "a register's origin is at its location");

/* Works out what all of a job's waves start with. False if its arguments cannot be read. */
bool job_begin(job *job) {
  const rukh_dispatch *d = job->dispatch;
  rukh_kernel *kernel = d->kernel;
  const rukh_startup *startup = &kernel->startup;
  for (int n = 0; n < 3; n++) POKE(kernel->latest_shape[n], d->group[n]);
  fill_user_scalars(job->user_scalars, d, startup);

  job->groups = 1;
  for (int n = 0; n < 3; n++) {
    job->groups_along[n] = (d->grid[n] + (uint64_t)d->group[n] - 1) / d->group[n];
    if (__builtin_mul_overflow(job->groups, job->groups_along[n], &job->groups))
      job->groups = UINT64_MAX;
  }
  job->groups = smaller(job->groups, UINT64_MAX / 2);
  job->group_waves = (d->group[0] * d->group[1] * d->group[2] - 1) / startup->wave_size + 1;
  job->max_slots = smaller(d->max_groups, job->groups);
  if (d->scratch_waves)
    job->max_slots = smaller(job->max_slots, d->scratch_waves / job->group_waves);
  if (!job->max_slots) job->max_slots = 1;
  if (d->traps && d->traps->handler) {
    job->trap_at_start = PEEK(d->traps->at_start);
    job->trap_at_end = PEEK(d->traps->at_end);
    job->is_debugged = debugger_controls(d);
  }

  uint64_t bytes = 4 * startup->preload_words;
  return bytes == rukh_space_copy(kernel->space, d->kernarg_address + startup->preload_offset,
                                  job->user_scalars + startup->preload_slot, bytes, RUKH_READ);
}

rukh_wave *wave_new(uint32_t index, bool with_shadow) {
  /* Stagger the waves, or their hottest registers all compete for the same cache sets. */
  enum { STAGGER = 17 * 64, PAGE = 4096 };
  uint8_t *allocation = malloc(with_shadow * RUKH_SHADOWS * RUKH_SHADOW_DISTANCE + WAVE_BYTES + 3 * PAGE);
  if (!allocation) return NULL;
  uintptr_t page = ((uintptr_t)allocation + PAGE - 1) / PAGE * PAGE;
  /* No kernel may read what the heap held. A host with larger pages would clear too much. */
  if (getpagesize() != PAGE || madvise((void *)page, WAVE_BYTES + PAGE, MADV_DONTNEED))
    memset((void *)page, 0, WAVE_BYTES + PAGE);
  rukh_wave *wave = (rukh_wave *)(page + index * STAGGER % PAGE);
  memset(wave, 0, sizeof *wave);
  wave->allocation = allocation;
  wave->index = index;
  return wave;
}

void slot_free(group_slot *s) {
  for (uint32_t n = 0; n < s->waves_held; n++) free(s->waves[n]->allocation);
  if (s->wide) free(s->wide->allocation);
  free(s->lds);
  free(s);
}

static uint64_t scratch_offset(const group_slot *s, uint32_t wave) {
  return ((uint64_t)s->number * s->job->group_waves + wave) * s->job->dispatch->scratch_wave_bytes;
}

void slot_find_scratch(group_slot *s) {
  const rukh_dispatch *d = s->job->dispatch;
  for (uint32_t n = 0; n < smaller(s->waves_held, s->job->group_waves); n++) {
    rukh_wave *wave = s->waves[n];
    wave->scratch_address = d->scratch_address + scratch_offset(s, n);
    wave->scratch = !d->scratch_wave_bytes
                        ? NULL
                        : space_translate(d->kernel->space, wave->scratch_address,
                                          d->scratch_wave_bytes, RUKH_READ | RUKH_WRITE);
    wave->scratch_bytes = wave->scratch ? d->scratch_wave_bytes / d->kernel->startup.wave_size & ~3u : 0;
  }
}

/* Gives a slot the memory that its job's workgroups need. */
bool slot_allocate(group_slot *s, bool with_shadows) {
  const rukh_dispatch *d = s->job->dispatch;
  uint32_t granule = d->kernel->startup.lds_granule;
  uint32_t lds_bytes = (d->lds_bytes + granule - 1) / granule * granule;
  if (s->lds_held < lds_bytes) {
    free(s->lds);
    s->lds = aligned_alloc(64, lds_bytes);
    s->lds_held = s->lds ? lds_bytes : 0;
    if (!s->lds) return false;
    memset(s->lds, 0, lds_bytes); /* as for waves */
  }
  for (uint32_t n = 0; n < s->job->group_waves; n++) {
    if (n == s->waves_held) {
      if (!(s->waves[n] = wave_new(n, with_shadows))) return false;
      s->waves_held++;
    }
    s->waves[n]->lds = s->lds;
    s->waves[n]->lds_bytes = lds_bytes;
    s->waves[n]->group_waves = s->job->group_waves;
    s->waves[n]->doorbell = d->doorbell;
  }
  slot_find_scratch(s);
  return true;
}

static void number_items(group_slot *s) {
  bool packed = s->job->dispatch->kernel->startup.packs_ids;
  uint32_t item = 0;
  for (uint32_t z = 0; z < s->shape[2]; z++)
    for (uint32_t y = 0; y < s->shape[1]; y++)
      for (uint32_t x = 0; x < s->shape[0]; x++, item++) {
        s->item_ids[0][item] = packed ? x | y << 10 | z << 20 : x;
        s->item_ids[1][item] = y;
        s->item_ids[2][item] = z;
      }
}

/* Short workgroups are claimed several at a time, unless they wait on one another. */
bool slot_claim_groups(group_slot *s, uint32_t threads) {
  job *job = s->job;
  if (s->instructions - s->batch_began < BATCH_INSTRUCTIONS) s->batch *= 2;
  uint64_t left = job->groups - smaller(job->groups, s->end_group);
  s->batch = smaller(s->batch, left / (4 * threads));
  if (!s->batch || job->has_stalled) s->batch = 1;
  s->batch_began = s->instructions;
  s->next_group = smaller(job->groups, atomic_fetch_add(&job->next_group, s->batch));
  s->end_group = smaller(job->groups, s->next_group + s->batch);
  return s->next_group < s->end_group;
}

static inline void copy_words(uint32_t *to, const uint32_t *from, uint32_t count) {
#pragma GCC unroll 8
  for (uint32_t n = 0; n < count; n += 8) *(eight_words *)(to + n) = *(const eight_words *)(from + n);
}

void slot_place_group(group_slot *s) {
  const rukh_dispatch *d = s->job->dispatch;
  s->next_group++;
  uint64_t rest = slot_group(s);
  bool reshaped = false;
#pragma GCC unroll 3
  for (int n = 0; n < 3; n++) {
    uint32_t along = s->job->groups_along[n];
    bool fits = rest < along; /* as it always does in one dimension */
    s->id[n] = fits ? rest : rest % along;
    rest = fits ? 0 : rest / along;
    uint32_t size = smaller(d->group[n], d->grid[n] - s->id[n] * d->group[n]);
    reshaped |= size != s->shape[n];
    s->shape[n] = size;
  }
  if (reshaped) number_items(s);
}

/* A short kernel spends as long here as in its own code. */
#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static void start_group(group_slot *s) {
  const rukh_kernel *kernel = s->job->dispatch->kernel;
  const rukh_startup *startup = &kernel->startup;
  uint32_t items = s->shape[0] * s->shape[1] * s->shape[2], width = startup->wave_size;
  uint32_t count = s->wave_count = width == 64 ? (items + 63) / 64 : (items + 31) / 32;
  uint32_t from[RUKH_SOURCES];
  from[RUKH_FROM_NOTHING] = 0;
  for (int n = 0; n < 3; n++) from[RUKH_FROM_GROUP_X + n] = s->id[n];

  /* In locals, or each store to a register makes the compiler read these again. */
  const rukh_initialiser *shared = startup->initialisers;
  const rukh_initialiser *own = shared + startup->shared_initialisers;
  const uint32_t *user = s->job->user_scalars, *ids = s->item_ids[0];
  bool few_scalars = startup->user_scalars <= 16;
  rukh_record *first = kernel->first;
  uint64_t all = UINT64_MAX >> (64 - width);
  for (uint32_t n = 0; n < count; n++, ids += width) {
    rukh_wave *wave = s->waves[n];
    copy_words(wave->scalars, user, 16);
    if (!few_scalars) copy_words(wave->scalars + 16, user + 16, 16);
    memcpy(&wave->scalars[RUKH_EXEC], &all, sizeof all);
    copy_words(wave->vectors, ids, 32);
    if (width == 64) copy_words(wave->vectors + 32, ids + 32, 32);
    wave->next = first;
    wave->resume = NULL;
    wave->clock = wave->recent_accesses = 0;
    wave->pauses_left = count > 1 ? RUKH_PAUSES : 0;
  }
  all >>= count * width - items;
  memcpy(&s->waves[count - 1]->scalars[RUKH_EXEC], &all, sizeof all);
  for (; shared < own; shared++) {
    uint32_t slot = shared->slot, value = from[shared->source];
    for (uint32_t n = 0; n < count; n++) s->waves[n]->scalars[slot] = value;
  }
  for (uint32_t axis = 1; axis < startup->id_dimensions; axis++)
    for (uint32_t n = 0; n < count; n++)
      memcpy(s->waves[n]->vectors + axis * width, s->item_ids[axis] + n * width, 4 * width);
  from[RUKH_FROM_WAVE_COUNT] = count;
  const rukh_initialiser *end = startup->initialisers + startup->initialiser_count;
  for (uint32_t n = 0; own < end && n < count; n++) {
    from[RUKH_FROM_WAVE_INDEX] = n;
    from[RUKH_FROM_FIRST_WAVE] = n == 0;
    from[RUKH_FROM_SCRATCH_OFFSET] = scratch_offset(s, n);
    for (const rukh_initialiser *each = own; each < end; each++)
      initialise(s->waves[n]->scalars, each, from[each->source]);
  }
  s->running = UINT32_MAX >> (32 - count);
  s->starting = s->job->trap_at_start ? s->running : 0;
  s->ending = s->job->trap_at_end ? s->running : 0;
  s->held = s->paused = 0;
  if (startup->named_barriers) memset(&s->named, 0, sizeof s->named);
  s->waiting = s->signalled = s->excused = s->current = 0;
}

void slot_start_group(group_slot *s) {
  start_group(s);
  if (s->job->cluster_barriers) cluster_enter(s);
}
