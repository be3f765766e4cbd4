/* Evenly spaced lanes of an access, and the bytes that they have in each line of memory. */
#pragma once
#include "checks.h"

enum { LINE_BYTES = 64 };

/* Neighbouring lanes that access `each` bytes apiece. */
typedef struct {
  uint64_t address;
  uint32_t stride; /* at least `each`; or 0 if there is one lane, or all are at one address */
  uint8_t each, lane, lanes;
  bool descends; /* its lanes are then counted down from the last of 64, so that addresses still rise */
} span;

static inline uint32_t true_lane(uint32_t lane, bool descends) {
  return descends ? RUKH_MAX_LANES - 1 - lane : lane;
}

static inline span span_of_run(const rukh_run *run) {
  return (span){run->address, run->bytes == run->each ? 0 : run->each, run->each, run->lane, run->lanes};
}

/* The next run, with any that go on from it as lone lanes at even distances, up or down. */
static inline span take_span(const rukh_run **next, const rukh_run *end) {
  enum { FARTHEST = 4 * LINE_BYTES };
  const rukh_run *first = (*next)++, *last = first;
  if (first->lanes > 1 || *next == end) return span_of_run(first);
  int64_t step = first[1].address - first->address;
  uint64_t stride = step < 0 ? -(uint64_t)step : (uint64_t)step;
  if (stride < first->each || stride > FARTHEST) return span_of_run(first);
  while (last + 1 < end && last[1].lanes == 1 && last[1].lane == last->lane + 1 &&
         last[1].each == first->each && last[1].address - last->address == (uint64_t)step &&
         (last[1].address < last->address) == (step < 0))
    last++;
  if (last == first) return span_of_run(first);
  *next = last + 1;
  const rukh_run *lowest = step < 0 ? last : first;
  uint32_t lane = true_lane(lowest->lane, step < 0);
  return (span){lowest->address, stride, first->each, lane, last - first + 1, step < 0};
}

/* For an access with a stride. */
static inline span span_of_access(const rukh_access *a) {
  uint64_t lanes = a->addresses->lanes;
  uint32_t first = __builtin_ctzll(lanes), count = 64 - __builtin_clzll(lanes) - first;
  return (span){a->start, count > 1 ? a->stride : 0, a->addresses->size, first, count};
}

static inline uint64_t end_of(const span *s) {
  return s->address + (uint64_t)s->stride * (s->lanes - 1) + s->each;
}

/* The set of a line's bytes from `start` up to `end`, which must leave at least one. */
static inline uint64_t bytes_between(uint64_t start, uint64_t end, uint64_t line_start) {
  uint64_t low = start > line_start ? start - line_start : 0;
  uint64_t high = end - line_start < LINE_BYTES ? end - line_start : LINE_BYTES;
  return UINT64_MAX >> (LINE_BYTES - (high - low)) << low;
}

/* A walk through the lines in which a span has bytes, within some bounds. */
typedef struct {
  uint64_t line, end;
  uint64_t address; /* of `lane`, the first that has bytes in the line */
  uint64_t pattern; /* the bytes of the span in a line that a lane begins */
  uint32_t stride, each, lane;
  bool descends;
} cursor;

static inline void move_to(cursor *c, uint64_t line) {
  if (c->stride && line < c->end && c->address + c->each <= line) {
    uint32_t passed = (uint32_t)(line - c->address - c->each) / c->stride + 1;
    c->lane += passed;
    c->address += (uint64_t)passed * c->stride;
  }
  c->line = c->address > line ? c->address - c->address % LINE_BYTES : line;
}

/* `start` is a line's. */
static inline cursor cursor_in(const span *s, uint64_t start, uint64_t end) {
  if (end > end_of(s)) end = end_of(s);
  cursor c = {0, end, s->address, UINT64_MAX, s->stride, s->each, s->lane, s->descends};
  if (s->stride > s->each) {
    c.pattern >>= LINE_BYTES - s->each;
    for (uint32_t done = s->stride; done < LINE_BYTES; done *= 2) c.pattern |= c.pattern << done;
  }
  move_to(&c, start);
  return c;
}

#define EACH_LINE(c, of_span, start, limit) \
  for (cursor c = cursor_in(of_span, start, limit); c.line < c.end; move_to(&c, c.line + LINE_BYTES))

/* The span's bytes in the current line. */
static inline uint64_t bytes_at(const cursor *c) {
  uint64_t bytes = UINT64_MAX;
  if (c->address >= c->line) {
    bytes = c->pattern << (c->address - c->line);
  } else if (c->stride > c->each) {
    uint64_t next = c->address + c->stride - c->line;
    bytes = (1ull << (c->address + c->each - c->line)) - 1;
    if (next < LINE_BYTES) bytes |= c->pattern << next;
  }
  return c->end - c->line < LINE_BYTES ? bytes & ((1ull << (c->end - c->line)) - 1) : bytes;
}

/* Adds the span's bytes to a set that has a word for each line from `start` up to `end`. True if any
 * was there already. */
static inline bool add_bytes(uint64_t *set, const span *s, uint64_t start, uint64_t end) {
  uint64_t again = 0;
  if (s->stride == s->each) { /* with no gaps, lanes need not be counted */
    if (end > end_of(s)) end = end_of(s);
    uint64_t line = s->address > start ? s->address - s->address % LINE_BYTES : start;
    for (; line < end; line += LINE_BYTES) {
      uint64_t *word = set + (line - start) / LINE_BYTES, bytes = bytes_between(s->address, end, line);
      again |= *word & bytes;
      *word |= bytes;
    }
    return again;
  }
  EACH_LINE(c, s, start, end) {
    uint64_t *word = set + (c.line - start) / LINE_BYTES, bytes = bytes_at(&c);
    again |= *word & bytes;
    *word |= bytes;
  }
  return again;
}
