/* Accesses to one byte by two waves, at least one a write, that nothing orders.
 *
 * For each byte `history.h` keeps the last write; the plain write before it, if that one is atomic;
 * and of each sort of read, the newest and the oldest that is still unordered. `order.h` orders the
 * waves of one launch, and a launch's label orders it after others. */
#include "log.h"
#include "order.h"

enum { KERNARG_BYTES = 4096, PACKET_BYTES = 64 };

/* One span's access to one line. */
typedef struct {
  const rukh_view *v;
  const rukh_access *a;
  const span *span;
  rukh_launch *launch;
  const wave_state *wave;
  uint32_t barrier; /* the time of the workgroup's last */
  uint64_t start;   /* the line's address */
  mark now;
  bool lacks_memory; /* which is acted on once the line is unlocked */
} visit;

INLINED bool is_foreign(const visit *t, const mark *m, bool in_lds) {
  return !in_lds && m->launch != t->now.launch;
}

static inline bool has_landed(const visit *t, const mark *m) {
  return !is_after(m->number, slot(t->v)->waves[m->wave % RUKH_MAX_GROUP_WAVES].landed_at_barrier);
}

/* Whether it comes before every access from now on. */
INLINED bool is_over(const visit *t, const mark *m, bool in_lds) {
  if (in_lds) return m->time < t->barrier && has_landed(t, m);
  return m->launch != t->now.launch && is_among(t->launch, t->launch->retired, m->launch);
}

INLINED bool happened_before(const visit *t, const mark *m, bool in_lds) {
  if (is_foreign(t, m, in_lds))
    return is_among(t->launch, t->launch->preceding, m->launch) || PEEK(t->launch->has_listened);
  if (m->wave == t->now.wave) return true;
  if (m->time < t->barrier && (in_lds ? has_landed(t, m) : same_group(m->wave, t->now.wave)))
    return true;
  if (m->time >= t->wave->observed && m->time >= t->wave->observed_nearby) return false;
  return is_ordered_by_flags(t->v, &t->now, m);
}

/* An atomic load or store can be the very instruction that a plain one is. Then it may meet any
 * synchronising access but an accumulating atomic, or a marked store that it reads. */
static bool may_overlap(const mark *a, const mark *b, bool is_nearby) {
  const mark *plain = a->flags & SYNCHRONISES ? b : a, *other = plain == a ? b : a;
  if (!(other->flags & SYNCHRONISES)) return false;
  if (plain->flags & (SYNCHRONISES | SEEDS_SWAP)) return true;
  if (plain->flags & SURELY_PLAIN && !is_nearby) return false;
  return !(other->flags & ACCUMULATES) && other->verb != RUKH_WRITES;
}

static bool is_nearby(const visit *t, const mark *m) {
  return !is_foreign(t, m, t->a->memory == RUKH_IN_LDS) && same_group(m->wave, t->now.wave);
}

static void accuse(visit *t, const mark *earlier, uint64_t bytes) {
  const rukh_view *v = t->v;
  bool in_lds = t->a->memory == RUKH_IN_LDS;
  uint32_t byte = __builtin_ctzll(bytes), lane = lane_at(&t->now, byte);
  uint32_t group = earlier->wave / RUKH_MAX_GROUP_WAVES;
  uint32_t x = v->groups_along[0], y = v->groups_along[1];
  const span *own = t->span;
  uint64_t address = own->address + (uint64_t)(true_lane(lane, own->descends) - own->lane) * own->stride;
  rukh_run of_lane = {address, own->each, own->each, lane, 1};
  rukh_finding finding = finding_at(v, RUKH_RACE, t->a, &of_lane, lane);
  finding.count = own->stride ? 0 : own->lanes;
  for (uint64_t rest = bytes, last = UINT64_MAX; rest && own->stride; rest &= rest - 1)
    if (lane_at(&t->now, __builtin_ctzll(rest)) != last)
      last = lane_at(&t->now, __builtin_ctzll(rest)), finding.count++;
  finding.other = (rukh_side){v->descriptor + earlier->place,
                              {group % x, group / x % y, group / x / y},
                              earlier->wave % RUKH_MAX_GROUP_WAVES,
                              lane_at(earlier, byte),
                              earlier->verb};
  if (in_lds && earlier->time < t->barrier) finding.kind = RUKH_RACE_IN_FLIGHT;
  if (is_foreign(t, earlier, in_lds)) {
    finding.kind = RUKH_RACE_BETWEEN_LAUNCHES;
    finding.other_launch = earlier->launch;
    finding.other.pc = earlier->place;
    finding.other.group[0] = group;
  }
  t->lacks_memory |= !try_to_report(v, finding);
}

static void judge(visit *t, const mark *unordered, uint64_t bytes) {
  if (!may_overlap(&t->now, unordered, is_nearby(t, unordered))) accuse(t, unordered, bytes);
}

static inline mark *add_mark(visit *t, line *l, const mark *m, uint64_t bytes) {
  if (is_full(l) && !line_grow(l)) {
    t->lacks_memory = true;
    l->count--;
  }
  mark *added = &marks_of(l)[l->count++];
  *added = *m;
  added->bytes = bytes;
  return added;
}

/* A coherent load or an atomic meets the last write to each of its bytes. */
static void meet_writes(visit *t, line *l, uint64_t bytes) {
  bool in_lds = t->a->memory == RUKH_IN_LDS, learns = facts_of(t->a)->writes;
  for (uint32_t n = l->count; n-- && bytes;) {
    mark write = marks_of(l)[n];
    uint64_t shared = write.verb == RUKH_READS ? 0 : write.bytes & bytes;
    bytes &= ~shared;
    if (!shared) continue;
    if (is_foreign(t, &write, in_lds)) {
      if (learns && !happened_before(t, &write, false) && may_overlap(&t->now, &write, false))
        POKE(t->launch->has_listened, true);
      continue;
    }
    synchronise(t->v, t->a, &write);
    bool is_a_flag = learns && !(t->now.flags & (ACCUMULATES | SEEDS_SWAP)) &&
                     (is_nearby(t, &write) || !(write.flags & SURELY_PLAIN));
    if (!is_a_flag || write.flags & SYNCHRONISES || l->count == MOST_MARKS) continue;
    marks_of(l)[n].bytes &= ~shared;
    add_mark(t, l, &write, shared)->flags |= SYNCHRONISES;
  }
}

INLINED void read_line(visit *t, line *l, uint64_t bytes, bool in_lds) {
  mark *kept = marks_of(l);
  uint64_t with_older_read = 0;
  for (mark *m = kept, *end = m + l->count; m < end; m++) {
    if (is_over(t, m, in_lds)) continue;
    uint64_t shared = m->bytes & bytes;
    if (shared && m->verb != RUKH_READS) {
      if (!(m->flags & REDUNDANT) && !happened_before(t, m, in_lds)) judge(t, m, shared);
    } else if (shared && happened_before(t, m, in_lds)) {
      m->bytes &= ~shared;
    } else if (shared && m->flags == t->now.flags) { /* other sorts may meet other writes safely */
      m->bytes &= ~(shared & with_older_read);
      with_older_read |= m->bytes;
    }
    if (!m->bytes) continue;
    if (kept != m) *kept = *m;
    kept++;
  }
  l->count = kept - marks_of(l);
  add_mark(t, l, &t->now, bytes);
}

/* What the store puts in one byte of the line. Of lanes with one address, the last wins. */
static uint8_t stored_at(const visit *t, const mark *m, uint32_t byte) {
  uint32_t lane = lane_at(m, byte), within = byte - m->first;
  if (m == &t->now && !m->stride) lane += t->span->lanes - 1;
  return byte_in(t->a, t->a->data, lane, m->stride ? within % m->stride : within);
}

static uint64_t whole_words(uint64_t bytes) {
  return ((bytes | bytes >> 1 | bytes >> 2 | bytes >> 3) & 0x1111111111111111) * 0xf;
}

/* Of some bytes that another wave has written, the words that the store leaves as they are. Waves
 * may all write the one value: whichever order they go in, nothing differs. */
static uint64_t unchanged_words(const visit *t, line *l, uint64_t bytes) {
  const rukh_view *v = t->v;
  uint8_t copy[LINE_BYTES];
  const uint8_t *memory = copy;
  if (t->a->memory == RUKH_IN_LDS) {
    memory = v->wave->lds + t->start;
  } else {
    unlock(&l->is_locked); /* the other wave's thread may have yet to store, and need the line first */
    bool is_known = v->engine->await_stores(v) && v->engine->read(v, t->start, copy, LINE_BYTES);
    lock(&l->is_locked);
    if (!is_known) return whole_words(bytes);
  }
  uint64_t changed = 0;
  for (uint64_t rest = bytes; rest; rest &= rest - 1) {
    uint32_t byte = __builtin_ctzll(rest);
    changed |= (uint64_t)(memory[byte] != stored_at(t, &t->now, byte)) << byte;
  }
  return whole_words(bytes) & ~whole_words(changed);
}

/* Lanes are in lockstep between instructions, but nothing says whose value one store leaves. */
static void compare_lanes(visit *t, const mark *other_run, uint64_t bytes) {
  uint64_t differing = 0;
  for (; bytes; bytes &= bytes - 1) {
    uint32_t byte = __builtin_ctzll(bytes);
    differing |= (uint64_t)(stored_at(t, other_run, byte) != stored_at(t, &t->now, byte)) << byte;
  }
  if (differing) accuse(t, other_run, differing);
}

static void compare_lanes_of_run(const rukh_view *v, const rukh_access *a, const rukh_run *run) {
  uint64_t followers = UINT64_MAX >> (65 - run->lanes) << (run->lane + 1);
  uint64_t differing = 0; /* from the lane before */
  for (uint32_t done = 0; done < run->each; done += 4) {
    const uint32_t *row = a->data + done / 4 * a->pitch;
    uint32_t stored = run->each - done < 4 ? (1u << 8 * (run->each - done)) - 1 : UINT32_MAX;
    for (uint64_t rest = followers & ~differing; rest; rest &= rest - 1) {
      uint32_t lane = __builtin_ctzll(rest);
      if ((row[lane] ^ row[lane - 1]) & stored) differing |= rest & -rest;
    }
  }
  if (!differing) return;
  uint32_t first = __builtin_ctzll(differing);
  rukh_finding finding = finding_at(v, RUKH_RACE, a, run, first);
  finding.other = side_of(v, facts_of(a)->place, first - 1, RUKH_WRITES);
  finding.count = __builtin_popcountll(differing);
  report(v, finding);
}

INLINED void write_line(visit *t, line *l, uint64_t bytes, bool in_lds) {
  uint64_t contested = 0;
  bool synchronises = t->now.flags & SYNCHRONISES;
  for (const mark *m = marks_of(l), *end = m + l->count; t->now.verb == RUKH_WRITES && m < end; m++)
    if (m->bytes & bytes && m->verb == RUKH_WRITES && !happened_before(t, m, in_lds))
      contested |= m->bytes & bytes;
  uint64_t redundant = contested ? unchanged_words(t, l, contested) & bytes : 0;
  uint32_t time = t->now.time;
  mark *kept = marks_of(l);
  for (mark *m = kept, *end = m + l->count; m < end; m++) {
    if (is_over(t, m, in_lds)) continue;
    uint64_t shared = m->bytes & bytes;
    if (shared) {
      bool is_ordered = happened_before(t, m, in_lds), is_own_launch = !is_foreign(t, m, in_lds);
      if (!is_ordered && shared & ~redundant) judge(t, m, shared & ~redundant);
      if (m->verb == RUKH_READS) { /* what races with it races with a plain write after it too */
        if (is_ordered && !synchronises) m->bytes &= ~shared | redundant;
      } else {
        bool is_own_store = is_own_launch && m->time == t->now.time && m->wave == t->now.wave;
        if (is_own_store && !synchronises) compare_lanes(t, m, shared);
        if (is_own_launch && shared & redundant) announce(t->v, m); /* a reader cannot tell which */
        if (is_own_launch && !is_own_store && synchronises) advance(&time, m->time + 1);
        /* Later atomics race with a plain write, and not with this one. */
        m->bytes &= synchronises && !(m->flags & SYNCHRONISES) ? ~(shared & redundant) : ~shared;
      }
    }
    if (!m->bytes) continue;
    if (kept != m) *kept = *m;
    kept++;
  }
  l->count = kept - marks_of(l);
  if (time != t->now.time) { /* another thread's was later, and a flag's times must not go back */
    t->now.time = time;
    t->now.since_fence = since(t->wave->fenced, time);
    t->now.since_barrier = since(t->barrier, time);
    advance(&slot(t->v)->time, time + 1);
  }
  if (redundant) add_mark(t, l, &t->now, redundant)->flags |= REDUNDANT;
  if (bytes & ~redundant) add_mark(t, l, &t->now, bytes & ~redundant);
}

/* `lines` are those from `start` up to `end`. */
INLINED void visit_lines(visit *t, line *lines, uint64_t start, uint64_t end, bool in_lds,
                                 bool only_listens) {
  EACH_LINE(at, t->span, start, end) {
    t->start = at.line;
    place_mark(&t->now, &at);
    uint64_t bytes = t->now.bytes;
    line *l = &lines[(at.line - start) / LINE_BYTES];
    if (!in_lds) lock(&l->is_locked);
    if (t->now.flags & SYNCHRONISES && t->now.verb != RUKH_WRITES) meet_writes(t, l, bytes);
    if (!only_listens && t->now.verb == RUKH_READS) read_line(t, l, bytes, in_lds);
    if (!only_listens && t->now.verb != RUKH_READS) write_line(t, l, bytes, in_lds);
    if (!in_lds) unlock(&l->is_locked);
  }
}

static void mark_in_lds(visit *t, span lanes) {
  t->span = &lanes;
  if (lanes.address < t->v->wave->lds_bytes)
    visit_lines(t, slot(t->v)->lds, 0, t->v->wave->lds_bytes, true, false);
}

static inline bool knows_of_flags(const wave_state *wave) {
  return wave->observed || wave->observed_nearby;
}

/* Whether the access comes after all those of its launch in the log that it may conflict with.
 * `rewrites` is set if any of them is a write. */
static bool follows_log(const visit *t, const page *p, const entry *added, bool *rewrites) {
  bool reads = added->verb == RUKH_READS;
  /* The log could not tell later which reads this one comes after. */
  if (reads && (knows_of_flags(t->wave) || added->since_barrier >= NEVER - 1)) return false;
  if (p->chunks > MOST_SEARCHED_CHUNKS) return false;
  if (reads && !p->bytes_written) return true;
  int32_t start = added->offset, end = end_of_entry(added);
  for (const chunk *c = p->newest; c && c->launch == p->launch; c = c->older)
    for (const entry *e = c->entries; e < c->entries + c->count; e++) {
      if (e->offset >= end || end_of_entry(e) <= start || (reads && e->verb == RUKH_READS)) continue;
      mark earlier = mark_of(e, c->launch);
      bool is_own_store = !reads && e->verb != RUKH_READS && e->wave == added->wave && e->time == added->time;
      if (is_own_store || !happened_before(t, &earlier, false)) return false;
      *rewrites |= e->verb != RUKH_READS;
    }
  return true;
}

/* False if the access must be marked in lines instead. It needs the page's lock. */
static inline bool is_logged(const visit *t, page *p, uint64_t start) {
  const span *s = t->span;
  const mark *now = &t->now;
  if (p->lines || now->flags & SYNCHRONISES) return false;
  if ((!p->newest || p->launch != now->launch) && !log_begin_launch(p, t->launch)) return false;
  if (p->newest->count == CHUNK_ENTRIES && !log_add_chunk(p)) return false;
  entry *added = &p->newest->entries[p->newest->count];
  *added = (entry){now->time, now->wave, now->place, now->since_fence, now->since_barrier,
                   s->address - start, s->stride, s->each, s->lane, s->lanes,
                   now->flags, now->verb, s->descends};
  bool rewrites = false;
  if (add_bytes(p->touched, s, start, start + PAGE_BYTES)) {
    p->has_overlaps = true;
    if (!follows_log(t, p, added, &rewrites)) return false;
  }
  p->newest->count++;
  if (now->verb == RUKH_READS || rewrites) return true;
  bool is_within = s->address >= start && end_of(s) <= start + PAGE_BYTES;
  p->bytes_written += is_within ? s->each * (s->stride ? s->lanes : 1) : 1;
  if (p->bytes_written == PAGE_BYTES) log_drop_earlier_launches(p);
  return true;
}

OUT_OF_LINE void mark_in_page(visit *t, line *lines, uint64_t start, bool only_listens) {
  visit_lines(t, lines, start, start + PAGE_BYTES, false, only_listens);
}

/* Every lane of the span has bytes in the page. */
static inline void visit_page(visit *t, const span *lanes, uint64_t start, bool only_listens) {
  rukh_history *history = t->launch->history;
  page *p = page_at(history, start);
  if (!p && !(p = page_add(history, start))) t->v->engine->stop(t->v, RUKH_ENGINE_ERROR);
  uint32_t latest = PEEK(history->latest);
  if (PEEK(p->latest) != latest) POKE(p->latest, latest);
  t->span = lanes;
  line *lines = p->lines;
  if (!lines) {
    lock(&p->is_locked);
    bool is_done = !only_listens && is_logged(t, p, start);
    if (!is_done) lines = log_to_lines(p);
    unlock(&p->is_locked);
    if (is_done) return;
    if (!lines) t->v->engine->stop(t->v, RUKH_ENGINE_ERROR);
  }
  mark_in_page(t, lines, start, only_listens);
}

static void visit_pages(visit *t, span rest, bool only_listens) {
  const uint64_t limit = 1ull << ADDRESS_BITS;
  for (uint64_t start = rest.address - rest.address % PAGE_BYTES; start < limit;) {
    uint64_t end = start + PAGE_BYTES;
    span own = rest;
    bool is_last = end_of(&rest) <= end;
    if (!is_last && rest.stride) {
      uint32_t begun = (uint32_t)(end - 1 - rest.address) / rest.stride + 1;
      if (begun < own.lanes) own.lanes = begun;
      uint32_t ended = own.lanes - (end_of(&own) > end);
      rest.address += (uint64_t)ended * rest.stride, rest.lane += ended, rest.lanes -= ended;
    }
    if (own.lanes == 1) own.stride = 0;
    visit_page(t, &own, start, only_listens);
    if (is_last) return;
    start = rest.address < end ? end : rest.address - rest.address % PAGE_BYTES;
  }
}

static uint8_t flags_for(uint32_t traits, bool in_lds) {
  bool synchronises = traits & (RUKH_ATOMIC | (in_lds ? RUKH_SPINS : RUKH_COHERENT));
  return (synchronises ? SYNCHRONISES : 0) | (traits & RUKH_ACCUMULATES ? ACCUMULATES : 0) |
         (traits & RUKH_SEEDS_SWAP ? SEEDS_SWAP : 0) | (traits & RUKH_SURELY_PLAIN ? SURELY_PLAIN : 0);
}

/* Every wave reads these, and only the host writes them. */
static bool reads_arguments(const rukh_view *v, const rukh_access *a) {
  const rukh_dispatch *d = v->dispatch;
  return a->verb == RUKH_READS && ((a->is_scalar && a->start - d->kernarg_address < KERNARG_BYTES) ||
                                   a->start - d->packet_address < PACKET_BYTES);
}

/* The host's own accesses are not seen, so a flag in memory that it can reach may order anything.
 * So may any flag, while another queue makes writes that are not seen. */
static void note_host_flags(const visit *t) {
  bool synchronises = t->now.flags & SYNCHRONISES;
  bool listens = synchronises && facts_of(t->a)->writes && !PEEK(t->launch->has_listened);
  bool speaks = t->now.verb != RUKH_READS && (synchronises || t->wave->fenced >= t->barrier) &&
                !PEEK(t->launch->has_spoken);
  if (listens && PEEK(t->launch->may_hear_unmarked)) POKE(t->launch->has_listened, true);
  if (!(listens || speaks) || !is_hosts(extent_at(t->v, t->a->start))) return;
  if (listens) POKE(t->launch->has_listened, true);
  if (speaks) POKE(t->launch->has_spoken, true);
}

static inline void note_marked(deferred *d, uint64_t parts, enum rukh_verb verb) {
  d->marked |= parts;
  if (verb != RUKH_READS) d->marked_written |= parts;
}

/* With `only_in_flight`, only those that their waves have not waited for. None of them conflicts
 * with another wave's access so far, and no flag had told the waves that read anything. */
static void mark_deferred(const rukh_view *v, bool only_in_flight) {
  static const wave_state unaware;
  deferred *d = slot(v)->deferred;
  visit t = {v, .wave = &unaware, .barrier = slot(v)->barrier};
  for (const listed *each = d->accesses; each < d->accesses + d->count; each++) {
    t.now = each->now;
    uint32_t landed = slot(v)->waves[t.now.wave % RUKH_MAX_GROUP_WAVES].landed;
    if (only_in_flight && !is_after(t.now.number, landed)) continue;
    note_marked(d, t.now.verb == RUKH_READS ? d->read : d->written, t.now.verb);
    if (each->is_one_span) {
      mark_in_lds(&t, each->span);
      continue;
    }
    rukh_run runs[RUKH_MAX_LANES];
    rukh_addresses addresses = addresses_of(d, each);
    const rukh_run *end = runs + find_runs(&addresses, RUKH_IN_LDS, runs);
    for (const rukh_run *next = runs; next < end;) mark_in_lds(&t, take_span(&next, end));
  }
  forget_deferred(d);
  if (t.lacks_memory) v->engine->stop(v, RUKH_ENGINE_ERROR);
}

/* The access's mark, but for its lanes and its launch. */
INLINED mark mark_now(const rukh_view *v, const rukh_access *a, bool in_lds, bool only_listens) {
  const rukh_facts *facts = facts_of(a);
  const wave_state *wave = self(v);
  bool writes = a->verb != RUKH_READS && !only_listens;
  uint32_t time = tick(v, 2 * writes) - writes; /* a write has a time to itself */
  uint32_t traits = facts->traits; /* a tensor copy may end with an atomic, but is none itself */
  if (facts->counted >> RUKH_TENSORS && a->verb != RUKH_UPDATES) traits &= ~(RUKH_ATOMIC | RUKH_ACCUMULATES);
  /* A load straight to LDS is the `wait` check's to follow. */
  bool is_counted = facts->counted >> RUKH_LDS_ACCESSES & 1;
  return (mark){.time = time,
                .wave = wave->id,
                .number = is_counted ? wave->issued : wave->landed_at_barrier,
                .place = facts->place,
                .since_fence = since(wave->fenced, time),
                .since_barrier = since(slot(v)->barrier, time),
                .flags = flags_for(traits, in_lds),
                .verb = a->verb};
}

INLINED void visit_spans(const rukh_view *v, rukh_access *a, mark now, bool in_lds,
                                 bool only_listens) {
  visit t = {v, a, NULL, v->dispatch->label, self(v), slot(v)->barrier, 0, now, false};
  if (!in_lds) {
    t.now.launch = t.launch->number;
    note_host_flags(&t);
  }
  if (a->stride) {
    in_lds ? mark_in_lds(&t, span_of_access(a)) : visit_pages(&t, span_of_access(a), only_listens);
  } else {
    for (const rukh_run *next = runs_of(a), *end = next + a->run_count; next < end;) {
      const rukh_run *run = next;
      span lanes = take_span(&next, end);
      in_lds ? mark_in_lds(&t, lanes) : visit_pages(&t, lanes, only_listens);
      bool is_stacked = run->lanes > 1 && run->bytes == run->each;
      bool is_stored = !in_lds || run->address < v->wave->lds_bytes;
      if (is_stacked && is_stored && a->verb == RUKH_WRITES && !(t.now.flags & SYNCHRONISES))
        compare_lanes_of_run(v, a, run);
    }
  }
  if (t.lacks_memory) v->engine->stop(v, RUKH_ENGINE_ERROR);
}

/* For an access to LDS that cannot be deferred. */
OUT_OF_LINE void visit_lds(const rukh_view *v, rukh_access *a, const mark *now) {
  deferred *d = slot(v)->deferred;
  uint64_t parts = parts_of(d, a);
  if (parts & (d->read | d->written)) mark_deferred(v, false);
  note_marked(d, parts, now->verb);
  visit_spans(v, a, *now, true, false);
}

OUT_OF_LINE void visit_global(const rukh_view *v, rukh_access *a, bool only_listens) {
  if (a->memory != RUKH_IN_GLOBAL || !v->dispatch->label || reads_arguments(v, a)) return;
  visit_spans(v, a, mark_now(v, a, false, only_listens), false, only_listens);
}

static void access(const rukh_view *v, rukh_access *a) {
  if (!is_on(v)) return report_overflow(v, a->note);
  if (a->memory != RUKH_IN_LDS) return visit_global(v, a, false);
  /* A lone wave can race only where the lanes of one store overlap. */
  if (v->wave_count == 1 && (a->verb != RUKH_WRITES || a->stride)) return;
  mark now = mark_now(v, a, true, false);
  bool is_plain = a->verb != RUKH_UPDATES && !(now.flags & SYNCHRONISES);
  /* The list could not tell later which reads this one comes after. */
  bool may_follow_reads = a->verb == RUKH_READS && self(v)->observed_nearby;
  if (!is_plain || may_follow_reads || !defer(slot(v)->deferred, a, &now)) visit_lds(v, a, &now);
}

/* Another thread may have written the flag since the access was first shown. */
static void accessed(const rukh_view *v, rukh_access *a) {
  if (is_on(v) && facts_of(a)->writes) visit_global(v, a, true);
}

/* All accesses to LDS so far come before all from now on. */
static void settle_lds(deferred *d) {
  forget_deferred(d);
  d->marked = d->marked_written = 0;
}

/* No read races while nothing is written, nor any by a lone wave. */
static void ignore_loads_if(const rukh_view *v, bool nothing_is_written) {
  v->engine->ignore_loads(v, 0, nothing_is_written || v->wave_count == 1 ? UINT32_MAX : 0);
}

static void group_begins(const rukh_view *v) {
  slot_state *group = slot(v);
  if (!is_on(v)) return;
  if (!group->lds) {
    uint32_t count = (v->wave->lds_bytes + LINE_BYTES - 1) / LINE_BYTES;
    group->lds = checked_memory(v, count * sizeof(line));
    group->lds_lines = count;
    if (!(group->deferred = deferred_new(v->wave->lds_bytes))) v->engine->stop(v, RUKH_ENGINE_ERROR);
  }
  settle_lds(group->deferred);
  ignore_loads_if(v, false);
  for (uint32_t n = 0; n < group->lds_lines; n++) group->lds[n].count = 0;
  order_group_begins(v);
}

static void barrier(const rukh_view *v, uint32_t waves) {
  if (!is_on(v)) return;
  slot_state *group = slot(v);
  bool have_landed = true, only_read = !v->startup->named_barriers;
  for (uint32_t rest = waves; rest; rest &= rest - 1) {
    wave_state *wave = &group->waves[__builtin_ctz(rest)];
    have_landed &= wave->landed == wave->issued;
    only_read &= wave->starts_reading;
    wave->starts_reading = false;
  }
  ignore_loads_if(v, have_landed && only_read);
  if (have_landed)
    settle_lds(group->deferred);
  else
    mark_deferred(v, true);
  order_barrier(v, waves);
}

static void slot_ends(void *of_slot, uint32_t group_waves) {
  slot_state *group = of_slot;
  lines_free(group->lds, group->lds_lines);
  deferred_free(group->deferred);
}

static void dispatch_ends(void *of_dispatch) { free(((dispatch_state *)of_dispatch)->horizons); }

rukh_observer race_check = {
    .dispatch_bytes = sizeof(dispatch_state),
    .slot_bytes = sizeof(slot_state),
    .slot_bytes_for_each_wave = sizeof(wave_state),
    .lists_runs = true,
    .group_begins = group_begins,
    .instruction = order_instruction,
    .access = access,
    .accessed = accessed,
    .barrier = barrier,
    .slot_ends = slot_ends,
    .dispatch_ends = dispatch_ends,
};
