/* What every such kernel starts with. The host takes a group's items through one phase at a time. */
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;
typedef u32 u32x4 __attribute__((ext_vector_type(4)));

enum { WORDS = 16384, MOST_ITEMS = 256, MOST_IDS = 2048, ROWS = 8 };
typedef struct { u32 width, height, groups, p[6], options; } arguments;
typedef struct { u32 x, y, t, id, a, b, c, u, v, sent; } item;

#ifdef __AMDGCN__
#define GLOBAL __attribute__((address_space(1)))
#define SHARED __attribute__((address_space(3)))
#define EACH for (item *s = &own; s; s = 0)
#define SYNC                                             \
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"); \
  __builtin_amdgcn_s_barrier();                          \
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
#define LANE __builtin_amdgcn_mbcnt_hi(-1, __builtin_amdgcn_mbcnt_lo(-1, 0))
#define FROM_LANE(n) __builtin_amdgcn_ds_bpermute(4 * (LANE & 32 | (n) & 31), s->sent)
#ifdef __GFX9__
#define FORMAT 0x27000
#else
#define FORMAT 0x31014000
#endif
#define BUFFERED(offset, bytes)                                                                 \
  __builtin_amdgcn_raw_buffer_load_b32(                                                         \
      __builtin_amdgcn_make_buffer_rsrc((void *)in, 0, bytes, FORMAT | k.options), offset, 0, 0)
#define ADD(place, value) __scoped_atomic_fetch_add(place, value, __ATOMIC_RELAXED, 1)
static SHARED u32 lds[MOST_ITEMS] __attribute__((loader_uninitialized));
#define BEGIN                                                                                     \
  __attribute__((amdgpu_kernel, amdgpu_flat_work_group_size(1, 256), visibility("protected")))    \
  void test(GLOBAL u32 *restrict out, GLOBAL const u32 *restrict in,                              \
            GLOBAL const u32 *restrict starts, u32 width, u32 height, u32 groups, u32 p0, u32 p1, \
            u32 p2, u32 p3, u32 p4, u32 p5, u32 options) {                                        \
    const arguments k = {width, height, groups, {p0, p1, p2, p3, p4, p5}, options};               \
    const u32 g = __builtin_amdgcn_workgroup_id_x(), size = width * height;                       \
    item own = {__builtin_amdgcn_workitem_id_x(), __builtin_amdgcn_workitem_id_y()};
#define END }

#else
#define GLOBAL
#define EACH for (item *s = all; s < all + size; s++)
#define SYNC
#define LANE s->t
#define FROM_LANE(n) all[s->t & ~31 | (n) & 31].sent
#define BUFFERED(offset, bytes) ((offset) + 4ul <= (bytes) ? in[(offset) / 4] : 0)
#define ADD(place, value) (*(place) += (value))
long read(int, void *, u64), write(int, const void *, u64);
static _Alignas(16) u32 in[WORDS];
static u32 starts[MOST_IDS], out[ROWS * MOST_IDS], lds[MOST_ITEMS];
static item all[MOST_ITEMS];
/* Reads `in`, and then for each launch its arguments and `starts`, and writes its `out`. */
#define BEGIN                                                                      \
  int main(void) {                                                                 \
    if (read(0, in, sizeof in) != sizeof in) return 1;                             \
    for (arguments k; read(0, &k, sizeof k) && read(0, starts, sizeof starts);) {  \
      __builtin_memset(out, 0, sizeof out);                                        \
      for (u32 g = 0, size = k.width * k.height; g < k.groups; g++) {              \
        for (u32 t = 0; t < size; t++) all[t] = (item){t % k.width, t / k.width};
#define END                                          \
      }                                              \
      if (write(1, out, sizeof out) < 0) return 1;   \
    }                                                \
  }
#endif
