/* A page's history while that is simple: a list of plain accesses, each ordered after all earlier
 * ones that it conflicts with.
 *
 * An entry covers a wave's lanes in the whole page, and adding one seldom needs a look at the others.
 * Once an access may race or synchronise, or the list grows long, it is turned into lines' marks. */
#pragma once
#include "history.h"

enum {
  CHUNK_ENTRIES = 20,
  MOST_SEARCHED_CHUNKS = 8, /* of one launch, unless no two of its entries overlap */
  MOST_EARLIER_CHUNKS = 64,
  MOST_EARLIER_LAUNCHES = 8
};

/* A span, with the fields of its marks. */
typedef struct {
  uint32_t time, wave;
  int32_t place;
  uint16_t since_fence, since_barrier;
  int16_t offset; /* in the page */
  uint16_t stride;
  uint8_t each, lane, lanes, flags : 5, verb : 2, descends : 1;
} entry;

/* Entries of one launch, oldest first. */
typedef struct chunk {
  struct chunk *older;
  uint32_t launch, count;
  entry entries[CHUNK_ENTRIES];
} chunk;

static inline mark mark_of(const entry *e, uint32_t launch) {
  return (mark){.time = e->time,
                .wave = e->wave,
                .launch = launch,
                .place = e->place,
                .since_fence = e->since_fence,
                .since_barrier = e->since_barrier,
                .flags = e->flags,
                .verb = e->verb};
}

static inline int32_t end_of_entry(const entry *e) {
  return e->offset + e->stride * (e->lanes - 1) + e->each;
}

/* These need the page's lock. The first two are false if the log cannot go on. */
bool log_begin_launch(page *, const rukh_launch *);
bool log_add_chunk(page *);
void log_drop_earlier_launches(page *);
line *log_to_lines(page *); /* null if memory has run out */
void log_free(page *);
