// Kernels of many kinds, which build for AMDGPU with no device library and for any OpenCL platform.
// Each has 256 work-items a group, an output, two random inputs and a number. Its "case" line gives
// the work-items, the elements of each buffer, and the number.
#ifdef __AMDGCN__
#define LOCAL __builtin_amdgcn_workitem_id_x()
#define GROUP __builtin_amdgcn_workgroup_id_x()
#define SYNC()                                           \
  (__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"), \
   __builtin_amdgcn_s_barrier(), __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup"))
#define FMAF __builtin_fmaf
#define FMAD __builtin_fma
#define ATOMIC_MAX(p, v) __scoped_atomic_fetch_max(p, v, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE)
#else
#define LOCAL (uint) get_local_id(0)
#define GROUP (uint) get_group_id(0)
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
#define FMAF fma
#define FMAD fma
#define ATOMIC_MAX atomic_max
#endif
#define ID (GROUP * 256 + LOCAL)
#define KERNEL(name, T)                                             \
  kernel __attribute__((reqd_work_group_size(256, 1, 1))) void name( \
      global T *out, global const T *a, global const T *b, uint n)

// case: items=2097152 elements=8388608 n=0
KERNEL(wide_triad, float) {
  ((global float4 *)out)[ID] = ((global const float4 *)a)[ID] * 2 + ((global const float4 *)b)[ID];
}

// case: items=4194304 elements=4194304 n=2048
KERNEL(transpose, float) {
  local float tile[16][17];
  uint x = LOCAL & 15, y = LOCAL >> 4, left = (GROUP & 127) * 16, top = (GROUP >> 7) * 16;
  tile[y][x] = a[(top + y) * n + left + x];
  SYNC();
  out[(left + y) * n + top + x] = tile[x][y];
}

// case: items=1048576 elements=1048640 n=64
KERNEL(convolution, float) {
  float sum = 0;
  for (uint k = 0; k < n; k++) sum = FMAF(a[ID + k], b[k], sum);
  out[ID] = sum;
}

// case: items=131072 elements=131072 n=128
KERNEL(newton, double) {
  double wanted = a[ID] + 1, x = b[ID] + 1;
  for (uint k = 0; k < n; k++) x -= FMAD(x * x, x, -wanted) / (3 * x * x);
  out[ID] = x;
}

// case: items=524288 elements=524288 n=256
KERNEL(bitonic_sort, uint) {
  local uint keys[256];
  keys[LOCAL] = a[ID];
  for (uint size = 2; size <= n; size *= 2)
    for (uint step = size / 2; step; step /= 2) {
      SYNC();
      uint own = keys[LOCAL], other = keys[LOCAL ^ step];
      bool wants_less = !(LOCAL & size) == !(LOCAL & step);
      SYNC();
      keys[LOCAL] = wants_less == (own < other) ? own : other;
    }
  SYNC();
  out[ID] = keys[LOCAL];
}

// case: items=2097152 elements=2097152 n=0
KERNEL(prefix_sum, uint) {
  local uint sums[2][256];
  uint sum = a[ID], side = 0;
  for (uint step = 1; step < 256; step *= 2, side ^= 1) {
    sums[side][LOCAL] = sum;
    SYNC();
    if (LOCAL >= step) sum += sums[side][LOCAL - step];
  }
  out[ID] = sum;
}

// case: items=1048576 elements=1048576 n=65536
KERNEL(tree_search, uint) {
  uint node = 1, key = b[ID];
  while (node < n) node = 2 * node + (key > a[node]);
  out[ID] = node;
}

// case: items=262144 elements=262144 n=1000
KERNEL(collatz, uint) {
  ulong x = (a[ID] >> 8) + 1;
  uint steps = 0;
  for (; x != 1 && steps < n; steps++) x = x & 1 ? 3 * x + 1 : x / 2;
  out[ID] = steps;
}

// case: items=65536 elements=65536 n=256
KERNEL(private_table, uint) {
  uint table[96], state = a[ID];
  for (uint k = 0; k < 96; k++) table[k] = b[ID] + k;
  for (uint k = 0; k < n; k++) state = state * 1664525 + table[state % 96]++;
  out[ID] = state;
}

// case: items=2097152 elements=2097152 n=65535
KERNEL(scatter_max, uint) { ATOMIC_MAX(&out[b[ID] & n], a[ID]); }
