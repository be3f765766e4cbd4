import numpy as np
import pytest

import rukh
from tests.api.kernels import code
from tests.support.toolchain import assemble, compile_hip, compile_opencl, kernel_assembly

VALUES = """
typedef struct { char c; double d; } Pair;
typedef struct { uint words[1500]; } Big;
kernel void values(global double *out, char c, ushort s, long l, float f, double d, float4 v,
                   Pair p, global int *nothing) {
  out[0] = c; out[1] = s; out[2] = l; out[3] = f; out[4] = d; out[5] = v.w;
  out[6] = p.c; out[7] = p.d; out[8] = (ulong)nothing;
}
kernel void big(global uint *out, Big big) { *out = big.words[1499]; }
kernel void areas(global uint *out, local char *a, local double *b, local int *c) {
  volatile local int own[5];
  own[out[0]] = 1;
  out[0] = (uint)a; out[1] = (uint)b; out[2] = (uint)c;
}
"""
PAIR = np.dtype([("c", "i1"), ("d", "f8")], align=True)


@pytest.mark.parametrize(
    "scalars",
    [
        (np.int8(-3), np.uint16(65535), np.int64(-(2**40)), np.float32(1.5), np.float64(7)),
        (-3, 65535, -(2**40), 1.5, 7),
    ],
    ids=["numpy", "python"],
)
@pytest.mark.parametrize("form", [lambda pair: pair[()], lambda pair: pair, np.ndarray.tobytes])
def test_values_arrive(gpu, scalars, form):
    out, pair = gpu.to_device(np.ones(9)), form(np.array((5, 0.25), PAIR))
    kernel = gpu.load(compile_opencl(VALUES, "gfx90a"))["values"]
    kernel.launch(1, 1, (out, *scalars, np.float32([1, 2, 3, 4]), pair, None))
    assert out.numpy().tolist() == [-3, 65535, -(2**40), 1.5, 7, 4, 5, 0.25, 0]


def test_arguments_longer_than_a_page(gpu):
    kernel, out = gpu.load(compile_opencl(VALUES, "gfx90a"))["big"], gpu.zeros(3, np.uint32)
    for index in range(3):
        kernel.launch(1, 1, (out[index:], np.arange(1500, dtype=np.uint32) + index))
    assert out.numpy().tolist() == [1499, 1500, 1501]


def test_local_pointers_get_aligned_areas_after_the_kernel_s_own(gpu):
    kernel, out = gpu.load(compile_opencl(VALUES, "gfx90a"))["areas"], gpu.zeros(3, np.uint32)
    kernel.launch(1, 1, (out, 5, 16, 4))
    assert out.numpy().tolist() == [20, 32, 48]
    with pytest.raises(rukh.LaunchError, match="65540 bytes of LDS"):
        kernel.launch(1, 1, (out, 5, 16, 65536 - 44))
    with pytest.raises(rukh.LaunchError, match="number of bytes"):
        kernel.launch(1, 1, (out, out, 16, 4))


@pytest.mark.parametrize("version", [4, 5, 6])
def test_sizes_in_each_code_object_version(gpu, version):
    source = """
    #define B(name) __builtin_amdgcn_##name()
    extern "C" __global__ void sizes(unsigned *out) {
      out[0] = B(workgroup_size_x); out[1] = B(workgroup_size_y); out[2] = B(workgroup_size_z);
      out[3] = B(grid_size_x); out[4] = B(grid_size_y); out[5] = B(grid_size_z);
    }"""
    module = gpu.load(compile_hip(source, "gfx90a", f"-mcode-object-version={version}"))
    out = gpu.zeros(6, np.uint32)
    module["sizes"].launch((2, 3, 4), np.array([7, 6, 5]), [out])
    assert out.numpy().tolist() == [7, 6, 5, 14, 18, 20]


def test_hidden_arguments_are_where_llvm_s_manual_puts_them(gpu):
    source = """
    extern __shared__ int dynamic[];
    extern "C" __global__ void dump(unsigned char *out) {
      auto hidden = (const unsigned char *)__builtin_amdgcn_implicitarg_ptr();
      for (int i = 0; i < 256; i++) out[i] = hidden[i];
      dynamic[0] = 1;
    }"""
    out = gpu.zeros(256, np.uint8)
    gpu.load(compile_hip(source, "gfx90a", "-O0"))["dump"].launch((2, 1), (1, 3), [out], lds=48)
    hidden = out.numpy()
    assert hidden[:12].view("u4").tolist() == [2, 1, 1]
    assert hidden[12:24].view("u2").tolist() == [1, 3, 1, 0, 0, 0]
    assert hidden[40:64].view("u8").tolist() == [0, 0, 0]
    assert hidden[64:66].view("u2") == 2
    assert hidden[120:124].view("u4") == 48
    assert hidden[200:208].view("u8") == gpu._device._stream.queue.address


def test_a_kind_of_argument_that_is_not_supported(gpu):
    source = kernel_assembly("", "gfx90a").replace("global_buffer", "image")
    with pytest.raises(rukh.LaunchError, match="'image', which is not supported"):
        gpu.load(assemble(source, "gfx90a"))["test"]


def test_dynamic_stack(open_gpu, target):
    source = """
    __device__ __attribute__((noinline)) unsigned down(unsigned n) {
      volatile unsigned frame[256];
      frame[n] = n;
      return n ? down(n - 1) + frame[n] : 0;
    }
    extern "C" __global__ void deep(unsigned *out, unsigned n) { *out = down(n); }"""
    gpu = open_gpu(target)
    deep, out = gpu.load(compile_hip(source, target))["deep"], gpu.zeros(1, np.uint32)
    deep.launch(1, 1, [out, np.uint32(32)])
    assert out.numpy() == sum(range(33))
    deep.launch(1, 1, [out, np.uint32(100)], stack=120_000)
    assert out.numpy() == sum(range(101))
    with pytest.raises(rukh.LaunchError, match="8387584 for a wave"):
        deep.launch(1, 1, [out, np.uint32(1)], stack=1 << 18)
    deep.launch(1, 1, [out, np.uint32(32)], stack=1024)
    with pytest.raises(rukh.KernelError, match="scratch fault"):
        gpu.synchronize()


def test_no_groups_is_no_work(gpu):
    gpu.load(code())["fill"].launch((0,), (64,), (gpu.empty(0, np.uint32), 1))
    assert gpu.synchronize() is None


X = object()  # stands for a good array


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"args": (X, X, 1)}, r"takes 4 arguments \(float\* out, .*uint n\), but got 3"),
        ({"args": (X, X, 1, 1, 1)}, "but got 5"),
        ({"args": "abcd"}, "a tuple or a list"),
        ({"args": (X, X, 1, np.uint64(1))}, r"args\[3\] .* \(uint n\) has 4 bytes, but got 8"),
        ({"args": (X, X, np.float64(1), 1)}, "has 4 bytes, but got 8, in a NumPy float64"),
        ({"args": (X, X, np.int32(1), 1)}, "must be an np.float32, not int32"),
        ({"args": (X, X, 1, -1)}, "cannot hold -1"),
        ({"args": (X, X, 1, 1.5)}, "cannot hold 1.5"),
        ({"args": (X, X, 1e300, 1)}, r"cannot hold 1e\+300"),
        ({"args": (X, X, 1, None)}, "cannot be None"),
        ({"args": (X, X, X, 1)}, "cannot be a value of type DeviceArray"),
        ({"args": (X, np.ones(4), 1, 1)}, "gpu.to_device"),
        ({"args": (X, 4096, 1, 1)}, "must be a device array"),
        ({"group_size": 257}, "257 work-items, but kernel saxpy allows at most 256"),
        ({"group_size": (16, 16, 2)}, "512 work-items"),
        ({"group_size": 0}, "group_size must be"),
        ({"groups": (1, 1, 1, 1)}, "groups must be"),
        ({"groups": ()}, "groups must be"),
        ({"groups": 1.5}, "groups must be"),
        ({"groups": -1}, "groups must be"),
        ({"groups": 1 << 26}, "too large"),
        ({"lds": 65537}, "65537 bytes of LDS .* can have 65536"),
        ({"lds": -1}, "lds must be"),
        ({"stack": "big"}, "stack must be"),
    ],
)
def test_bad_launch(gpu, options, message):
    saxpy, x = gpu.load(code())["saxpy"], gpu.to_device(np.ones(1, np.float32))
    options = {"groups": 1, "group_size": 64, "args": (X, X, 1, 1)} | options
    if isinstance(options["args"], tuple):
        options["args"] = [x if value is X else value for value in options["args"]]
    with pytest.raises(rukh.LaunchError, match=message):
        saxpy.launch(**options)
    saxpy.launch(1, 64, (x, x, 1, 1))
    assert x.numpy() == 2


def test_required_group_size(gpu):
    with pytest.raises(rukh.LaunchError, match=r"\(8, 8, 1\), not \(64, 1, 1\)"):
        gpu.load(code())["square"].launch(1, 64)


def test_python_numbers_need_a_recorded_type(gpu):
    source = 'extern "C" __global__ void f(float *out, float x, bool b) { *out = b ? x : 0; }'
    kernel, out = gpu.load(compile_hip(source, "gfx90a"))["f"], gpu.zeros(1, np.float32)
    with pytest.raises(rukh.LaunchError, match="a Python int is ambiguous"):
        kernel.launch(1, 1, (out, 2, True))
    kernel.launch(1, 1, (out, np.float32(2), True))
    assert out.numpy() == 2


def test_arrays_of_other_gpus(gpu, open_gpu):
    count, other = gpu.load(code())["count"], open_gpu("mi210")
    foreign = other.zeros(1, np.uint32)
    with pytest.raises(rukh.LaunchError, match=r"another GPU \(mi210\)"):
        count.launch(1, 1, [foreign])
    other.close()
    with pytest.raises(rukh.LaunchError, match="a closed GPU"):
        count.launch(1, 1, [foreign])
