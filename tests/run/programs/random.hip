// Each of rocRAND's generators, checked against the same sequence computed on the host.
#include <hip/hip_runtime.h>

#define FQUALIFIERS __forceinline__ __host__ __device__
#include <rocrand/rocrand.h>
#include <rocrand/rocrand_kernel.h>
#include <rocrand/rocrand_mtgp32_11213.h>
#include <rocrand/rocrand_sobol32_precomputed.h>
#include <rocrand/rocrand_sobol64_precomputed.h>

#include <cmath>

#include "check.h"

using Words = std::vector<unsigned>;
constexpr unsigned SEED = 20250101;
constexpr size_t THREADS = 256, BLOCKS = 512, ENGINES = THREADS * BLOCKS, SIZE = 2 * ENGINES;

struct Generator {
  rocrand_generator handle;
  explicit Generator(rocrand_rng_type type) {
    OK(rocrand_create_generator(&handle, type));
    if (type < ROCRAND_RNG_QUASI_DEFAULT) OK(rocrand_set_seed(handle, SEED));
  }
  ~Generator() { OK(rocrand_destroy_generator(handle)); }

  template <class T, class... Parameters>
  std::vector<T> draw(rocrand_status (*generate)(rocrand_generator, T *, size_t, Parameters...),
                      Parameters... parameters) {
    Device<T> out(SIZE);
    OK(generate(handle, out, SIZE, parameters...));
    return out.get();
  }

  // The sample's mean and deviation, to within five standard errors or so.
  template <class T>
  static void require_moments(const std::vector<T> &sample, double mean, double deviation) {
    double sum = 0, squares = 0, error = deviation / std::sqrt(SIZE);
    for (double value : sample) sum += value, squares += (value - mean) * (value - mean);
    REQUIRE(std::abs(sum / SIZE - mean) < 5 * error);
    REQUIRE(std::abs(std::sqrt(squares / SIZE) - deviation) < 5 * error);
  }

  void check_distributions() {
    require_moments(draw(rocrand_generate_uniform), 0.5, std::sqrt(1 / 12.0));
    require_moments(draw(rocrand_generate_normal, 3.0f, 2.0f), 3, 2);
    require_moments(draw(rocrand_generate_normal_double, -1.0, 0.5), -1, 0.5);
    require_moments(draw(rocrand_generate_poisson, 20.0), 20, std::sqrt(20));
  }
};

// The library gives each thread a subsequence, and interleaves their numbers.
template <class Engine>
void check_subsequences(rocrand_rng_type type) {
  Words expected(SIZE);
  Engine start(SEED, 0, 0);
  for (size_t thread = 0; thread < ENGINES; thread++, start.discard_subsequence(1)) {
    Engine engine = start;
    for (size_t n = thread; n < SIZE; n += ENGINES) expected[n] = rocrand(&engine);
  }
  Generator generator(type);
  REQUIRE(generator.draw(rocrand_generate) == expected);
  generator.check_distributions();
}

CASE(xorwow) { check_subsequences<rocrand_state_xorwow>(ROCRAND_RNG_PSEUDO_XORWOW); }

CASE(mrg32k3a) { check_subsequences<rocrand_state_mrg32k3a>(ROCRAND_RNG_PSEUDO_MRG32K3A); }

CASE(philox) {
  rocrand_state_philox4x32_10 engine(SEED, 0, 0);
  Generator generator(ROCRAND_RNG_PSEUDO_PHILOX4_32_10);
  REQUIRE(generator.draw(rocrand_generate) == tabulate(SIZE, [&](size_t) { return engine(); }));
  generator.check_distributions();
}

// The header has no host version, so this is Saito and Matsumoto's recurrence, one block at a time.
CASE(mtgp32) {
  Words expected(SIZE);
  for (size_t block = 0; block < BLOCKS; block++) {
    const auto &parameters = mtgp32dc_params_fast_11213[block];
    Words x(MTGP_N + SIZE / BLOCKS + 1);
    rocrand_device::rocrand_mtgp32_init_state(x.data(), &parameters, SEED + block + 1);
    for (size_t n = 0; n < SIZE / BLOCKS; n++) {
      unsigned mixed = (x[n] & parameters.mask) ^ x[n + 1], helper = x[n + parameters.pos - 1];
      mixed ^= mixed << parameters.sh1 ^ x[n + parameters.pos] >> parameters.sh2;
      x[n + MTGP_N] = mixed ^ parameters.tbl[mixed % 16];
      helper ^= helper >> 16;
      helper ^= helper >> 8;
      expected[n / THREADS * ENGINES + block * THREADS + n % THREADS] =
          x[n + MTGP_N] ^ parameters.tmp_tbl[helper % 16];
    }
  }
  Generator generator(ROCRAND_RNG_PSEUDO_MTGP32);
  REQUIRE(generator.draw(rocrand_generate) == expected);
  generator.check_distributions();
}

// The n-th point is the XOR of the direction vectors that n's Gray code picks.
template <class Word>
Word sobol(const Word *directions, size_t index) {
  size_t dimension = index / (SIZE / 4), n = index % (SIZE / 4);
  Word point = 0;
  for (size_t bit = 0, gray = n ^ n >> 1; gray >> bit; bit++)
    if (gray >> bit & 1) point ^= directions[dimension * 8 * sizeof(Word) + bit];
  return point;
}

CASE(sobol32) {
  Generator generator(ROCRAND_RNG_QUASI_SOBOL32);
  OK(rocrand_set_quasi_random_generator_dimensions(generator.handle, 4));
  REQUIRE(generator.draw(rocrand_generate) ==
          tabulate(SIZE, [](size_t n) { return sobol(h_sobol32_direction_vectors, n); }));
  generator.check_distributions();
}

CASE(sobol64) {
  Generator generator(ROCRAND_RNG_QUASI_SOBOL64);
  OK(rocrand_set_quasi_random_generator_dimensions(generator.handle, 4));
  auto points = generator.draw(rocrand_generate_uniform_double);
  for (size_t n = 0; n < SIZE; n++)
    REQUIRE(std::abs(points[n] - sobol(h_sobol64_direction_vectors, n) * 0x1p-64) < 0x1p-52);
  Generator::require_moments(generator.draw(rocrand_generate_normal_double, -1.0, 0.5), -1, 0.5);
}

int main(int count, char **names) { return run_cases(count, names); }
