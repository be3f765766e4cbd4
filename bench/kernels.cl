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

// case: items=4194304 elements=4194304 n=4194304
KERNEL(reversed_sum, uint) { out[n - 1 - ID] = a[ID] + b[n - 1 - ID]; }

// case: items=1048576 elements=4194304 n=0
KERNEL(structs_of_three, float) {
  float x = a[3 * ID], y = a[3 * ID + 1], z = a[3 * ID + 2];
  out[3 * ID] = x * b[ID];
  out[3 * ID + 1] = y * b[ID];
  out[3 * ID + 2] = z + x;
}

// case: items=2097152 elements=2097152 n=0
KERNEL(random_branches, uint) {
  if (a[ID] & 1)
    out[ID] = b[ID] >> 1;
  else if (a[ID] & 2)
    out[ID] = 7;
}

// case: items=4096 elements=4194304 n=1024
KERNEL(row_products, float) {
  float sum = 0;
  for (uint k = 0; k < n; k++) sum = FMAF(a[ID * n + k], b[k], sum);
  out[ID] = sum;
}

// case: items=131072 elements=1048576 n=32
KERNEL(crc_of_bytes, uint) {
  local uint table[256];
  uint entry = LOCAL, crc = ~0u;
  for (int bit = 0; bit < 8; bit++) entry = entry & 1 ? 0xEDB88320 ^ entry >> 1 : entry >> 1;
  table[LOCAL] = entry;
  SYNC();
  global const uchar *bytes = (global const uchar *)a + ID * n;
  for (uint k = 0; k < n; k++) crc = table[(crc ^ bytes[k]) & 255] ^ crc >> 8;
  out[ID] = ~crc;
}

// case: items=262144 elements=262144 n=32
KERNEL(roots_and_ratios, float) {
  float x = a[ID] + 1, y = b[ID] + 1;
  for (uint k = 0; k < n; k++) x = __builtin_sqrtf(x + y) / y + 1;
  out[ID] = x;
}

// case: items=131072 elements=131072 n=0
KERNEL(euclid, uint) {
  uint x = a[ID], y = b[ID];
  while (y) {
    uint rest = x % y;
    x = y;
    y = rest;
  }
  out[ID] = x;
}

// case: items=65536 elements=65536 n=0
KERNEL(trial_division, uint) {
  uint x = a[ID] >> 14 | 1, divisor = 3;
  while (divisor * divisor <= x && x % divisor) divisor += 2;
  out[ID] = divisor;
}

// case: items=65536 elements=65536 n=64
KERNEL(interpreter, uint) {
  uint x = a[ID], program = b[ID];
  for (uint k = 0; k < n; k++) switch (program >> k % 29 & 7) {
      case 0: x += k; break;
      case 1: x *= 3; break;
      case 2: x ^= x >> 3; break;
      case 3: x = __builtin_popcount(x) + (x << 4); break;
      case 4: x -= program; break;
      case 5: x /= 7; break;
      case 6: x = ~x; break;
      default: x = b[x & 1023];
    }
  out[ID] = x;
}

// case: items=16384 elements=65536 n=16
KERNEL(edit_distance, uint) {
  global const uchar *p = (global const uchar *)a + ID * 16, *q = (global const uchar *)b + ID * 16;
  uchar row[17];
  for (uint j = 0; j <= n; j++) row[j] = j;
  for (uint i = 1; i <= n; i++) {
    uint diagonal = row[0];
    row[0] = i;
    for (uint j = 1; j <= n; j++) {
      uint replaced = diagonal + ((p[i - 1] & 3) != (q[j - 1] & 3));
      diagonal = row[j];
      uint shifted = (diagonal < row[j - 1] ? diagonal : row[j - 1]) + 1;
      row[j] = shifted < replaced ? shifted : replaced;
    }
  }
  out[ID] = row[n];
}

// case: items=1048576 elements=1048576 n=0
KERNEL(serial_tail, uint) {
  local uint parts[256];
  parts[LOCAL] = a[ID];
  SYNC();
  if (LOCAL) return;
  uint hash = 0;
  for (uint k = 0; k < 256; k++) hash = hash * 31 + parts[k];
  out[GROUP] = hash;
}
