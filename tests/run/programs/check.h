// What the test programs share. Each has named cases, and runs those on its command line.
#pragma once
#include <hip/hip_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#define REQUIRE(...)                                                                    \
  do {                                                                                  \
    if (!(__VA_ARGS__)) {                                                               \
      std::fprintf(stderr, "%s:%d: false: %s\n", __FILE__, __LINE__, #__VA_ARGS__);     \
      std::exit(1);                                                                     \
    }                                                                                   \
  } while (0)

// For the calls of HIP and its libraries, to all of which zero means success.
#define OK(...)                                                                                  \
  do {                                                                                           \
    if (int status = (__VA_ARGS__)) {                                                            \
      std::fprintf(stderr, "%s:%d: status %d: %s\n", __FILE__, __LINE__, status, #__VA_ARGS__);  \
      std::exit(1);                                                                              \
    }                                                                                            \
  } while (0)

inline std::map<std::string, void (*)()> &cases() {
  static std::map<std::string, void (*)()> all;
  return all;
}

#define CASE(name)                                                 \
  static void case_##name();                                       \
  static bool has_##name = (cases()[#name] = case_##name, true);   \
  static void case_##name()

inline int run_cases(int count, char **names) {
  for (int n = 1; n < count; n++) {
    cases().at(names[n])();
    std::printf("ok %s\n", names[n]);
    std::fflush(stdout);
  }
  return 0;
}

template <class T>
struct Device {
  T *data = nullptr;
  size_t size;
  explicit Device(size_t size) : size(size) { OK(hipMalloc((void **)&data, bytes() + !size)); }
  explicit Device(const std::vector<T> &values) : Device(values.size()) {
    OK(hipMemcpy(data, values.data(), bytes(), hipMemcpyHostToDevice));
  }
  Device(const Device &) = delete;
  ~Device() { OK(hipFree(data)); }
  size_t bytes() const { return size * sizeof(T); }
  operator T *() const { return data; }
  std::vector<T> get() const { return get(size); }
  std::vector<T> get(size_t first) const {
    std::vector<T> values(first);
    OK(hipMemcpy(values.data(), data, first * sizeof(T), hipMemcpyDeviceToHost));
    return values;
  }
};

template <class Function>
auto tabulate(size_t size, Function function) {
  std::vector<decltype(function(size))> values(size);
  for (size_t n = 0; n < size; n++) values[n] = function(n);
  return values;
}

// The same on every run, and with no pattern that a wrong result could share.
inline unsigned scramble(size_t n) {
  unsigned long long x = (n + 1) * 0x9E3779B97F4A7C15ull;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ull;
  return (x ^ x >> 27) * 0x94D049BB133111EBull >> 32;
}
