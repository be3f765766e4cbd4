// For each pixel, the steps that its point takes to escape the Mandelbrot set, up to `limit`.

// Every product is rounded before it is added, as in NumPy, so the two agree exactly.
#pragma OPENCL FP_CONTRACT OFF

#define SIDE 16

__attribute__((reqd_work_group_size(SIDE, SIDE, 1)))
kernel void mandelbrot(global uint *steps, uint width, float left, float top, float pitch,
                       uint limit) {
  uint column = __builtin_amdgcn_workgroup_id_x() * SIDE + __builtin_amdgcn_workitem_id_x();
  uint row = __builtin_amdgcn_workgroup_id_y() * SIDE + __builtin_amdgcn_workitem_id_y();
  float cx = left + column * pitch, cy = top + row * pitch;
  float x = 0, y = 0;
  uint step = 0;
  while (step < limit && x * x + y * y <= 4) {
    float next_x = x * x - y * y + cx;
    y = 2 * x * y + cy;
    x = next_x;
    step++;
  }
  steps[row * width + column] = step;
}
