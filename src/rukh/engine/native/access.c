/* The slow path of memory accesses: lane by lane, through the map, with a precise fault. */
#include <string.h>
#include <time.h>

#include "internal.h"

enum { MISSES_BEFORE_REPROFILING = 8192 };

uint64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static uint32_t permission_for(uint32_t kind) {
  return kind & RUKH_ACCESS_WRITES ? RUKH_WRITE : RUKH_READ;
}

static _Noreturn void fail(worker *w, uint64_t address, uint32_t lane) {
  uint32_t kind = w->thread.kind;
  enum rukh_outcome outcome = kind & RUKH_ACCESS_LDS       ? RUKH_LDS_FAULT
                              : kind & RUKH_ACCESS_SCRATCH ? RUKH_SCRATCH_FAULT
                                                           : RUKH_MEMORY_FAULT;
  w->wave->next = w->thread.record;
  wave_fail(w, outcome,
            (rukh_fault){.address = address,
                         .bytes = kind & RUKH_ACCESS_SIZE,
                         .permission = permission_for(kind),
                         .lane = kind & RUKH_ACCESS_SCALAR ? 0 : lane});
  _longjmp(w->escape, 1);
}

static rukh_window *window_for(rukh_thread *t) {
  return &t->windows[t->kind & RUKH_ACCESS_WRITES ? 1 : 0][t->record->site];
}

/* The host's pointer to a byte, or null; `room` is how many bytes are in a row from there. */
static inline uint8_t *locate(worker *w, uint64_t address, uint32_t lane, uint64_t *room) {
  rukh_wave *wave = w->wave;
  uint32_t kind = w->thread.kind;
  if (kind & RUKH_ACCESS_LDS) {
    *room = wave->lds_bytes - address;
    return address < wave->lds_bytes ? wave->lds + address : NULL;
  }
  if (kind & RUKH_ACCESS_SCRATCH) { /* lanes' words are interleaved */
    uint32_t wave_size = w->seat->job->dispatch->kernel->wave_size;
    *room = 4 - address % 4;
    if (address >= wave->scratch_bytes) return NULL;
    return wave->scratch + (address & ~3ull) * wave_size + lane * 4 + address % 4;
  }
  rukh_window *window = window_for(&w->thread);
  if (address - window->start >= window->size &&
      !space_find(w->space, address, permission_for(kind), window))
    return NULL;
  *room = window->size - (address - window->start);
  return window->host + (address - window->start);
}

/* A whole word is moved at once, so that other threads never see part of it. */
static inline void move(void *to, const void *from, uint64_t bytes) {
  if (bytes == 4)
    memcpy(to, from, 4);
  else if (bytes == 8)
    memcpy(to, from, 8);
  else
    memcpy(to, from, bytes);
}

static void transfer(worker *w, uint64_t address, uint32_t lane, void *data, uint32_t size,
                     bool writes) {
  for (uint64_t done = 0, piece; done < size; done += piece) {
    uint8_t *there = locate(w, address + done, lane, &piece), *here = (uint8_t *)data + done;
    if (!there) fail(w, address, lane);
    if (piece > size - done) piece = size - done;
    if (writes)
      move(there, here, piece);
    else
      move(here, there, piece);
  }
}

/* Compiled code has fast paths only for the patterns that threaded code saw. If it keeps meeting
 * others, its segment goes back to threaded code, to be profiled and compiled again. */
static void count_miss(worker *w, rukh_record *record) {
  uint8_t place = record->place;
  if (!place || !w->seat->job->dispatch->kernel->hot) return;
  if (++record->misses != MISSES_BEFORE_REPROFILING) return;
  rukh_record *first = record - (place - 1);
  first->handler = first->plain;
}

static void access_lanes(rukh_thread *t) {
  worker *w = (worker *)t;
  uint32_t size = t->kind & RUKH_ACCESS_SIZE, words = (size + 3) / 4;
  uint32_t pitch = t->kind & RUKH_ACCESS_SCALAR ? 1 : RUKH_CHUNK;
  bool writes = t->kind & RUKH_ACCESS_WRITES;
  uint64_t window_before = window_for(t)->start;
  for (uint32_t lanes = t->lanes; lanes; lanes &= lanes - 1) {
    uint32_t n = __builtin_ctz(lanes), value[16];
    uint64_t address = t->base + t->low[n] + ((uint64_t)t->high[n] << 32);
    if (t->kind & (RUKH_ACCESS_LDS | RUKH_ACCESS_SCRATCH)) address = (uint32_t)address;
    for (uint32_t word = 0; word < words; word++)
      value[word] = writes ? t->data[word * pitch + n] : 0;
    transfer(w, address, t->first_lane + n, value,
             t->kind & RUKH_ACCESS_LIMITED ? t->length[n] : size, writes);
    if (!writes)
      for (uint32_t word = 0; word < words; word++) t->data[word * pitch + n] = value[word];
  }
  if (window_for(t)->start == window_before) count_miss(w, t->record);
}

static void exchange(rukh_thread *t) {
  worker *w = (worker *)t;
  uint32_t size = t->kind & RUKH_ACCESS_SIZE;
  uint64_t room, address = t->base;
  if (t->kind & (RUKH_ACCESS_LDS | RUKH_ACCESS_SCRATCH)) { /* no other thread can see these */
    uint64_t old = 0;
    transfer(w, address, t->first_lane, &old, size, false);
    if (!memcmp(&old, &t->expected, size))
      transfer(w, address, t->first_lane, &t->desired, size, true);
    t->expected = old;
    return;
  }
  void *there = locate(w, address, t->first_lane, &room);
  if (!there || room < size || address % size) fail(w, address, t->first_lane);
  if (size == 8)
    t->expected = __sync_val_compare_and_swap((uint64_t *)there, t->expected, t->desired);
  else
    t->expected = __sync_val_compare_and_swap((uint32_t *)there, t->expected, t->desired);
}

static void read_clock(rukh_thread *t) { t->base = nanoseconds() / 10; }

static void refuse(rukh_thread *t) {
  worker *w = (worker *)t;
  w->wave->next = t->record;
  wave_fail(w, RUKH_ILLEGAL_INSTRUCTION, (rukh_fault){0});
  _longjmp(w->escape, 1);
}

void access_connect(rukh_thread *t) {
  t->access = access_lanes;
  t->exchange = exchange;
  t->clock = read_clock;
  t->refuse = refuse;
}
