// More kernels, for `bench.native` alone. This file follows kernels.cl, and uses its macros.
#ifdef __AMDGCN__
#define ATOMIC_ADD(p, v) __scoped_atomic_fetch_add(p, v, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE)
#else
#define ATOMIC_ADD atomic_add
#endif
#define ROTATED(v, c) ((v) << (c) | (v) >> (32 - (c)))

// case: items=1048576 elements=1048576 n=0
KERNEL(box_blur_bytes, uint) {
  global const uchar *p = (global const uchar *)a;
  int x = ID & 1023, y = ID >> 10;
  uint sum = 0;
  for (int dy = -2; dy <= 2; dy++)
    for (int dx = -2; dx <= 2; dx++) {
      int u = x + dx, v = y + dy;
      u = u < 0 ? 0 : u > 1023 ? 1023 : u;
      v = v < 0 ? 0 : v > 1023 ? 1023 : v;
      sum += p[v * 1024 + u];
    }
  ((global uchar *)out)[ID] = sum / 25;
}

// case: items=262144 elements=262144 n=512
KERNEL(naive_gemm, float) {
  uint col = ID & 511, row = ID >> 9;
  float s = 0;
  for (uint k = 0; k < 128; k++) s = FMAF(a[row * n + k], b[k * n + col], s);
  out[ID] = s;
}

// case: items=131072 elements=131072 n=16
KERNEL(chacha, uint) {
  uint x[16];
  for (int i = 0; i < 16; i++) x[i] = a[ID] + i * b[ID];
#define QUARTER_ROUND(p, q, r, s)  \
  x[p] += x[q];                    \
  x[s] = ROTATED(x[s] ^ x[p], 16); \
  x[r] += x[s];                    \
  x[q] = ROTATED(x[q] ^ x[r], 12); \
  x[p] += x[q];                    \
  x[s] = ROTATED(x[s] ^ x[p], 8);  \
  x[r] += x[s];                    \
  x[q] = ROTATED(x[q] ^ x[r], 7)
  for (uint k = 0; k < n; k++) {
    QUARTER_ROUND(0, 4, 8, 12);
    QUARTER_ROUND(1, 5, 9, 13);
    QUARTER_ROUND(2, 6, 10, 14);
    QUARTER_ROUND(3, 7, 11, 15);
    QUARTER_ROUND(0, 5, 10, 15);
    QUARTER_ROUND(1, 6, 11, 12);
    QUARTER_ROUND(2, 7, 8, 13);
    QUARTER_ROUND(3, 4, 9, 14);
  }
  uint s = 0;
  for (int i = 0; i < 16; i++) s ^= x[i];
  out[ID] = s;
}

// case: items=32768 elements=524288 n=16
KERNEL(insertion_sort, uint) {
  uint v[16];
  for (uint i = 0; i < n; i++) {
    uint x = a[ID * 16 + i];
    int j = i;
    for (; j > 0 && v[j - 1] > x; j--) v[j] = v[j - 1];
    v[j] = x;
  }
  for (uint i = 0; i < n; i++) out[ID * 16 + i] = v[i];
}

// case: items=65536 elements=65536 n=0
KERNEL(mod_power, uint) {
  ulong base = a[ID], r = 1;
  uint m = b[ID] | 0x80000001;
  for (uint e = a[ID]; e; e >>= 1) {
    if (e & 1) r = r * base % m;
    base = base * base % m;
  }
  out[ID] = r;
}

// case: items=262144 elements=1048576 n=1048576
KERNEL(binary_search, uint) {
  uint lo = 0, hi = n, key = b[ID];
  while (lo < hi) {
    uint mid = (lo + hi) / 2;
    if ((a[mid] >> 20) + (mid << 12) < key)
      lo = mid + 1;
    else
      hi = mid;
  }
  out[ID] = lo;
}

// case: items=65536 elements=65536 n=128
KERNEL(pointer_chase, uint) {
  uint p = ID;
  for (uint k = 0; k < n; k++) p = a[p] >> 16;
  out[ID] = p;
}

// case: items=131072 elements=524288 n=32
KERNEL(kmeans, float) {
  float4 p = ((global const float4 *)a)[ID];
  float best = 1e30f;
  uint which = 0;
  for (uint k = 0; k < n; k++) {
    float4 d = p - ((global const float4 *)b)[k];
    float s = FMAF(d.x, d.x, FMAF(d.y, d.y, FMAF(d.z, d.z, d.w * d.w)));
    if (s < best) best = s, which = k;
  }
  out[ID] = which;
}

// case: items=1048576 elements=1048576 n=1023
KERNEL(one_maximum, uint) { ATOMIC_MAX(&out[0], a[ID]); }

// case: items=1048576 elements=1048576 n=0
KERNEL(life, uint) {
  uint x = ID & 1023, y = ID >> 10, c = 0;
  for (int dy = -1; dy <= 1; dy++)
    for (int dx = -1; dx <= 1; dx++)
      if (dx | dy) c += a[((y + dy) & 1023) * 1024 + ((x + dx) & 1023)] & 1;
  out[ID] = c == 3 || (c == 2 && a[ID] & 1);
}

// case: items=1048576 elements=1048576 n=0
KERNEL(horner64, double) {
  double x = a[ID], s = b[ID];
  for (int k = 0; k < 24; k++) s = FMAD(s, x, 1.0 / (k + 1));
  out[ID] = s;
}

// case: items=2097152 elements=2097152 n=0
KERNEL(bit_tricks, uint) {
  uint x = a[ID], y = b[ID];
  out[ID] = __builtin_popcount(x) + __builtin_clz(y | 1) + __builtin_ctz(x | 1u << 31) +
            __builtin_bswap32(x) + __builtin_bitreverse32(y);
}

// case: items=524288 elements=1048576 n=0
KERNEL(butterflies, float) {
  local float re[512];
  re[LOCAL] = a[GROUP * 512 + LOCAL];
  re[LOCAL + 256] = a[GROUP * 512 + LOCAL + 256];
  for (uint step = 1; step < 512; step *= 2) {
    SYNC();
    uint j = LOCAL & (step - 1), i = (LOCAL - j) * 2 + j;
    float u = re[i], v = re[i + step] * b[j];
    re[i] = u + v;
    re[i + step] = FMAF(0.5f, v, u);
  }
  SYNC();
  out[GROUP * 512 + LOCAL] = re[LOCAL];
  out[GROUP * 512 + LOCAL + 256] = re[LOCAL + 256];
}

// case: items=65536 elements=65536 n=256
KERNEL(monte_carlo, uint) {
  uint s = a[ID] | 1, hits = 0;
  for (uint k = 0; k < n; k++) {
    s ^= s << 13;
    s ^= s >> 17;
    s ^= s << 5;
    float x = (s & 65535) / 65536.0f, y = (s >> 16) / 65536.0f;
    hits += FMAF(x, x, y * y) < 1;
  }
  out[ID] = hits;
}

// case: items=1048576 elements=1048576 n=0
KERNEL(rgba_to_grey, uint) {
  uchar4 p = ((global const uchar4 *)a)[ID], q = ((global const uchar4 *)b)[ID];
  uint g = (77 * p.x + 150 * p.y + 29 * p.z) >> 8;
  ((global uchar4 *)out)[ID] =
      (uchar4)(g, (p.y * q.w + q.y * (255 - q.w)) / 255, p.z > q.z ? p.z : q.z, 255);
}

// case: items=2097152 elements=2097152 n=0
KERNEL(plain_transpose, float) { out[(ID & 1023) * 2048 + (ID >> 10)] = a[ID]; }

// case: items=2097152 elements=2097152 n=1000
KERNEL(div_by_n, uint) { out[ID] = a[ID] / n + ID % n + b[ID] / (n + 7); }

// case: items=524288 elements=524288 n=0
KERNEL(median9, float) {
  float v[9];
  uint x = ID & 1023, y = ID >> 10;
  if (!x || !y || x == 1023 || y == 511) return;
  for (int k = 0; k < 9; k++) v[k] = a[ID + (k / 3 - 1) * 1024 + k % 3 - 1];
  for (int i = 0; i < 5; i++)
    for (int j = i + 1; j < 9; j++) {
      float lo = __builtin_fminf(v[i], v[j]);
      v[j] = __builtin_fmaxf(v[i], v[j]);
      v[i] = lo;
    }
  out[ID] = v[4];
}

// case: items=65536 elements=65536 n=24
KERNEL(ray_spheres, float) {
  float dx = a[ID] - 0.5f, dy = b[ID] - 0.5f, nearest = 100;
  for (uint k = 0; k < 4 * n; k++) {
    float cx = a[k] * 4 - 2, cy = b[k] * 4 - 2;
    float t = FMAF(dx, cx, FMAF(dy, cy, 4)),
          d = FMAF(t, t, -FMAF(dx, dx, FMAF(dy, dy, 1)) * FMAF(cx, cx, FMAF(cy, cy, 15.9375f)));
    if (d > 0) {
      float h = t - __builtin_sqrtf(d);
      if (h < nearest) nearest = h;
    }
  }
  out[ID] = nearest;
}

// case: items=1048576 elements=1048576 n=0
KERNEL(compaction, uint) {
  local uint s[256];
  uint x = a[ID], keep = x & 1;
  s[LOCAL] = keep;
  for (uint d = 1; d < 256; d *= 2) {
    SYNC();
    uint i = (LOCAL + 1) * 2 * d - 1;
    if (i < 256) s[i] += s[i - d];
  }
  for (uint d = 64; d; d /= 2) {
    SYNC();
    uint i = (LOCAL + 1) * 2 * d - 1;
    if (i + d < 256) s[i + d] += s[i];
  }
  SYNC();
  if (keep) out[GROUP * 256 + s[LOCAL] - 1] = x;
}

// case: items=1048576 elements=1048576 n=0
KERNEL(substring, uint) {
  global const uchar *t = (global const uchar *)a, *p = (global const uchar *)b;
  uint k = 0;
  while (k < 16 && (t[ID + k] & 3) == (p[k] & 3)) k++;
  out[ID] = k;
}

// case: items=262144 elements=262144 n=0
KERNEL(digit_sum, uint) {
  ulong x = (ulong)a[ID] << 24 ^ b[ID];
  uint s = 0;
  while (x) s += x % 10, x /= 10;
  out[ID] = s;
}

// case: items=262144 elements=262144 n=0
KERNEL(rank_sort, uint) {
  local uint keys[256];
  uint own = keys[LOCAL] = a[ID], rank = 0;
  SYNC();
  for (uint k = 0; k < 256; k++) rank += keys[k] < own || (keys[k] == own && k < LOCAL);
  out[GROUP * 256 + rank] = own;
}

// case: items=1048576 elements=1048576 n=0
KERNEL(bilinear, float) {
  float u = (ID & 1023) * 0.75f + 0.125f, v = (ID >> 10) * 0.75f + 0.25f;
  int x = u, y = v;
  float f = u - x, g = v - y;
  global const float *p = a + y * 1024 + x;
  out[ID] = (p[0] * (1 - f) + p[1] * f) * (1 - g) + (p[1024] * (1 - f) + p[1025] * f) * g;
}

// case: items=1048576 elements=1048576 n=0
KERNEL(long_division, float) {
  long x = (long)(a[ID] * 1e12f);
  int y = b[ID] * 1000 + 1;
  out[ID] = (float)(x / y) + (short)x;
}

// case: items=16384 elements=4194304 n=256
KERNEL(running_sum, uint) {
  uint s = 0;
  for (uint k = 0; k < n; k++) out[ID * n + k] = s += a[ID * n + k];
}

// case: items=16384 elements=4194304 n=4194304
KERNEL(grid_stride_dot, float) {
  local float part[256];
  float s = 0;
  for (uint i = ID; i < n; i += 16384) s = FMAF(a[i], b[i], s);
  part[LOCAL] = s;
  for (uint d = 128; d; d /= 2) {
    SYNC();
    if (LOCAL < d) part[LOCAL] += part[LOCAL + d];
  }
  if (!LOCAL) out[GROUP] = part[0];
}

// case: items=262144 elements=262144 n=0
KERNEL(rare_work, uint) {
  uint x = a[ID];
  if (b[ID] % 50 == 0)
    for (int k = 0; k < 1000; k++) x = (x ^ x >> 15) * 2654435761u + k;
  out[ID] = x;
}

// case: items=4194304 elements=4194304 n=0
KERNEL(copy_words, uint) { out[ID] = a[ID]; }

// case: items=4194304 elements=4194304 n=0
KERNEL(short_ops, uint) {
  global const short *p = (global const short *)a, *q = (global const short *)b;
  int s = p[ID] + q[ID];
  ((global short *)out)[ID] = s > 32767 ? 32767 : s < -32768 ? -32768 : s;
}

// case: items=1048576 elements=1048576 n=0
KERNEL(stencil3d, float) {
  uint x = ID & 127, y = ID >> 7 & 127, z = ID >> 14;
  float s = a[ID];
  if (x > 0) s += a[ID - 1];
  if (x < 127) s += a[ID + 1];
  if (y > 0) s += a[ID - 128];
  if (y < 127) s += a[ID + 128];
  if (z > 0) s += a[ID - 16384];
  if (z < 63) s += a[ID + 16384];
  out[ID] = s / 7;
}

// case: items=2097152 elements=2097152 n=4095
KERNEL(global_histogram, uint) { ATOMIC_ADD(&out[a[ID] & n], 1u); }

// case: items=2097152 elements=2097152 n=0
KERNEL(one_counter, uint) { ATOMIC_ADD(&out[0], a[ID] & 7); }

// case: items=65536 elements=1048576 n=0
KERNEL(sha256_block, uint) {
  uint w[64], h[8];
  for (int i = 0; i < 16; i++) w[i] = a[ID * 16 + i];
  for (int i = 0; i < 8; i++) h[i] = b[i];
#pragma unroll
  for (int i = 16; i < 64; i++)
    w[i] = w[i - 16] + (ROTATED(w[i - 15], 32 - 7) ^ ROTATED(w[i - 15], 32 - 18) ^ w[i - 15] >> 3) +
           w[i - 7] + (ROTATED(w[i - 2], 32 - 17) ^ ROTATED(w[i - 2], 32 - 19) ^ w[i - 2] >> 10);
#pragma unroll
  for (int i = 0; i < 64; i++) {
    uint t = h[7] + (ROTATED(h[4], 32 - 6) ^ ROTATED(h[4], 32 - 11) ^ ROTATED(h[4], 32 - 25)) +
             (h[4] & h[5] ^ ~h[4] & h[6]) + b[8 + i] + w[i];
    uint u = (ROTATED(h[0], 32 - 2) ^ ROTATED(h[0], 32 - 13) ^ ROTATED(h[0], 32 - 22)) +
             (h[0] & h[1] ^ h[0] & h[2] ^ h[1] & h[2]);
    h[7] = h[6];
    h[6] = h[5];
    h[5] = h[4];
    h[4] = h[3] + t;
    h[3] = h[2];
    h[2] = h[1];
    h[1] = h[0];
    h[0] = t + u;
  }
  out[ID] = h[0] ^ h[4];
}

// case: items=16384 elements=262144 n=512
KERNEL(register_gemm, float) {
  local float ta[16][64], tb[16][64];
  uint tx = LOCAL & 15, ty = LOCAL >> 4, r0 = (GROUP >> 3) * 64, c0 = (GROUP & 7) * 64;
  float s[4][4] = {};
  for (uint t = 0; t < n; t += 16) {
    for (int i = 0; i < 4; i++) {
      ta[tx][ty + 16 * i] = a[(r0 + ty + 16 * i) * n + t + tx];
      tb[ty][tx + 16 * i] = b[(t + ty) * n + c0 + tx + 16 * i];
    }
    SYNC();
    for (int k = 0; k < 16; k++)
      for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) s[i][j] = FMAF(ta[k][ty * 4 + i], tb[k][tx * 4 + j], s[i][j]);
    SYNC();
  }
  for (int i = 0; i < 4; i++)
    for (int j = 0; j < 4; j++) out[(r0 + ty * 4 + i) * n + c0 + tx * 4 + j] = s[i][j];
}

__attribute__((noinline)) uint mixed(uint x, uint y) {
  x ^= y;
  x *= 0x85ebca6b;
  return x ^ x >> 13;
}

// case: items=262144 elements=262144 n=32
KERNEL(calls, uint) {
  uint x = a[ID];
  for (uint k = 0; k < n; k++) x = mixed(x, k);
  out[ID] = x;
}

// case: items=2097152 elements=2097152 n=0
KERNEL(daxpy, double) { out[ID] = FMAD(a[ID], 3.0, b[ID]); }

// case: items=262144 elements=262144 n=16
KERNEL(double_roots, double) {
  double x = a[ID] + 1, y = b[ID];
  for (uint k = 0; k < n; k++) x = __builtin_sqrt(x + y) + 0.5;
  out[ID] = x;
}

// case: items=65536 elements=65536 n=200
KERNEL(lorenz, double) {
  double x = a[ID] + 20, y = b[ID] + 20, z = 1;
  for (uint k = 0; k < n; k++) {
    double u = FMAD(0.0001, 10 * (y - x), x), v = FMAD(0.0001, FMAD(x, 28 - z, -y), y);
    z = FMAD(0.0001, FMAD(x, y, -2.5 * z), z);
    x = u;
    y = v;
  }
  out[ID] = x + y + z;
}

// case: items=1048576 elements=1048576 n=0
KERNEL(soft_exp, float) {
  float x = a[ID] * 8 - 4, k = __builtin_rintf(x * 1.442695f), r = FMAF(k, -0.693147f, x), p = 1;
  for (int i = 6; i; i--) p = FMAF(p, r * (1.0f / i), 1);
  float e = as_float(as_int(p) + ((int)k << 23));
  out[ID] = e / (1 + e) + __builtin_floorf(b[ID] * 10);
}

// case: items=4194304 elements=4194304 n=0
KERNEL(relu, float) {
  float x = a[ID] - b[ID];
  out[ID] = x > 0 ? x : 0;
}

// case: items=2097152 elements=2097152 n=2097151
KERNEL(random_gather, uint) { out[ID] = a[b[ID] & n]; }

// case: items=2097152 elements=2097152 n=2097151
KERNEL(permute_scatter, uint) { out[ID * 40503 & n] = a[ID]; }

// case: items=1048576 elements=1048576 n=0
KERNEL(bit_reversal, float) { out[ID] = a[__builtin_bitreverse32(ID) >> 12]; }

// case: items=262144 elements=1048576 n=0
KERNEL(max_pool, float) {
  uint x = ID & 511, y = ID >> 9;
  global const float *p = a + 2048 * y + 2 * x;
  out[ID] = __builtin_fmaxf(__builtin_fmaxf(p[0], p[1]), __builtin_fmaxf(p[1024], p[1025]));
}

// case: items=1000192 elements=1010000 n=1000
KERNEL(odd_width_conv, float) {
  int x = ID % n, y = ID / n;
  float s = 0;
  if (y >= n) return;
  for (int j = -2; j <= 2; j++)
    for (int i = -2; i <= 2; i++)
      if (x + i >= 0 && x + i < n && y + j >= 0 && y + j < n)
        s = FMAF(a[(y + j) * n + x + i], b[j * 5 + i + 12], s);
  out[ID] = s;
}

// case: items=1048576 elements=1048576 n=1024
KERNEL(tiled_sobel, float) {
  local float t[18][18];
  int tx = LOCAL & 15, ty = LOCAL >> 4, x0 = (GROUP & 63) * 16, y0 = (GROUP >> 6) * 16;
  for (int i = LOCAL; i < 324; i += 256) {
    int u = x0 + i % 18 - 1, v = y0 + i / 18 - 1;
    t[i / 18][i % 18] = u >= 0 && v >= 0 && u < n && v < n ? a[v * n + u] : 0;
  }
  SYNC();
  out[(y0 + ty) * n + x0 + tx] = 10 + t[ty][tx] + 2 * t[ty + 1][tx] + t[ty + 2][tx] -
                                 t[ty][tx + 2] - 2 * t[ty + 1][tx + 2] - t[ty + 2][tx + 2];
}

// case: items=524288 elements=2097152 n=1024
KERNEL(row_matvec, float) {
  local float part[256];
  float s = 0;
  for (uint k = LOCAL; k < n; k += 256) s = FMAF(a[GROUP * n + k], b[k], s);
  part[LOCAL] = s;
  for (uint d = 1; d < 256; d *= 2) {
    SYNC();
    if (LOCAL % (2 * d) == 0) part[LOCAL] += part[LOCAL + d];
  }
  if (!LOCAL) out[GROUP] = part[0];
}

// case: items=262144 elements=262144 n=262143
KERNEL(hash_probe, uint) {
  uint key = b[ID], slot = key * 2654435761u >> 14, steps = 0;
  while (a[slot] & 7 && a[slot] != key) slot = slot + 1 & n, steps++;
  out[ID] = steps;
}

// case: items=16384 elements=65536 n=0
KERNEL(stack_walk, uint) {
  uint stack[32], top = 0, sum = 0, key = b[ID];
  stack[top++] = 1;
  while (top) {
    uint node = stack[--top], v = a[node] ^ key;
    sum += v;
    if (node < 2048) {
      if (v & 7) stack[top++] = 2 * node;
      if (v & 24) stack[top++] = 2 * node + 1;
    }
  }
  out[ID] = sum;
}

// case: items=262144 elements=1048576 n=0
KERNEL(sbox_bytes, uint) {
  global const uchar *box = (global const uchar *)b;
  uint4 s = ((global const uint4 *)a)[ID];
#define SUBSTITUTED(x) \
  (box[x & 255] | box[x >> 8 & 255] << 8 | box[x >> 16 & 255] << 16 | box[x >> 24] << 24)
  for (int r = 0; r < 4; r++)
    s = (uint4)(SUBSTITUTED(s.y), SUBSTITUTED(s.z), SUBSTITUTED(s.w), SUBSTITUTED(s.x)) ^ r;
  ((global uint4 *)out)[ID] = s;
}

// case: items=1048576 elements=1048576 n=0
KERNEL(dot_bytes, uint) {
  char4 p = as_char4(a[ID]), q = as_char4(b[ID]);
  short2 u = as_short2(a[ID]) * as_short2(b[ID]) >> (short)3;
  out[ID] = p.x * q.x + p.y * q.y + p.z * q.z + p.w * q.w + as_uint(u);
}

// case: items=4194304 elements=4194304 n=0
KERNEL(byte_threshold, uint) {
  uchar v = ((global const uchar *)a)[ID];
  ((global uchar *)out)[ID] = v > 100 ? 255 - v : v * 2;
}

// case: items=65536 elements=1048576 n=0
KERNEL(mat4_products, float) {
  for (int i = 0; i < 4; i++)
    for (int j = 0; j < 4; j++) {
      float s = 0;
      for (int k = 0; k < 4; k++) s = FMAF(a[ID * 16 + i * 4 + k], b[ID * 16 + k * 4 + j], s);
      out[ID * 16 + i * 4 + j] = s;
    }
}

// case: items=262144 elements=262144 n=0
KERNEL(odd_even_sort, uint) {
  local uint v[256];
  v[LOCAL] = a[ID];
  for (uint k = 0; k < 32; k++) {
    SYNC();
    if ((LOCAL & 1) == (k & 1) && LOCAL < 255 && v[LOCAL] > v[LOCAL + 1]) {
      uint t = v[LOCAL];
      v[LOCAL] = v[LOCAL + 1];
      v[LOCAL + 1] = t;
    }
  }
  SYNC();
  out[ID] = v[LOCAL];
}

// case: items=256 elements=1048576 n=4096
KERNEL(one_group, uint) {
  uint s = 0;
  for (uint r = 0; r < 4; r++)
    for (uint k = 0; k < n; k++) s = s * 3 + a[k * 256 + LOCAL];
  out[ID] = s;
}

// case: items=262144 elements=262144 n=0
KERNEL(binary_gcd, uint) {
  uint x = a[ID] | 1, y = b[ID] | 1;
  while (x != y) {
    uint d = x > y ? x - y : y - x;
    y = x < y ? x : y;
    x = d >> __builtin_ctz(d);
  }
  out[ID] = x;
}

// case: items=262144 elements=262144 n=16
KERNEL(popcounts64, uint) {
  ulong x = (ulong)a[ID] << 32 | b[ID];
  uint s = 0;
  for (uint k = 0; k < n; k++) {
    x = x << (k + 1) | x >> (63 - k);
    s += __builtin_popcountl(x ^ ((global const ulong *)a)[k]);
  }
  out[ID] = s;
}

// case: items=65536 elements=65536 n=7
KERNEL(queens, uint) {
  uint columns[8], left[8], right[8], open[8], found = 0, all = (1u << n) - 1,
                                               first = 1u << a[ID] % n;
  int depth = 0;
  columns[0] = first, left[0] = first << 1, right[0] = first >> 1;
  open[0] = all & ~(first | left[0] | right[0]);
  while (depth >= 0) {
    if (!open[depth]) {
      depth--;
      continue;
    }
    uint bit = open[depth] & -open[depth], c = columns[depth] | bit;
    open[depth] ^= bit;
    if (c == all) {
      found++;
      continue;
    }
    uint l = (left[depth] | bit) << 1, r = (right[depth] | bit) >> 1;
    depth++;
    columns[depth] = c, left[depth] = l, right[depth] = r, open[depth] = all & ~(c | l | r);
  }
  out[ID] = found;
}

// case: items=16384 elements=1048576 n=24
KERNEL(knapsack, uint) {
  uint best[129];
  for (int w = 0; w <= 128; w++) best[w] = 0;
  for (uint k = 0; k < n; k++) {
    uint weight = a[k * 16384 + ID] % 32 + 1, value = b[k * 16384 + ID] & 255;
    for (uint w = 128; w >= weight; w--)
      best[w] = best[w] > best[w - weight] + value ? best[w] : best[w - weight] + value;
  }
  out[ID] = best[128];
}

// case: items=1048576 elements=1048576 n=0
KERNEL(black_scholes, float) {
  float s = a[ID] * 25 + 5, t = b[ID] * 10 + 0.25f, z = (s - 12) / (s + 12), z2 = z * z;
  float log = 2 * z * (1 + z2 * (1 / 3.f + z2 * (0.2f + z2 / 7))), root = __builtin_sqrtf(t);
  float d = (log + 0.065f * t) / (0.3f * root), k = 1 / (1 + 0.2316419f * __builtin_fabsf(d));
  float tail =
      k * (0.3193815f + k * (-0.3565638f + k * (1.781478f + k * (-1.821256f + k * 1.330274f))));
  tail *= 0.39894228f / (1 + d * d * (0.5f + d * d * 0.125f));
  out[ID] = s * (d > 0 ? 1 - tail : tail) + 1;
}

// case: items=524288 elements=1048576 n=0
KERNEL(shared_fft, float) {
  local float re[512], im[512];
  uint t = LOCAL, base = GROUP * 512;
  re[t] = a[base + t], re[t + 256] = a[base + t + 256];
  im[t] = b[base + t], im[t + 256] = b[base + t + 256];
  for (uint span = 256; span; span >>= 1) {
    SYNC();
    uint j = t & span - 1, i = (t - j) * 2 + j;
    float c = a[j * (256 / span)], s = b[j * (256 / span)];
    float xr = re[i], xi = im[i], yr = re[i + span], yi = im[i + span];
    re[i] = xr + yr, im[i] = xi + yi;
    re[i + span] = (xr + yr) * c + (xi + yi) * s, im[i + span] = (xi + yr) * c + (xr + yi) * s;
  }
  SYNC();
  out[base + t] = re[t] + im[t], out[base + t + 256] = re[t + 256] + im[t + 256];
}

// case: items=32768 elements=2097152 n=0
KERNEL(dct_blocks, float) {
  float block[64], rows[64];
  for (int i = 0; i < 64; i++) block[i] = a[ID * 64 + i];
  for (int y = 0; y < 8; y++)
    for (int u = 0; u < 8; u++) {
      float s = 0;
      for (int x = 0; x < 8; x++) s += block[y * 8 + x] * b[u * 8 + x];
      rows[y * 8 + u] = s;
    }
  for (int v = 0; v < 8; v++)
    for (int u = 0; u < 8; u++) {
      float s = 0;
      for (int y = 0; y < 8; y++) s += rows[y * 8 + u] * b[v * 8 + y];
      out[ID * 64 + v * 8 + u] = s;
    }
}

// case: items=262144 elements=1048576 n=10
KERNEL(table_rounds, uint) {
  local uint table[1024];
  for (int i = 0; i < 4; i++) table[LOCAL + 256 * i] = b[LOCAL + 256 * i];
  SYNC();
  uint4 s = ((global const uint4 *)a)[ID];
#define LOOK(p, q, r, t)                                                         \
  (table[p & 255] ^ table[256 + (q >> 8 & 255)] ^ table[512 + (r >> 16 & 255)] ^ \
   table[768 + (t >> 24)])
  for (uint k = 0; k < n; k++)
    s = (uint4)(LOOK(s.x, s.y, s.z, s.w), LOOK(s.y, s.z, s.w, s.x), LOOK(s.z, s.w, s.x, s.y),
                LOOK(s.w, s.x, s.y, s.z)) ^
        b[1024 + k];
  ((global uint4 *)out)[ID] = s;
}

// case: items=262144 elements=262144 n=32
KERNEL(min_plus, uint) {
  uint x = ID & 511, y = ID >> 9, best = a[ID] >> 8;
  for (uint k = 0; k < n; k++) {
    uint through = (a[y * 512 + k] >> 9) + (a[k * 512 + x] >> 9);
    if (through < best) best = through;
  }
  out[ID] = best;
}

// case: items=131072 elements=2097152 n=0
KERNEL(string_hash, uint) {
  global const uchar *p = (global const uchar *)a + ID * 64;
  uint hash = 2166136261;
  for (uint i = 0; i < 64 && p[i] > 7; i++) hash = (hash ^ p[i]) * 16777619;
  out[ID] = hash;
}

// case: items=65536 elements=2097152 n=0
KERNEL(run_lengths, uint) {
  uint runs = 0, length = 1, last = a[ID * 32] & 1;
  for (uint i = 1; i < 32; i++) {
    uint next = a[ID * 32 + i] & 1;
    if (next == last)
      length++;
    else
      out[ID * 32 + runs++] = length, length = 1, last = next;
  }
  out[ID * 32 + runs] = length;
}

// case: items=524288 elements=524288 n=4
KERNEL(split_by_bits, uint) {
  local uint keys[256], sums[256];
  uint key = a[ID], t = LOCAL;
  for (uint bit = 0; bit < n; bit++) {
    uint zero = ~key >> bit & 1, sum = zero;
    for (uint step = 1; step < 256; step *= 2) {
      sums[t] = sum;
      SYNC();
      if (t >= step) sum += sums[t - step];
      SYNC();
    }
    sums[t] = sum;
    SYNC();
    keys[zero ? sum - 1 : sums[255] + t - sum] = key;
    SYNC();
    key = keys[t];
    SYNC();
  }
  out[ID] = key;
}

// case: items=131072 elements=1048576 n=4
KERNEL(big_products, uint) {
  uint x[8], y[8];
  for (int i = 0; i < 8; i++) x[i] = a[i * 131072 + ID], y[i] = b[i * 131072 + ID];
  for (uint k = 0; k < n; k++) {
    uint z[16] = {0};
    for (int i = 0; i < 8; i++) {
      ulong carry = 0;
      for (int j = 0; j < 8; j++) {
        carry += (ulong)x[i] * y[j] + z[i + j];
        z[i + j] = carry, carry >>= 32;
      }
      z[i + 8] = carry;
    }
    for (int i = 0; i < 8; i++) x[i] = z[i] ^ z[i + 8];
  }
  for (int i = 0; i < 8; i++) out[i * 131072 + ID] = x[i];
}

// case: items=262144 elements=262144 n=64
KERNEL(xoshiro, uint) {
  ulong s0 = a[ID], s1 = (ulong)b[ID] << 20, s2 = ID + 1, s3 = 99, sum = 0;
  for (uint k = 0; k < n; k++) {
    ulong r = s1 * 5, t = s1 << 17;
    sum += (r << 7 | r >> 57) * 9;
    s2 ^= s0, s3 ^= s1, s1 ^= s2, s0 ^= s3, s2 ^= t, s3 = s3 << 45 | s3 >> 19;
  }
  out[ID] = sum ^ sum >> 32;
}

// case: items=32768 elements=2097152 n=0
KERNEL(cholesky6, double) {
  double m[6][6], total = 0;
  for (int i = 0; i < 6; i++)
    for (int j = 0; j <= i; j++) m[i][j] = a[ID * 36 + i * 6 + j] + 8 * (i == j);
  for (int i = 0; i < 6; i++)
    for (int j = 0; j <= i; j++) {
      double s = m[i][j];
      for (int k = 0; k < j; k++) s -= m[i][k] * m[j][k];
      total += m[i][j] = i == j ? __builtin_sqrt(s) : s / m[j][j];
    }
  out[ID] = total;
}

// case: items=16384 elements=2097152 n=64
KERNEL(tridiagonal, float) {
  float upper[64], right[64];
  upper[0] = 0.25f, right[0] = b[ID];
  for (uint i = 1; i < n; i++) {
    float lower = a[i * 16384 + ID], m = 1 / (4 + lower * upper[i - 1]);
    upper[i] = m, right[i] = (b[i * 16384 + ID] + lower * right[i - 1]) * m;
  }
  float x = 0;
  for (int i = n - 1; i >= 0; i--) out[i * 16384 + ID] = x = right[i] + upper[i] * x;
}

// case: items=1048576 elements=1048576 n=0
KERNEL(alpha_blend, uint) {
  uchar4 p = ((global const uchar4 *)a)[ID], q = ((global const uchar4 *)b)[ID];
  ushort4 mixed = __builtin_convertvector(p, ushort4) * (ushort)p.w +
                  __builtin_convertvector(q, ushort4) * (ushort)(255 - p.w);
  ((global uchar4 *)out)[ID] = __builtin_convertvector(mixed / (ushort)255, uchar4);
}

// case: items=1048576 elements=1048576 n=1000000
KERNEL(layer_norm, float) {
  local float sums[256], squares[256];
  float x = ID < n ? a[ID] : 0;
  sums[LOCAL] = x, squares[LOCAL] = x * x;
  for (uint step = 128; step; step /= 2) {
    SYNC();
    if (LOCAL < step) sums[LOCAL] += sums[LOCAL + step], squares[LOCAL] += squares[LOCAL + step];
  }
  SYNC();
  float mean = sums[0] / 256, variance = squares[0] / 256 - mean * mean;
  if (ID < n) out[ID] = (x - mean) / __builtin_sqrtf(variance + 1e-3f) * b[LOCAL] + 8;
}

// case: items=1048576 elements=4194304 n=1000
KERNEL(guarded_pixels, uint) {
  uint x = ID % n, y = ID / n;
  if (y >= n) return;
  global const uchar *p = (global const uchar *)a + 3 * (y * n + x);
  ((global uchar *)out)[y * n + x] = 0.299f * p[0] + 0.5f * p[1] + 0.125f * p[2] > 100;
}

// case: items=262144 elements=1048576 n=16
KERNEL(springs, float) {
  float4 p = ((global const float4 *)a)[ID], force = 1;
  for (uint k = 1; k <= n; k++) {
    float4 d = ((global const float4 *)a)[ID + k * k * 31 & 262143] - p;
    float r2 = d.x * d.x + d.y * d.y + d.z * d.z;
    if (r2 < 0.3f) force += d * d / (r2 + 0.01f);
  }
  ((global float4 *)out)[ID] = force;
}

// case: items=65536 elements=65536 n=64
KERNEL(ray_march, float) {
  float x = 0, y = 0, z = -3, dx = (ID & 255) / 256.f - 0.5f, dy = (ID >> 8) / 256.f - 0.5f, t = 1;
  for (uint k = 0; k < n; k++) {
    float ball = __builtin_sqrtf(x * x + y * y + z * z) - 1, d = __builtin_fminf(ball, y + 1);
    if (d < 1e-4f || t > 20) break;
    x += dx * d * 0.8f, y += dy * d * 0.8f, z += d * 0.8f, t += d;
  }
  out[ID] = __builtin_fminf(t, 20);
}

// case: items=1048576 elements=1048576 n=0
KERNEL(shared_maxima, uint) {
  local uint bins[64];
  if (LOCAL < 64) bins[LOCAL] = 0;
  SYNC();
  ATOMIC_MAX(&bins[a[ID] & 63], b[ID]);
  SYNC();
  if (LOCAL < 64) out[GROUP * 64 + LOCAL] = bins[LOCAL];
}

// case: items=65536 elements=1048576 n=0
KERNEL(heap_sort, uint) {
  uint v[16];
  for (int i = 0; i < 16; i++) v[i] = a[i * 65536 + ID];
  for (int start = 8, end = 16; end > 1;) {
    if (start)
      start--;
    else {
      uint top = v[0];
      v[0] = v[--end], v[end] = top;
    }
    for (int root = start, child; (child = 2 * root + 1) < end; root = child) {
      child += child + 1 < end && v[child] < v[child + 1];
      if (v[root] >= v[child]) break;
      uint t = v[root];
      v[root] = v[child], v[child] = t;
    }
  }
  for (int i = 0; i < 16; i++) out[i * 65536 + ID] = v[i];
}

// case: items=131072 elements=2097152 n=0
KERNEL(state_machine, uint) {
  uint state = 0, tokens = 0, value = 0;
  for (uint i = 0; i < 32; i++) {
    uchar c = ((global const uchar *)a)[ID * 32 + i] & 127;
    switch (state) {
      case 0:
        state = c < 32 ? 0 : c < 64 ? 1 : c < 120 ? 2 : 3;
        break;
      case 1:
        if (c >= 32 && c < 100)
          value = value * 10 + c;
        else
          tokens++, state = 0;
        break;
      case 2:
        if (c < 40)
          tokens += 2, state = 0;
        else
          value ^= c << (i & 7);
        break;
      default:
        state = c > 100 ? 0 : 3;
    }
  }
  out[ID] = value + tokens;
}

// case: items=524288 elements=1048576 n=0
KERNEL(row_walks, uint) {
  uint degree = 1 + (b[ID] & b[ID] >> 8 & b[ID] >> 16 & 15), first = a[ID] & 524287, least = -1;
  for (uint e = first; e < first + degree; e++) {
    uint label = b[a[e] & 65535];
    if (label < least) least = label;
  }
  out[ID] = least;
}

// case: items=2097152 elements=2097152 n=0
KERNEL(quantize, float) {
  float x = __builtin_rintf((a[ID] - 0.5f) * 300);
  ((global char *)out)[ID] = (int)__builtin_fminf(__builtin_fmaxf(x, -63), 63) & 63;
}

// case: items=1048576 elements=1048576 n=1000003
KERNEL(wide_remainders, uint) {
  ulong x = (ulong)a[ID] << 32 | b[ID];
  out[ID] = x % n + x / 1000000007;
}

// case: items=262144 elements=262144 n=20
KERNEL(shared_jacobi, double) {
  local double grid[18][18];
  uint x = LOCAL % 16 + 1, y = LOCAL / 16 + 1;
  if (LOCAL < 18) grid[0][LOCAL] = grid[17][LOCAL] = grid[LOCAL][0] = grid[LOCAL][17] = 1;
  double v = a[ID];
  for (uint k = 0; k < n; k++) {
    grid[y][x] = v;
    SYNC();
    v = 0.25 * (grid[y - 1][x] + grid[y + 1][x] + grid[y][x - 1] + grid[y][x + 1]);
    SYNC();
  }
  out[ID] = v;
}

// case: items=524288 elements=2097152 n=0
KERNEL(base64, uint) {
  constant char *digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  global const uchar *p = (global const uchar *)a + 3 * ID;
  uint v = p[0] << 16 | p[1] << 8 | p[2];
  for (int i = 0; i < 4; i++) ((global uchar *)out)[4 * ID + i] = digits[v >> (18 - 6 * i) & 63];
}

// case: items=262144 elements=524288 n=0
KERNEL(merge_path, uint) {
  uint low = 0, high = ID & 1023, base = ID & ~1023;
  while (low < high) {
    uint middle = (low + high) / 2;
    if (a[base + middle] / 1024 + middle * 40000 <= b[base + (ID & 1023) - middle] / 1024)
      low = middle + 1;
    else
      high = middle;
  }
  out[ID] = low;
}

// case: items=1048576 elements=1048576 n=0
KERNEL(morton, uint) {
  uint x = a[ID] & 1023, y = a[ID] >> 10 & 1023, z = a[ID] >> 20 & 1023, code = 0;
  for (int i = 0; i < 10; i++)
    code |= ((x >> i & 1) | (y >> i & 1) << 1 | (z >> i & 1) << 2) << 3 * i;
  out[ID] = code + __builtin_clz(b[ID] | 1);
}

// case: items=1048576 elements=1048576 n=0
KERNEL(adam_step, float) {
  float g = a[ID], m = 0.9f * b[ID] + 0.1f * g, v = 0.999f * b[ID ^ 1] + 0.001f * g * g;
  out[ID] = 5 - 0.01f * m / (__builtin_sqrtf(v) + 1e-3f);
}
