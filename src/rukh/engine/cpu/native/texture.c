/* The texture unit: reads the texels of a wave's request, converts them and filters them. */
#include <math.h>

#include "surface.h"

enum number { UNORM, SNORM, USCALED, SSCALED, UINT, SINT, FLOAT = 7, SRGB = 9 };
enum { SELECT_ONE = 1, SELECT_FIRST = 4 };
enum { TRANSPARENT_BLACK, OPAQUE_BLACK, OPAQUE_WHITE };
enum { IF_LESS = 1, IF_EQUAL = 2, IF_GREATER = 4 }; /* the bits of a comparison */
enum { WIDTH_BITS = 6, ALPHA = 3 };

static inline uint32_t bits_of(float value) {
  uint32_t bits;
  memcpy(&bits, &value, 4);
  return bits;
}

static float from_srgb[256];
static pthread_once_t srgb_once = PTHREAD_ONCE_INIT;

static void fill_srgb_table(void) {
  for (int n = 0; n < 256; n++) {
    double value = n / 255.0;
    from_srgb[n] = value <= 0.04045 ? value / 12.92 : pow((value + 0.055) / 1.055, 2.4);
  }
}

static inline uint32_t from_half(uint32_t half) {
  uint32_t sign = half >> 15 << 31, exponent = half >> 10 & 31, fraction = half & 0x3ff;
  if (!exponent) return sign | bits_of(fraction * 0x1p-24f);
  return sign | (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
}

/* How one channel of a result comes from a texel. It is a constant if it has no width. */
typedef struct {
  uint32_t start, width, constant, border;
  enum number number;
} channel;

/* A selector beyond the format's components takes them again from the first, as rocjitsu measured. */
static void plan_channels(const rukh_texture_settings *s, channel channels[4]) {
  enum number number = s->format >> 4 * WIDTH_BITS;
  uint32_t one = number == UINT || number == SINT ? 1 : bits_of(1), starts[5] = {0}, count = 0;
  for (uint32_t width; count < 4 && (width = s->format >> WIDTH_BITS * count & 63); count++)
    starts[count + 1] = starts[count] + width;
  if (number == SRGB) pthread_once(&srgb_once, fill_srgb_table);
  for (uint32_t n = 0; n < 4; n++) {
    uint32_t selector = s->selectors >> 3 * n & 7, constant = selector == SELECT_ONE ? one : 0;
    channels[n] = (channel){.constant = constant, .border = constant};
    if (selector < SELECT_FIRST) continue;
    uint32_t component = (selector - SELECT_FIRST) % count;
    channels[n].start = starts[component];
    channels[n].width = starts[component + 1] - starts[component];
    channels[n].number = number == SRGB && component == ALPHA ? UNORM : number;
    if (s->border == OPAQUE_WHITE || (s->border == OPAQUE_BLACK && n == ALPHA)) channels[n].border = one;
  }
}

static inline uint32_t convert(const channel *c, const uint32_t texel[4]) {
  if (!c->width) return c->constant;
  uint32_t word = texel[c->start / 32], spare = 32 - c->width;
  if (!spare) return word;
  uint32_t top = word >> c->start % 32 << spare, natural = top >> spare, largest = UINT32_MAX >> spare;
  int32_t integer = (int32_t)top >> spare;
  switch (c->number) {
    case UNORM: return bits_of((float)natural / largest);
    case SNORM: return bits_of(fmaxf((float)integer / (largest >> 1), -1));
    case USCALED: return bits_of(natural);
    case SSCALED: return bits_of(integer);
    case UINT: return natural;
    case SINT: return integer;
    case SRGB: return bits_of(from_srgb[natural]);
    default: /* the floats of 10 and 11 bits are halves with no sign and a shorter fraction */
      return from_half(c->width < 16 ? natural << (15 - c->width) : natural);
  }
}

typedef struct {
  worker *worker;
  const rukh_texture *request;
  uint64_t base;
  channel channels[4];
} reader;

/* Replaces the texel's value by whether the lane's reference compares so with it. */
static void compare(const reader *r, uint32_t lane, uint32_t values[4]) {
  float reference = as_float(r->request->rows.reference[lane]), depth = as_float(values[0]);
  if (r->channels[0].number == UNORM) reference = fminf(fmaxf(reference, 0), 1);
  uint32_t wanted = r->request->settings.comparison, unequal = IF_LESS | IF_GREATER;
  uint32_t needed = reference < depth ? IF_LESS : reference == depth ? IF_EQUAL
                    : reference > depth ? IF_GREATER : unequal;
  for (int n = 0; n < 4; n++)
    if (r->channels[n].width) values[n] = bits_of((wanted & needed) == needed);
}

static inline void read_texel(const reader *r, uint32_t lane, uint64_t offset, uint32_t values[4]) {
  const rukh_texture_settings *s = &r->request->settings;
  uint32_t texel[4] = {0};
  if (offset != NO_TEXEL) access_read(r->worker, r->base + offset, lane, texel, s->texel_bytes);
  for (int n = 0; n < 4; n++)
    values[n] = offset == NO_TEXEL ? r->channels[n].border : convert(&r->channels[n], texel);
  if (s->compares) compare(r, lane, values);
}

static void filter(const reader *r, uint32_t lane, const footprint *all, uint32_t result[4]) {
  if (all->count == 1) return read_texel(r, lane, all->taps[0].offset, result);
  double sums[4] = {-0.0, -0.0, -0.0, -0.0};
  for (const struct tap *tap = all->taps; tap < all->taps + all->count; tap++) {
    read_texel(r, lane, tap->offset, result);
    for (int n = 0; n < 4; n++) sums[n] += tap->weight * as_float(result[n]);
  }
  for (int n = 0; n < 4; n++) result[n] = bits_of(sums[n]);
}

static void gather(const reader *r, uint32_t lane, const footprint *all, uint32_t result[4]) {
  for (uint32_t n = 0, values[4]; n < 4; n++) {
    read_texel(r, lane, all->taps[n].offset, values);
    result[n] = values[r->request->settings.channel];
  }
}

#define EACH_LANE(lane, lanes) \
  for (uint64_t rest = (lanes), lane; rest && (lane = __builtin_ctzll(rest), true); rest &= rest - 1)

static inline void deliver(const rukh_texture *request, uint32_t lane, const uint32_t result[4]) {
  for (int n = 0; n < 4; n++) request->results[n * request->wave_size + lane] = result[n];
}

/* Tells the observers of every lane's first texel, then of the second, and so on. A lane's shadow is
 * the union of those of its texels' words. */
static void show(rukh_thread *t, uint64_t base, const footprint footprints[]) {
  const rukh_texture *request = &t->texture;
  uint32_t low[RUKH_MAX_LANES], high[RUKH_MAX_LANES], shadows[RUKH_SHADOWS][4 * RUKH_MAX_LANES];
  uint32_t width = request->wave_size, bytes = request->settings.texel_bytes;
  for (uint32_t n = 0; n < MOST_TAPS; n++) {
    uint64_t lanes = 0;
    EACH_LANE(lane, request->lanes) {
      if (n >= footprints[lane].count || footprints[lane].taps[n].offset == NO_TEXEL) continue;
      low[lane] = footprints[lane].taps[n].offset;
      high[lane] = footprints[lane].taps[n].offset >> 32;
      lanes |= 1ull << lane;
    }
    if (!lanes) continue;
    t->shown = (rukh_shown){{lanes, UINT64_MAX, .low = low, .high = high}, .pitch = width, .verb = RUKH_READS};
    for (int set = 0; set < RUKH_SHADOWS; set++) t->shown.shadows[set] = shadows[set];
    t->base = base, t->kind = bytes;
    t->show(t);
    for (int set = 0; set < RUKH_SHADOWS; set++)
      EACH_LANE(lane, t->shown.shadowed >> set & 1 ? lanes : 0)
        for (uint32_t word = 0; 4 * word < bytes; word++)
          request->results[(4 + set) * width + lane] |= shadows[set][word * width + lane];
  }
}

static void read_lanes(rukh_thread *t, const surface *image) {
  const rukh_texture *request = &t->texture;
  const rukh_texture_settings *s = &request->settings;
  enum rukh_texture_operation operation = request->operation;
  bool gathers = operation == RUKH_TEXTURE_GATHER || operation == RUKH_TEXTURE_GATHER_ROW;
  footprint footprints[RUKH_MAX_LANES];
  EACH_LANE(lane, request->lanes) {
    footprint *own = &footprints[lane];
    if (operation == RUKH_TEXTURE_LOAD)
      own->count = 1, own->taps[0].offset = surface_locate(image, lane);
    else if (gathers)
      surface_gather(image, lane, operation == RUKH_TEXTURE_GATHER_ROW, own);
    else
      surface_sample(image, lane, own);
  }
  reader r = {(worker *)t, request, (uint64_t)s->base_high << 32 | s->base_low};
  plan_channels(s, r.channels);
  if (request->is_shown) show(t, r.base, footprints);
  if (request->is_coherent) t->polled = 1, atomic_thread_fence(memory_order_seq_cst);
  EACH_LANE(lane, request->lanes) {
    uint32_t result[4];
    (gathers ? gather : filter)(&r, lane, &footprints[lane], result);
    deliver(request, lane, result);
  }
}

void texture_run(rukh_thread *t) {
  const rukh_texture *request = &t->texture;
  const rukh_texture_settings *s = &request->settings;
  memset(request->results, 0, (4 + RUKH_SHADOWS) * request->wave_size * sizeof *request->results);
  if (!s->axes || !request->lanes) return;
  surface image;
  surface_lay_out(&image, request);
  if (request->operation == RUKH_TEXTURE_LOCATE) {
    EACH_LANE(lane, request->lanes) {
      uint64_t offset = surface_locate(&image, lane);
      if (offset != NO_TEXEL) deliver(request, lane, (uint32_t[4]){offset, offset >> 32, s->texel_bytes});
    }
  } else if (request->operation == RUKH_TEXTURE_LOD) {
    EACH_LANE(lane, request->lanes) {
      double lod = surface_lod(&image, lane);
      double used = fmin(surface_clamp_lod(&image, lane, lod), s->last_level - s->first_level);
      deliver(request, lane, (uint32_t[4]){bits_of(used), bits_of(lod)});
    }
  } else {
    read_lanes(t, &image);
  }
}
