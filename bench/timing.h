#pragma once
#include <algorithm>
#include <chrono>

#include "../tests/run/programs/check.h"

template <class Function>
double median_seconds(int rounds, Function function) {
  auto times = tabulate(rounds, [&](size_t) {
    auto start = std::chrono::steady_clock::now();
    function();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  });
  std::sort(times.begin(), times.end());
  return times[rounds / 2];
}
