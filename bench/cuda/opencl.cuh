// As much of OpenCL C as the suite's kernels use, for NVRTC.
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned uint;
typedef unsigned long ulong;

template <class T, int N> struct Elements;
template <class T> struct alignas(2 * sizeof(T)) Elements<T, 2> { T x, y; };
template <class T> struct alignas(4 * sizeof(T)) Elements<T, 4> { T x, y, z, w; };

template <class T, int N> struct Vector : Elements<T, N> {
  Vector() = default;
  __device__ Vector(T all) { for (int n = 0; n < N; n++) (*this)[n] = all; }
  __device__ Vector(T x, T y, T z, T w) : Elements<T, N>{x, y, z, w} {}
  template <class U> __device__ explicit Vector(Vector<U, N> other) {
    for (int n = 0; n < N; n++) (*this)[n] = other[n];
  }
  __device__ T &operator[](int n) { return ((T *)this)[n]; }
#define OPERATOR(op)                                         \
  __device__ friend Vector operator op(Vector a, Vector b) { \
    for (int n = 0; n < N; n++) a[n] = a[n] op b[n];         \
    return a;                                                \
  }                                                          \
  __device__ void operator op##=(Vector b) { *this = *this op b; }
  OPERATOR(+) OPERATOR(-) OPERATOR(*) OPERATOR(/) OPERATOR(^) OPERATOR(>>)
};

typedef Vector<float, 4> floats4;
typedef Vector<uint, 4> uints4;
typedef Vector<uchar, 4> uchars4;
typedef Vector<signed char, 4> chars4;
typedef Vector<ushort, 4> ushorts4;
typedef Vector<short, 2> shorts2;
#define float4 floats4
#define uint4 uints4
#define uchar4 uchars4
#define char4 chars4
#define ushort4 ushorts4
#define short2 shorts2

template <class To, class From> __device__ To as(From value) { return *(To *)&value; }
#define as_float as<float>
#define as_int as<int>
#define as_uint as<uint>
#define as_char4 as<char4>
#define as_short2 as<short2>

#define kernel extern "C" __global__
#define local __shared__
#define constant const
#define reqd_work_group_size(x, y, z) launch_bounds(x * y * z)
#define get_local_id(n) threadIdx.x
#define get_group_id(n) blockIdx.x
#define barrier(flags) __syncthreads()
#define atomic_add atomicAdd
#define atomic_max atomicMax
#define __builtin_convertvector(value, type) type(value)
#define __builtin_bitreverse32 __brev
#define __builtin_bswap32(x) __byte_perm(x, 0, 0x0123)
#define __builtin_clz __clz
#define __builtin_ctz(x) (__ffs(x) - 1)
#define __builtin_popcount __popc
#define __builtin_popcountl __popcll
#define __builtin_fabsf fabsf
#define __builtin_floorf floorf
#define __builtin_fmaxf fmaxf
#define __builtin_fminf fminf
#define __builtin_rintf rintf
#define __builtin_sqrtf sqrtf
#define __builtin_sqrt sqrt
