// The compiler does not see loads in assembly, so it adds no wait for them.
#if defined(__GFX12__)
#define WAIT_LOADS(n) "s_wait_loadcnt " #n
#define WAIT_LDS(n) "s_wait_dscnt " #n
#define WAIT_SCALAR(n) "s_wait_kmcnt " #n
#else
#define WAIT_LOADS(n) "s_waitcnt vmcnt(" #n ")"
#define WAIT_LDS(n) "s_waitcnt lgkmcnt(" #n ")"
#define WAIT_SCALAR WAIT_LDS
#endif
#define RUN(text) asm volatile(text ::: "memory")
#define LOAD(v, p) asm volatile("global_load_dword %0, %1, off" : "=&v"(v) : "v"(p) : "memory")
#define LDS_LOAD(v, at) asm volatile("ds_read_b32 %0, %1" : "=&v"(v) : "v"(at) : "memory")
#define SCALAR_LOAD(v, p) asm volatile("s_load_dword %0, %1, 0" : "=&s"(v) : "s"(p) : "memory")
#define USE(v) asm volatile("v_mov_b32 %0, %1" : "=v"(used) : "v"(v))
#define USE_SCALAR(v) asm volatile("v_mov_b32 %0, %1" : "=v"(used) : "s"(v))
// Ends with everything waited for, and every destination still set aside.
#define FINISH(kind, a, b) \
  asm volatile(WAIT_LOADS(0) "\n" WAIT_LDS(0) "\n" WAIT_SCALAR(0) : : kind(a), kind(b))

INLINE int filled_lds_address() {
  __shared__ int tile[64];
  opaque(tile)[LOCAL] = 1;
  barrier();
  return 4 * LOCAL;
}

// missing-wait 1 x 64
CASE(no_wait_for_a_global_load) {
  int a, used;
  LOAD(a, in + LOCAL); // THERE
  RUN(BUG("", WAIT_LOADS(0)));
  USE(a); // HERE
  FINISH("v", a, a);
}

// missing-wait 1 x 64
CASE(count_covers_only_the_first_load) {
  int a, b, used;
  LOAD(a, in + LOCAL);
  LOAD(b, out + LOCAL); // THERE
  RUN(WAIT_LOADS(1));
  USE(BUG(b, a)); // HERE
  FINISH("v", a, b);
}

// missing-wait 1 x 64
CASE(waits_on_the_wrong_counter) {
  int a, used, at = filled_lds_address();
  LDS_LOAD(a, at); // THERE
  RUN(BUG(WAIT_LOADS(0), WAIT_LDS(0)));
  USE(a); // HERE
  FINISH("v", a, a);
}

// missing-wait 1 x 64
CASE(lds_count_one_too_high) {
  int a, b, used, at = filled_lds_address();
  LDS_LOAD(a, at); // THERE
  LDS_LOAD(b, at);
  RUN(BUG(WAIT_LDS(2), WAIT_LDS(1)));
  USE(a); // HERE
  FINISH("v", a, b);
}

// missing-wait 1 x 64
CASE(scalar_loads_land_in_any_order) {
  int a, b, used;
  asm volatile("" : : "s"(in), "s"(out));
  SCALAR_LOAD(a, in); // THERE
  SCALAR_LOAD(b, out);
  RUN(BUG(WAIT_SCALAR(1), WAIT_SCALAR(0)));
  USE_SCALAR(a); // HERE
  FINISH("s", a, b);
}

// missing-wait 1 x 64
CASE(overwrites_a_register_in_flight) {
  int a;
  LOAD(a, in + LOCAL); // THERE
  RUN(BUG("", WAIT_LOADS(0)));
  asm volatile("v_mov_b32 %0, 0" : "+v"(a)); // HERE
  FINISH("v", a, a);
}

// missing-wait 1 x 64
CASE(stores_before_the_load_has_landed) {
  int a;
  LOAD(a, in + LOCAL); // THERE
  asm volatile(BUG("", WAIT_LOADS(0)) : "+v"(a));
  out[LOCAL] = a; // HERE
  FINISH("v", a, a);
}

#if defined(__GFX9__) || defined(__GFX10__)
// Each lane loads a word to its own place in the tile.
#define LOAD_TO_LDS(p, tile) \
  asm volatile("s_mov_b32 m0, %1\n s_nop 0\n" TO_LDS : : "v"(p), "s"(tile) : "m0", "memory")
#if defined(__gfx942__)
#define TO_LDS "global_load_lds_dword %0, off"
#else
#define TO_LDS "global_load_dword %0, off lds"
#endif
INLINE int wave_part(int *tile) {
  int *first = tile + LOCAL / __builtin_amdgcn_wavefrontsize() * __builtin_amdgcn_wavefrontsize();
  return __builtin_amdgcn_readfirstlane((int)(long)(__attribute__((address_space(3))) int *)first);
}

// missing-wait 1 x 64 on gfx90a gfx942 gfx1030
CASE(reads_the_buffer_that_is_still_loading) {
  __shared__ int tiles[2][64];
  LOAD_TO_LDS(in + LOCAL, wave_part(tiles[0]));
  LOAD_TO_LDS(in + 64 + LOCAL, wave_part(tiles[1])); // THERE
  RUN(WAIT_LOADS(1));
  out[LOCAL] = tiles[BUG(1, 0)][LOCAL]; // HERE
}

// missing-wait 1 x 128 on gfx90a gfx942 gfx1030
CASE(waits_for_its_part_of_the_tile_after_the_barrier) {
  __shared__ int tile[128];
  LOAD_TO_LDS(in + LOCAL, wave_part(tile)); // THERE
  RUN(BUG("s_barrier\n" WAIT_LOADS(0), WAIT_LOADS(0) "\ns_barrier"));
  out[LOCAL] = tile[127 - LOCAL]; // HERE
}
#endif
