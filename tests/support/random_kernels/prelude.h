/* What every random kernel starts with, on the GPU and on the host. */
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;
typedef unsigned __int128 u128;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef __int128 i128;
typedef _Float16 f16;
typedef float f32;
typedef double f64;

#define VECTOR(T, n) typedef T T##x##n __attribute__((ext_vector_type(n)))
VECTOR(u8, 4); VECTOR(u16, 2); VECTOR(i16, 2); VECTOR(u32, 2); VECTOR(u32, 4);
VECTOR(f16, 2); VECTOR(f16, 4); VECTOR(f32, 2); VECTOR(f32, 4); VECTOR(f64, 2); VECTOR(f64, 4);

#define EACH(name) __builtin_elementwise_##name
#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))
#define UNALIGNED(T, space, pointer) \
  (((space struct __attribute__((packed)) { T value; } *)(pointer))->value)

#define fma_f32 EACH(fma)
#define fma_f64 EACH(fma)
#define fma_f32x2 EACH(fma)
#define fma_f32x4 EACH(fma)

#ifdef __AMDGCN__
#define GLOBAL __attribute__((address_space(1)))
#define fma_f16 EACH(fma)
#define fma_f16x2 EACH(fma)
#define fma_f16x4 EACH(fma)
#define MIN_MAX(T)                                                  \
  INLINE T min_##T(T a, T b) { return EACH(minimumnum)(a, b); } \
  INLINE T max_##T(T a, T b) { return EACH(maximumnum)(a, b); }
#else
#define GLOBAL
/* By way of float it would round twice. Double holds every bit that matters. */
#define fma_f16(a, b, c) (f16)((f64)(a) * (f64)(b) + (f64)(c))
#define WIDE(a, n) __builtin_convertvector(a, f64x##n)
#define fma_f16x2(a, b, c) __builtin_convertvector(WIDE(a, 2) * WIDE(b, 2) + WIDE(c, 2), f16x2)
#define fma_f16x4(a, b, c) __builtin_convertvector(WIDE(a, 4) * WIDE(b, 4) + WIDE(c, 4), f16x4)
/* IEEE 754's minimumNumber and maximumNumber. */
#define BELOW(a, b) (a < b || (a == b && __builtin_signbit((f64)a)))
#define MIN_MAX(T)                                                     \
  INLINE T min_##T(T a, T b) { return b != b || BELOW(a, b) ? a : b; } \
  INLINE T max_##T(T a, T b) { return b != b || BELOW(b, a) ? a : b; }
#endif
MIN_MAX(f16) MIN_MAX(f32) MIN_MAX(f64)

#define bits_of_f16(x) ((x) != (x) ? (u16)0x7E00 : __builtin_bit_cast(u16, (f16)(x)))
#define bits_of_f32(x) ((x) != (x) ? 0x7FC00000u : __builtin_bit_cast(u32, (f32)(x)))
#define bits_of_f64(x) ((x) != (x) ? 0x7FF8ul << 48 : __builtin_bit_cast(u64, (f64)(x)))

/* One-to-one in `hash` and in `word`, so a single wrong word always shows. */
#define MIX(word) (hash = __builtin_rotateleft32(hash, 5) + (u32)(word))

struct inputs {
  u64 of_u64[TABLE]; f64 of_f64[TABLE];
  u32 of_u32[TABLE]; f32 of_f32[TABLE];
  u16 of_u16[TABLE]; f16 of_f16[TABLE];
  u8 of_u8[TABLE];
};

/* `row` and `shared` are ROW bytes each that belong to this work-item alone. */
#define ITEM_PARAMETERS                                                                  \
  GLOBAL u32 *restrict hashes, GLOBAL u8 *row, SHARED u8 *shared,                        \
      GLOBAL const struct inputs *restrict in, u32 group, u32 id, u32 small, u64 large
#ifdef __AMDGCN__
#define SHARED __attribute__((address_space(3)))
INLINE void item(ITEM_PARAMETERS);
static SHARED u32x4 lds[GROUP_SIZE][ROW / 16] __attribute__((loader_uninitialized));

__attribute__((amdgpu_kernel, amdgpu_flat_work_group_size(1, 256), visibility("protected"))) void
test(GLOBAL u32 *restrict hashes, GLOBAL u8 *restrict rows,
     GLOBAL const struct inputs *restrict in, u32 small, u64 large) {
  u32 group = __builtin_amdgcn_workgroup_id_x(), local = __builtin_amdgcn_workitem_id_x();
  u32 id = group * GROUP_SIZE + local;
  item(hashes, rows + id * ROW, (SHARED u8 *)lds[local], in, group, id, small, large);
}
#else
#define SHARED
INLINE void item(ITEM_PARAMETERS);
long read(int, void *, u64), write(int, const void *, u64);

/* Reads the inputs and arguments, and writes the hashes and rows. */
int main(void) {
  static struct { _Alignas(16) struct inputs in; u64 small, large; } given;
  static u32 hashes[HASHES * ITEMS];
  static u32x4 rows[ITEMS][ROW / 16], shared[ROW / 16];
  if (read(0, &given, sizeof given) != sizeof given) return 1;
  for (u32 id = 0; id < ITEMS; id++)
    item(hashes, (u8 *)rows[id], (u8 *)shared, &given.in, id / GROUP_SIZE, id, given.small,
         given.large);
  return write(1, hashes, sizeof hashes) < 0 || write(1, rows, sizeof rows) < 0;
}
#endif
