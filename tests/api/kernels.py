from tests.support.toolchain import compile_opencl

SOURCE = """
#define ID (__builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() \\
            + __builtin_amdgcn_workitem_id_x())
kernel void saxpy(global float *out, global const float *x, float a, uint n) {
  if (ID < n) out[ID] += a * x[ID];
}
kernel void fill(global uint *out, uint value) { out[ID] = value; }
kernel void count(global uint *total) { *total += 1; }
kernel void spin(global volatile uint *flag) { while (!*flag) {} }
kernel void copy_after(global uint *out, global volatile uint *in, global volatile uint *flag) {
  while (!*flag) {}
  *out = *in;
}
kernel void trap() { if (ID == 70) __builtin_trap(); }
kernel void illegal() { __asm volatile(".long 0xffffffff"); }
__attribute__((reqd_work_group_size(8, 8, 1))) kernel void square() {}
"""


def code(target="gfx90a"):
    return compile_opencl(SOURCE, target, "-cl-kernel-arg-info", "-cl-uniform-work-group-size")
