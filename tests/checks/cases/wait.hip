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
