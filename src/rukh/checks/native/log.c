/* Keeps a page's log short, and turns it into lines' marks: see `log.h`. */
#include "log.h"
#include "order.h"

static void free_chunks(chunk **link) {
  for (chunk *c; (c = *link); free(c)) *link = c->older;
}

void log_free(page *p) { free_chunks(&p->newest); }

void log_drop_earlier_launches(page *p) {
  chunk **link = &p->newest;
  while (*link && (*link)->launch == p->launch) link = &(*link)->older;
  free_chunks(link);
}

bool log_begin_launch(page *p, const rukh_launch *launch) {
  uint32_t chunks = 0, launches = 0, previous = launch->number;
  for (chunk **link = &p->newest, *c; (c = *link);) {
    if (c->launch == launch->number) return false; /* it takes turns with another */
    if (is_among(launch, launch->retired, c->launch)) {
      *link = c->older;
      free(c);
      continue;
    }
    if (!is_among(launch, launch->preceding, c->launch) && !PEEK(launch->has_listened)) return false;
    chunks++;
    launches += c->launch != previous;
    previous = c->launch;
    link = &c->older;
  }
  if (chunks > MOST_EARLIER_CHUNKS || launches > MOST_EARLIER_LAUNCHES) return false;
  p->launch = launch->number;
  p->chunks = p->bytes_written = p->has_overlaps = 0;
  memset(p->touched, 0, sizeof p->touched);
  return log_add_chunk(p);
}

bool log_add_chunk(page *p) {
  if (p->has_overlaps && p->chunks >= MOST_SEARCHED_CHUNKS) return false;
  chunk *added = malloc(sizeof *added);
  if (!added) return false;
  added->older = p->newest, added->launch = p->launch, added->count = 0;
  p->newest = added;
  p->chunks++;
  return true;
}

/* For two reads in a log. A wave that has seen a flag logs no read of what has been read before. */
static bool is_read_before(const mark *earlier, const mark *later) {
  if (earlier->launch != later->launch || earlier->wave == later->wave) return true;
  return same_group(earlier->wave, later->wave) && earlier->time < later->time - later->since_barrier;
}

/* Leaves the line as the race check would have, had it marked the access at once. */
static bool replay_in_line(line *l, const mark *now) {
  mark *kept = marks_of(l);
  uint64_t with_older_read = 0;
  for (mark *m = kept, *end = m + l->count; m < end; m++) {
    uint64_t shared = m->bytes & now->bytes;
    bool both_read = shared && m->verb == RUKH_READS && now->verb == RUKH_READS;
    if (now->verb != RUKH_READS || (both_read && is_read_before(m, now))) {
      m->bytes &= ~shared;
    } else if (both_read && m->flags == now->flags) {
      m->bytes &= ~(shared & with_older_read);
      with_older_read |= m->bytes;
    }
    if (m->bytes) *kept++ = *m;
  }
  l->count = kept - marks_of(l);
  if (is_full(l) && !line_grow(l)) return false;
  marks_of(l)[l->count++] = *now;
  return true;
}

static bool replay(line *lines, const chunk *c) {
  if (!c) return true;
  if (!replay(lines, c->older)) return false;
  for (const entry *e = c->entries; e < c->entries + c->count; e++) {
    mark now = mark_of(e, c->launch);
    /* As if it were the second page, since a lane may begin before it. */
    span lanes = {PAGE_BYTES + e->offset, e->stride, e->each, e->lane, e->lanes, e->descends};
    EACH_LINE(at, &lanes, PAGE_BYTES, 2 * PAGE_BYTES) {
      place_mark(&now, &at);
      if (!replay_in_line(&lines[at.line / LINE_BYTES % PAGE_LINES], &now)) return false;
    }
  }
  return true;
}

line *log_to_lines(page *p) {
  line *lines = p->lines;
  if (lines || !(lines = calloc(PAGE_LINES, sizeof *lines))) return lines;
  if (!replay(lines, p->newest)) {
    lines_free(lines, PAGE_LINES);
    return NULL;
  }
  log_free(p);
  return p->lines = lines;
}
