/* The pages of a `rukh_history`, in a tree by address. Threads add to it with no lock. */
#include "log.h"

rukh_history *rukh_history_new(void) { return calloc(1, sizeof(rukh_history)); }

void rukh_history_begin(const rukh_launch *launch) { POKE(launch->history->latest, launch->number); }

page *page_add(rukh_history *history, uint64_t address) {
  void *node = &history->root;
  for (int shift = ADDRESS_BITS - BRANCH_BITS; shift >= 12; shift -= BRANCH_BITS) {
    void *_Atomic *link = &((branch *)node)->below[(address >> shift) % (1 << BRANCH_BITS)];
    if ((node = *link)) continue;
    void *added = calloc(1, shift > 12 ? sizeof(branch) : sizeof(page));
    if (!added) return NULL;
    if (atomic_compare_exchange_strong(link, &node, added))
      node = added;
    else
      free(added);
  }
  return node;
}

bool line_grow(line *l) {
  if (l->count == MOST_MARKS) { /* the oldest goes */
    memmove(l->many, l->many + 1, --l->count * sizeof(mark));
    return true;
  }
  uint32_t room = 2 * l->count < MOST_MARKS ? 2 * l->count : MOST_MARKS;
  mark *many = realloc(l->room ? l->many : NULL, room * sizeof(mark));
  if (!many) return false;
  if (!l->room) memcpy(many, l->few, sizeof l->few);
  l->many = many;
  l->room = room;
  return true;
}

void lines_free(line *lines, uint32_t count) {
  for (uint32_t n = 0; lines && n < count; n++)
    if (lines[n].room) free(lines[n].many);
  free(lines);
}

/* A visit to the pages that overlap a range. */
typedef struct visit {
  uint64_t start, end;
  void (*to_page)(struct visit *, void *_Atomic *link, uint64_t address);
  bool frees_branches;
} visit;

static void walk(visit *v, branch *node, uint64_t address, int shift) {
  uint64_t n = v->start > address ? (v->start - address) >> shift : 0;
  for (; n < 1 << BRANCH_BITS && address + (n << shift) < v->end; n++) {
    void *below = node->below[n];
    if (below && shift == 12) v->to_page(v, &node->below[n], address + (n << shift));
    if (!below || shift == 12) continue;
    walk(v, below, address + (n << shift), shift - BRANCH_BITS);
    if (v->frees_branches) free(below);
  }
}

static void walk_all(visit *v, rukh_history *history) {
  walk(v, &history->root, 0, ADDRESS_BITS - BRANCH_BITS);
}

static void free_page(visit *v, void *_Atomic *link, uint64_t address) {
  page *p = atomic_exchange(link, NULL);
  lines_free(p->lines, PAGE_LINES);
  log_free(p);
  free(p);
}

void rukh_history_forget(rukh_history *history, uint64_t start, uint64_t end) {
  walk_all(&(visit){start, end, free_page}, history);
}

void rukh_history_free(rukh_history *history) {
  walk_all(&(visit){0, UINT64_MAX, free_page, .frees_branches = true}, history);
  free(history);
}

typedef struct {
  visit visit; /* first, so that one can be cast to the other */
  const rukh_launch *launch;
  uint32_t only, count, most;
  enum rukh_verb verb;
  rukh_finding *found;
} search;

static void list_conflict(search *s, const mark *m, uint64_t line_start, uint64_t bytes) {
  uint32_t byte = __builtin_ctzll(bytes);
  rukh_side side = {m->place, {m->wave / RUKH_MAX_GROUP_WAVES}, m->wave % RUKH_MAX_GROUP_WAVES,
                    lane_at(m, byte), m->verb};
  rukh_finding *same = s->found;
  while (same < s->found + s->count && (same->other_launch != m->launch || same->other.pc != side.pc))
    same++;
  if (same == s->found + s->most) return;
  if (same == s->found + s->count) {
    s->count++;
    *same = (rukh_finding){.kind = RUKH_RACE_BETWEEN_LAUNCHES,
                           .other = side,
                           .other_launch = m->launch,
                           .address = line_start + byte,
                           .bytes = m->stride ? m->last_byte + 1 : __builtin_popcountll(bytes)};
  }
  same->count += abs((int)(lane_at(m, 63 - __builtin_clzll(bytes)) - side.lane)) + 1;
}

static bool is_wanted(const search *s, uint32_t launch) {
  return s->only ? launch == s->only : !is_among(s->launch, s->launch->preceding, launch);
}

/* Null if the page has only a log, with nothing that the search could find. */
static line *lines_to_search(const search *s, page *p) {
  lock(&p->is_locked);
  bool may_conflict = false;
  for (const chunk *c = p->newest; c && !may_conflict; c = c->older)
    for (uint32_t n = 0; n < c->count && is_wanted(s, c->launch); n++)
      may_conflict |= c->entries[n].verb != RUKH_READS || s->verb != RUKH_READS;
  line *lines = may_conflict ? log_to_lines(p) : p->lines;
  unlock(&p->is_locked);
  return lines;
}

static void search_page(visit *v, void *_Atomic *link, uint64_t address) {
  search *s = (search *)v;
  page *p = *link;
  if (s->only && is_after(s->only, PEEK(p->latest))) return;
  line *lines = lines_to_search(s, p);
  for (line *l = lines; l && l < lines + PAGE_LINES && address < v->end; l++, address += LINE_BYTES) {
    if (address + LINE_BYTES <= v->start) continue;
    uint64_t bytes = bytes_between(v->start, v->end, address);
    lock(&l->is_locked);
    for (const mark *m = marks_of(l), *end = m + l->count; m < end; m++) {
      bool may_be_a_flag = (m->flags & (SYNCHRONISES | ACCUMULATES)) == SYNCHRONISES &&
                           v->end - v->start <= sizeof(uint64_t);
      bool one_writes = m->verb != RUKH_READS || s->verb != RUKH_READS;
      if (is_wanted(s, m->launch) && one_writes && !may_be_a_flag && m->bytes & bytes)
        list_conflict(s, m, address, m->bytes & bytes);
    }
    unlock(&l->is_locked);
  }
}

uint32_t rukh_history_conflicts(const rukh_launch *launch, uint32_t only, uint64_t start,
                                uint64_t end, enum rukh_verb verb, rukh_finding *found,
                                uint32_t most) {
  search s = {{start, end, search_page}, launch, only, 0, most, verb, found};
  walk_all(&s.visit, launch->history);
  return s.count;
}
