// Kernels whose code needs wait states. This file follows bench/kernels.cl, and uses its macros.
// Each has a plain form for the targets that lack its instructions.
#define HAS(name) __has_builtin(__builtin_amdgcn_##name)
#define SHIFTED(x, control) __builtin_amdgcn_update_dpp(0, x, control, 15, 15, true)
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

// case: items=512 elements=65536 n=4
KERNEL(float_tiles, float) {
  float4 sum = 0;
  for (uint k = 0; k < n; k++)
#if HAS(mfma_f32_16x16x4f32)
    sum = __builtin_amdgcn_mfma_f32_16x16x4f32(a[ID + 512 * k], b[ID + 512 * k], sum, 0, 0, 0);
#else
    sum += a[ID + 512 * k] * b[ID + 512 * k];
#endif
  ((global float4 *)out)[ID] = sum * 2;
}

// case: items=512 elements=65536 n=4
KERNEL(half_tiles, float) {
  local half4 tile[256];
  float16 sum = 0;
  for (uint k = 0; k < n; k++) {
    half4 own = __builtin_convertvector(((global const float4 *)a)[ID + 512 * k], half4);
    tile[LOCAL] = __builtin_convertvector(((global const float4 *)b)[ID + 512 * k], half4);
    SYNC();
#if HAS(mfma_f32_32x32x8f16)
    sum = __builtin_amdgcn_mfma_f32_32x32x8f16(own, tile[255 - LOCAL], sum, 0, 0, 0);
#else
    sum.lo.lo += __builtin_convertvector(own * tile[255 - LOCAL], float4);
#endif
    SYNC();
  }
  ((global float16 *)out)[ID] = sum;
}

// case: items=512 elements=65536 n=4
KERNEL(attention, float) {
  float4 sum = 0;
  half4 query = ((global const half4 *)a)[ID];
  for (uint k = 0; k < n; k++) {
    half4 key = ((global const half4 *)b)[ID + 1024 * k];
    half4 value = ((global const half4 *)b)[ID + 1024 * k + 512];
#if HAS(mfma_f32_16x16x16f16)
    float4 score = __builtin_amdgcn_mfma_f32_16x16x16f16(query, key, (float4)0, 0, 0, 0);
#else
    float4 score = __builtin_convertvector(query * key, float4);
#endif
    for (int i = 0; i < 4; i++) score[i] = __builtin_amdgcn_exp2f(-score[i]);
    half4 weight = __builtin_convertvector(score, half4);
#if HAS(mfma_f32_16x16x16f16)
    sum = __builtin_amdgcn_mfma_f32_16x16x16f16(weight, value, sum, 0, 0, 0);
#else
    sum += __builtin_convertvector(weight * value, float4);
#endif
  }
  ((global float4 *)out)[ID] = sum;
}

// case: items=512 elements=65536 n=4
KERNEL(double_tiles, double) {
  double4 sum = 0;
  for (uint k = 0; k < n; k++)
#if HAS(mfma_f32_16x16x4f32) && !defined(__gfx908__)
    sum = __builtin_amdgcn_mfma_f64_16x16x4f64(a[ID + 512 * k], b[ID + 512 * k], sum, 0, 0, 0);
#else
    sum += a[ID + 512 * k] * b[ID + 512 * k];
#endif
  ((global double4 *)out)[ID] = sum;
}

// case: items=512 elements=65536 n=0
KERNEL(row_scan, uint) {
  uint x = a[ID] * b[ID];
  x += SHIFTED(x, 0x111);
  x += SHIFTED(x, 0x112);
  x += SHIFTED(x, 0x114);
  x += SHIFTED(x, 0x118);
  out[ID] = x - __builtin_amdgcn_readlane(x, 15);
}

// case: items=512 elements=65536 n=0
KERNEL(row_softmax, float) {
  float x = __builtin_amdgcn_exp2f(a[ID]), sum = x;
  sum += as_float(SHIFTED(as_int(sum), 0x121));
  sum += as_float(SHIFTED(as_int(sum), 0x122));
  sum += as_float(SHIFTED(as_int(sum), 0x124));
  sum += as_float(SHIFTED(as_int(sum), 0x128));
  out[ID] = x * __builtin_amdgcn_rcpf(sum);
}

// case: items=512 elements=65536 n=0
KERNEL(lane_lookup, uint) {
  uint leader = __builtin_amdgcn_readfirstlane(a[ID] * 3 & 31);
  uint row = __builtin_amdgcn_readlane(b[ID] >> 26, leader);
  out[ID] = a[row * 512 + LOCAL];
}

// case: items=512 elements=65536 n=8
KERNEL(byte_products, uint) {
  int sum = 0;
  for (uint k = 0; k < n; k++)
#if HAS(udot4)
    sum = __builtin_amdgcn_udot4(a[ID + 512 * k], b[ID + 512 * k], sum, false) >> 1;
#else
    sum += a[ID + 512 * k] * b[ID + 512 * k];
#endif
  out[ID] = sum;
}
