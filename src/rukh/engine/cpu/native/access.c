/* The slow path of memory accesses: lane by lane, through the map, with a precise fault. */
#include "internal.h"

enum { MISSES_PER_REPORT = 8192 };

/* These are for lane `n` of the chunk whose access generated code has asked for. */
static inline uint64_t address_of(const rukh_thread *t, uint32_t n) {
  uint64_t address = t->base + t->low[n] + ((uint64_t)t->high[n] << 32);
  return t->kind & (RUKH_ACCESS_LDS | RUKH_ACCESS_SCRATCH) ? (uint32_t)address : address;
}

static inline uint32_t length_of(const rukh_thread *t, uint32_t n) {
  return t->kind & RUKH_ACCESS_LIMITED ? t->length[n] : t->kind & RUKH_ACCESS_SIZE;
}

static inline uint32_t pitch_of(const rukh_thread *t) {
  return t->kind & RUKH_ACCESS_SCALAR ? 1 : RUKH_CHUNK;
}

/* What it stores, or zeros to load into. */
static inline void value_of(const rukh_thread *t, uint32_t n, uint32_t *value) {
  for (uint32_t word = 0; 4 * word < (t->kind & RUKH_ACCESS_SIZE); word++)
    value[word] = t->kind & RUKH_ACCESS_WRITES ? t->data[word * pitch_of(t) + n] : 0;
}

static inline void deliver(rukh_thread *t, uint32_t n, const uint32_t *value) {
  uint32_t size = t->kind & RUKH_ACCESS_SIZE, pitch = pitch_of(t);
  for (uint32_t word = 0; 4 * word < size; word++) t->data[word * pitch + n] = value[word];
}

static uint32_t permission_for(uint32_t kind) {
  return kind & RUKH_ACCESS_WRITES ? RUKH_WRITE : RUKH_READ;
}

_Noreturn void wave_abort(worker *w, enum rukh_outcome outcome, rukh_fault fault) {
  w->wave->next = w->thread.record;
  wave_fail(w, outcome, fault);
  _longjmp(w->escape, 1);
}

static _Noreturn void fail(worker *w, uint64_t address, uint32_t lane) {
  uint32_t kind = w->thread.kind;
  enum rukh_outcome outcome = kind & RUKH_ACCESS_LDS       ? RUKH_LDS_FAULT
                              : kind & RUKH_ACCESS_SCRATCH ? RUKH_SCRATCH_FAULT
                                                           : RUKH_MEMORY_FAULT;
  wave_abort(w, outcome,
             (rukh_fault){.address = address,
                          .bytes = kind & RUKH_ACCESS_SIZE,
                          .permission = permission_for(kind),
                          .lane = kind & RUKH_ACCESS_SCALAR ? 0 : lane});
}

static rukh_tlb_entry *entry_for(rukh_thread *t) {
  AFTER_FOLLOWING_LINKS();
  return &t->tlb[t->kind & RUKH_ACCESS_WRITES ? 1 : 0][t->record->site];
}

static bool refill_entry(worker *w, uint64_t address) {
  rukh_tlb_entry found;
  if (!space_find(w->space, address, permission_for(w->thread.kind), &found) || found.remote)
    return false;
  *entry_for(&w->thread) = found;
  return true;
}

static void look_up(rukh_thread *t) { refill_entry((worker *)t, t->base); }

/* The host's pointer to a byte, or null; `room` is how many bytes are in a row from there. */
static inline uint8_t *locate(worker *w, uint64_t address, uint32_t lane, uint64_t *room) {
  rukh_wave *wave = w->wave;
  uint32_t kind = w->thread.kind;
  if (kind & RUKH_ACCESS_LDS) {
    *room = wave->lds_bytes - address;
    return address < wave->lds_bytes ? wave->lds + address : NULL;
  }
  if (kind & RUKH_ACCESS_SCRATCH) { /* lanes' words are interleaved */
    uint32_t wave_size = w->slot->job->dispatch->kernel->startup.wave_size;
    *room = 4 - address % 4;
    if (address >= wave->scratch_bytes) return NULL;
    return wave->scratch + (address & ~3ull) * wave_size + lane * 4 + address % 4;
  }
  rukh_tlb_entry *entry = entry_for(&w->thread);
  if (address - entry->start >= entry->size && !refill_entry(w, address)) return NULL;
  *room = entry->size - (address - entry->start);
  return entry->host + (address - entry->start);
}

static bool transfer(worker *w, uint64_t address, uint32_t lane, void *data, uint32_t size,
                     bool writes) {
  for (uint64_t done = 0, piece; done < size; done += piece) {
    uint8_t *there = locate(w, address + done, lane, &piece), *here = (uint8_t *)data + done;
    if (!there) return false;
    if (piece > size - done) piece = size - done;
    if (writes)
      move(there, here, piece);
    else
      move(here, there, piece);
  }
  return true;
}

/* Runs of lanes whose addresses are in a row in another process, to be moved by one system call. */
typedef struct {
  rukh_remote *remote;
  bool is_ordered; /* then each lane is a run, since one copy moves its bytes in any order */
  uint32_t count;
  struct iovec here[RUKH_CHUNK], there[RUKH_CHUNK];
  uint8_t first_lanes[RUKH_CHUNK];
} runs;

static void add_to_runs(runs *all, uint32_t n, uint8_t *here, uint8_t *there, uint32_t length) {
  struct iovec *near = all->here + all->count, *far = all->there + all->count;
  if (all->count && !all->is_ordered && here == (uint8_t *)near[-1].iov_base + near[-1].iov_len &&
      there == (uint8_t *)far[-1].iov_base + far[-1].iov_len) {
    far[-1].iov_len = near[-1].iov_len += length;
    return;
  }
  *near = (struct iovec){here, length};
  *far = (struct iovec){there, length};
  all->first_lanes[all->count++] = n;
}

static void move_runs(worker *w, runs *all, bool writes) {
  if (!all->count) return;
  rukh_thread *t = &w->thread;
  uint64_t done = remote_transfer(all->remote, all->here, all->there, all->count, writes);
  for (uint32_t run = 0; run < all->count; done -= all->here[run++].iov_len)
    if (done < all->here[run].iov_len) { /* the program has unmapped what it pinned */
      uint32_t n = all->first_lanes[run] + done / (t->kind & RUKH_ACCESS_SIZE);
      fail(w, address_of(t, n), t->first_lane + n);
    }
}

/* Repeats a load backwards, as `reload_in_order` does. */
static void reload_runs(runs *all) {
  struct iovec here[RUKH_CHUNK], there[RUKH_CHUNK];
  for (uint32_t run = 0; run < all->count; run++) {
    here[run] = all->here[all->count - 1 - run];
    there[run] = all->there[all->count - 1 - run];
  }
  if (all->count > 1) remote_transfer(all->remote, here, there, all->count, false);
}

/* Finishes a global access that has left this process's memory: for another's, or for none. */
static void access_remote_lanes(worker *w, uint32_t lanes) {
  rukh_thread *t = &w->thread;
  uint32_t size = t->kind & RUKH_ACCESS_SIZE, permission = permission_for(t->kind);
  uint32_t pitch = pitch_of(t);
  bool writes = t->kind & RUKH_ACCESS_WRITES;
  uint8_t packed[sizeof t->data] = {0};
  rukh_tlb_entry mapping = {0};
  runs all = {.is_ordered = t->kind & RUKH_ACCESS_ORDERED};
  for (uint32_t rest = lanes; rest; rest &= rest - 1) {
    uint32_t n = __builtin_ctz(rest), length = length_of(t, n);
    uint8_t *here = packed + n * size;
    for (uint32_t byte = 0; writes && byte < size; byte += 4)
      memcpy(here + byte, &t->data[byte / 4 * pitch + n], size < 4 ? size : 4);
    uint64_t address = address_of(t, n);
    if (address - mapping.start >= mapping.size)
      space_find(w->space, address, permission, &mapping);
    uint64_t offset = address - mapping.start;
    if (mapping.remote && offset < mapping.size && length <= mapping.size - offset &&
        (!all.remote || all.remote == mapping.remote)) {
      all.remote = mapping.remote;
      add_to_runs(&all, n, here, mapping.host + offset, length);
    } else if (rukh_space_copy(w->space, address, here, length, permission) < length) {
      fail(w, address, t->first_lane + n);
    }
  }
  move_runs(w, &all, writes);
  if (all.is_ordered && !writes) reload_runs(&all);
  for (uint32_t rest = writes ? 0 : lanes; rest; rest &= rest - 1)
    for (uint32_t n = __builtin_ctz(rest), byte = 0; byte < size; byte += 4) {
      uint32_t *word = &t->data[byte / 4 * pitch + n];
      *word = 0;
      memcpy(word, packed + n * size + byte, size < 4 ? size : 4);
    }
}

/* Compiled code has fast paths only for the patterns that threaded code saw. */
static void count_miss(worker *w, rukh_record *record) {
  if (PEEK(record->is_compiled) && COUNT(record->misses) == MISSES_PER_REPORT) w->missed = record;
}

/* How many bytes of a lane's access take effect. */
static uint32_t effective_length(const worker *w, uint64_t address, uint32_t length) {
  uint32_t kind = w->thread.kind, end = w->wave->lds_bytes;
  if (!(kind & RUKH_ACCESS_QUIET)) return length;
  return smaller(length, end - smaller(address, end)) & -smaller(kind & RUKH_ACCESS_SIZE, 4);
}

/* Repeats a load backwards, once it is known that no lane faults. */
static void reload_in_order(worker *w) {
  rukh_thread *t = &w->thread;
  for (uint32_t n = RUKH_CHUNK, value[16]; n--;) {
    if (!(t->lanes >> n & 1)) continue;
    value_of(t, n, value);
    if (transfer(w, address_of(t, n), t->first_lane + n, value, length_of(t, n), false))
      deliver(t, n, value);
    atomic_thread_fence(memory_order_acquire);
  }
}

static void move_lanes(rukh_thread *t) {
  worker *w = (worker *)t;
  bool writes = t->kind & RUKH_ACCESS_WRITES, is_cut_short = false;
  uint64_t entry_before = entry_for(t)->start;
  for (uint32_t lanes = t->lanes; lanes; lanes &= lanes - 1) {
    uint32_t n = __builtin_ctz(lanes), value[16];
    uint64_t address = address_of(t, n);
    value_of(t, n, value);
    uint32_t length = effective_length(w, address, length_of(t, n));
    is_cut_short |= length != length_of(t, n);
    if (t->kind & RUKH_ACCESS_ORDERED) atomic_thread_fence(memory_order_release);
    if (!transfer(w, address, t->first_lane + n, value, length, writes)) {
      if (t->kind & (RUKH_ACCESS_LDS | RUKH_ACCESS_SCRATCH)) fail(w, address, t->first_lane + n);
      access_remote_lanes(w, lanes);
      return;
    }
    if (!writes) deliver(t, n, value);
  }
  /* No fast path would have served an access that was cut short, or that moved the entry. */
  if (!is_cut_short && entry_for(t)->start == entry_before) count_miss(w, t->record);
  if (t->kind & RUKH_ACCESS_ORDERED && !writes) reload_in_order(w);
}

static void access_lanes(rukh_thread *t) {
  worker *w = (worker *)t;
  move_lanes(t);
  if (!w->slot->job->is_debugged || t->kind & (RUKH_ACCESS_LDS | RUKH_ACCESS_SCRATCH)) return;
  uint32_t kind = t->kind & RUKH_ACCESS_WRITES ? RUKH_WATCH_STORES : RUKH_WATCH_LOADS;
  for (uint32_t rest = t->lanes; rest; rest &= rest - 1) {
    uint32_t n = __builtin_ctz(rest);
    debugger_sees_access(w, address_of(t, n), length_of(t, n), kind);
  }
}

/* A round trip to another process takes so long that a compare and swap would keep losing to that
 * process's own threads. An addition is sent as such. If the guess was wrong, generated code comes
 * straight back with the right one. */
static void exchange_remotely(worker *w, uint64_t address, uint32_t size) {
  rukh_thread *t = &w->thread;
  if (w->has_added) {
    w->has_added = false;
    return;
  }
  rukh_tlb_entry mapping;
  if (!space_find(w->space, address, RUKH_WRITE, &mapping) || !mapping.remote)
    fail(w, address, t->first_lane);
  bool adds = t->kind & RUKH_ACCESS_ADDS;
  uint64_t guess = size == 8 ? t->expected : (uint32_t)t->expected;
  rukh_atomic atomic = {.address = (uintptr_t)mapping.host + (address - mapping.start),
                        .operand = t->desired - (adds ? guess : 0),
                        .old = guess,
                        .bytes = size,
                        .operation = adds ? RUKH_ATOMIC_ADD : RUKH_ATOMIC_COMPARE_AND_SWAP};
  if (!remote_atomic(mapping.remote, &atomic)) fail(w, address, t->first_lane);
  w->has_added = adds && atomic.old != guess;
  t->expected = atomic.old;
}

static void access_exchange(rukh_thread *t) {
  worker *w = (worker *)t;
  uint32_t size = t->kind & RUKH_ACCESS_SIZE;
  uint64_t room, address = t->base;
  if (t->kind & (RUKH_ACCESS_LDS | RUKH_ACCESS_SCRATCH)) { /* no other thread can see these */
    uint64_t old = 0;
    if (effective_length(w, address, size) < size) {
      t->expected = 0;
      return;
    }
    if (!transfer(w, address, t->first_lane, &old, size, false)) fail(w, address, t->first_lane);
    if (!memcmp(&old, &t->expected, size))
      transfer(w, address, t->first_lane, &t->desired, size, true);
    t->expected = old;
    return;
  }
  void *there = w->has_added ? NULL : locate(w, address, t->first_lane, &room);
  if ((there && room < size) || address % size) fail(w, address, t->first_lane);
  if (!there)
    exchange_remotely(w, address, size);
  else if (size == 8)
    t->expected = __sync_val_compare_and_swap((uint64_t *)there, t->expected, t->desired);
  else
    t->expected = __sync_val_compare_and_swap((uint32_t *)there, t->expected, t->desired);
  if (w->slot->job->is_debugged) debugger_sees_access(w, address, size, RUKH_WATCH_ATOMICS);
}

void access_read(worker *w, uint64_t address, uint32_t lane, void *data, uint32_t size) {
  w->thread.kind = size;
  if (!transfer(w, address, lane, data, size, false) &&
      rukh_space_copy(w->space, address, data, size, RUKH_READ) < size)
    fail(w, address, lane);
  if (w->slot->job->is_debugged) debugger_sees_access(w, address, size, RUKH_WATCH_LOADS);
}

static void read_clock(rukh_thread *t) {
  job *job = ((worker *)t)->slot->job;
  t->base = job->dispatch->serial.is_on ? serial_clock(job) : nanoseconds() / 10;
}

static void refuse(rukh_thread *t) {
  wave_abort((worker *)t, RUKH_ILLEGAL_INSTRUCTION, (rukh_fault){0});
}

void access_connect(rukh_thread *t) {
  t->access = access_lanes;
  t->exchange = access_exchange;
  t->look_up = look_up;
  t->clock = read_clock;
  t->placement = placement_read;
  t->barrier_state = barrier_read;
  t->refuse = refuse;
  t->run_texture = texture_run;
  t->value_profile = value_profile_pass;
  t->leave_region = thread_leave_region;
  t->find_counts = thread_find_counts;
  t->count_access = thread_count_access;
}
