// Runs one of rocPRIM's algorithms once, for bench/primitives.py: primitives NAME KEYS-FILE
#include <hip/hip_runtime.h>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <rocprim/rocprim.hpp>
#include <string>
#include <vector>

#define OK(call) \
  if ((call) != hipSuccess) return 2

int main(int, char **arguments) {
  std::string name = arguments[1];
  std::vector<unsigned> keys;
  FILE *file = fopen(arguments[2], "rb");
  for (unsigned key; fread(&key, sizeof key, 1, file);) keys.push_back(key);
  size_t size = keys.size(), bytes = size * sizeof(unsigned), needed = 0;

  unsigned *in, *out;
  OK(hipMalloc(&in, bytes));
  OK(hipMalloc(&out, bytes));
  OK(hipMemcpy(in, keys.data(), bytes, hipMemcpyHostToDevice));
  auto run = [&](void *temporary) {
    rocprim::plus<unsigned> add;
    if (name == "reduce") return rocprim::reduce(temporary, needed, in, out, size, add);
    if (name == "inclusive_scan")
      return rocprim::inclusive_scan(temporary, needed, in, out, size, add);
    return rocprim::radix_sort_keys(temporary, needed, in, out, size);
  };
  void *temporary;
  OK(run(nullptr));
  OK(hipMalloc(&temporary, needed));
  OK(run(temporary));

  if (name == "reduce") keys = {std::accumulate(keys.begin(), keys.end(), 0u)};
  if (name == "inclusive_scan") std::inclusive_scan(keys.begin(), keys.end(), keys.begin());
  if (name == "radix_sort") std::sort(keys.begin(), keys.end());
  std::vector<unsigned> result(keys.size());
  OK(hipMemcpy(result.data(), out, result.size() * sizeof(unsigned), hipMemcpyDeviceToHost));
  return result != keys;
}
