// A case's comment gives the kind of finding, then its workgroups and their size, then its targets
// if it is only for some. The line that must be blamed ends in HERE, and the other side's, if it is
// checked, in THERE. Built with FIXED set, every case must be clean.
//
// `out` has 1000 zeros and `in` 1000 numbers below 100. `fresh` has 1000 that nothing has written,
// and `freed` is gone. `n` is 1000.
#define CASE(name) \
  extern "C" __global__ void name(int *out, const int *in, int *fresh, int *freed, int n)

#if FIXED
#define BUG(wrong, right) right
#else
#define BUG(wrong, right) wrong
#endif

#define INLINE __device__ inline __attribute__((always_inline))
#define NOINLINE __device__ __attribute__((noinline))
#define LOCAL (int)__builtin_amdgcn_workitem_id_x()
#define GROUP (int)__builtin_amdgcn_workgroup_id_x()
#define SIZE (int)__builtin_amdgcn_workgroup_size_x()
#define GROUPS (int)(__builtin_amdgcn_grid_size_x() / SIZE)
#define ID (GROUP * SIZE + LOCAL)
#define RELEASE() __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent")
#define ACQUIRE() __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent")
#define ADD(p, v) __hip_atomic_fetch_add(p, v, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)
#define SWAP(p, v) __hip_atomic_exchange(p, v, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)
#define PEEK(p) __hip_atomic_load(p, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)
#define POKE(p, v) __hip_atomic_store(p, v, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)
#define CAS(p, seen, v)                                                                \
  __hip_atomic_compare_exchange_strong(p, seen, v, __ATOMIC_RELAXED, __ATOMIC_RELAXED, \
                                       __HIP_MEMORY_SCOPE_AGENT)
#define KEEP_ORDER() asm volatile("" ::: "memory")

INLINE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// Hides where a pointer came from, so that the compiler cannot reason the bug away.
template <class T> INLINE T *opaque(T *p) {
  asm volatile("" : "+v"(p) : : "memory");
  return p;
}

typedef int int4 __attribute__((ext_vector_type(4)));
