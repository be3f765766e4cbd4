// rocPRIM's device algorithms, checked against the C++ library's.
#include <hip/hip_runtime.h>

#include <algorithm>
#include <numeric>
#include <rocprim/rocprim.hpp>

#include "check.h"

using Words = std::vector<unsigned>;
constexpr size_t SIZES[] = {1, 1000, 300007};

// Calls an algorithm once to learn how much temporary storage it needs, and again with that.
#define RUN(algorithm, ...)                                   \
  do {                                                        \
    size_t bytes = 0;                                         \
    OK(rocprim::algorithm(nullptr, bytes, __VA_ARGS__));      \
    Device<char> temporary(bytes);                            \
    OK(rocprim::algorithm(temporary.data, bytes, __VA_ARGS__)); \
    OK(hipDeviceSynchronize());                               \
  } while (0)

CASE(reduce) {
  for (size_t size : SIZES) {
    Words values = tabulate(size, scramble);
    Device<unsigned> in(values), out(1);
    RUN(reduce, in.data, out.data, 7u, size, rocprim::plus<unsigned>());
    REQUIRE(out.get()[0] == std::accumulate(values.begin(), values.end(), 7u));
  }
}

CASE(scan) {
  for (size_t size : SIZES) {
    Words values = tabulate(size, scramble), expected(size);
    Device<unsigned> in(values), out(size);
    RUN(inclusive_scan, in.data, out.data, size, rocprim::plus<unsigned>());
    std::inclusive_scan(values.begin(), values.end(), expected.begin());
    REQUIRE(out.get() == expected);
    RUN(exclusive_scan, in.data, out.data, 5u, size, rocprim::plus<unsigned>());
    std::exclusive_scan(values.begin(), values.end(), expected.begin(), 5u);
    REQUIRE(out.get() == expected);
  }
}

// Keys repeat, so the values show whether the sort is stable.
CASE(radix_sort) {
  for (size_t size : {size_t(1), size_t(1000), size_t(30011), size_t(1100003)}) {
    auto keys = tabulate(size, [](size_t n) { return int(scramble(scramble(n) % 50000)) / 8.0f; });
    Words order = tabulate(size, [](size_t n) { return unsigned(n); });
    Device<float> keys_in(keys), keys_out(size);
    Device<unsigned> values_in(order), values_out(size);
    RUN(radix_sort_pairs, keys_in.data, keys_out.data, values_in.data, values_out.data, size);
    std::stable_sort(order.begin(), order.end(), [&](auto a, auto b) { return keys[a] < keys[b]; });
    REQUIRE(values_out.get() == order);
    REQUIRE(keys_out.get() == tabulate(size, [&](size_t n) { return keys[order[n]]; }));
  }
}

CASE(merge_sort) {
  for (size_t size : SIZES) {
    Words keys = tabulate(size, scramble);
    Device<unsigned> in(keys), out(size);
    RUN(merge_sort, in.data, out.data, size, rocprim::greater<unsigned>());
    std::sort(keys.rbegin(), keys.rend());
    REQUIRE(out.get() == keys);
  }
}

struct IsMultipleOfThree {
  __host__ __device__ bool operator()(unsigned value) const { return value % 3 == 0; }
};

CASE(select) {
  for (size_t size : SIZES) {
    Words values = tabulate(size, scramble), expected;
    Device<unsigned> in(values), out(size), count(1);
    RUN(select, in.data, out.data, count.data, size, IsMultipleOfThree());
    std::copy_if(values.begin(), values.end(), std::back_inserter(expected), IsMultipleOfThree());
    REQUIRE(count.get()[0] == expected.size() && out.get(expected.size()) == expected);
  }
}

CASE(select_with_a_wild_count) {
  Device<unsigned> in(tabulate(1000, scramble)), out(1000);
  RUN(select, in.data, out.data, (unsigned *)0x7654000, size_t(1000), IsMultipleOfThree());
}

CASE(reduce_by_key) {
  for (size_t size : SIZES) {
    unsigned key = 0;
    Words keys = tabulate(size, [&](size_t n) { return key += scramble(n) % (n % 9000 + 1) < 20; });
    Words values = tabulate(size, scramble), unique, sums;
    for (size_t n = 0; n < size; n++) {
      if (!n || keys[n] != keys[n - 1]) unique.push_back(keys[n]), sums.push_back(0);
      sums.back() += values[n];
    }
    Device<unsigned> keys_in(keys), values_in(values), keys_out(size), sums_out(size), count(1);
    RUN(reduce_by_key, keys_in.data, values_in.data, size, keys_out.data, sums_out.data, count.data);
    REQUIRE(count.get()[0] == unique.size());
    REQUIRE(keys_out.get(unique.size()) == unique && sums_out.get(sums.size()) == sums);
  }
}

int main(int count, char **names) { return run_cases(count, names); }
