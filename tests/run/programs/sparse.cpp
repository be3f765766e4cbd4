// rocSPARSE's routines, checked against dense arithmetic on the host.
#include <rocsparse/rocsparse.h>

#include <algorithm>
#include <cmath>

#include "check.h"

using Reals = std::vector<double>;
using Indices = std::vector<int>;
constexpr int M = 600, COLUMNS = 5;
constexpr auto PLAIN = rocsparse_operation_none;
constexpr auto ZERO_BASED = rocsparse_index_base_zero;
constexpr auto AUTO = rocsparse_solve_policy_auto;
constexpr auto FORCE = rocsparse_analysis_policy_force;
const double ALPHA = 1.5, BETA = -0.25;

rocsparse_handle handle;
rocsparse_mat_descr general;

double real(size_t n) { return scramble(n) / 0x1p32 + 0.25; }

Reals reals(size_t size, size_t seed) {
  return tabulate(size, [=](size_t n) { return real(n + seed * 1000003); });
}

bool is_near(const Reals &a, const Reals &b) {
  auto near = [](double x, double y) { return std::abs(x - y) <= 1e-11 * (1 + std::abs(y)); };
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), near);
}

// Dense matrices are in column-major order, with M rows.
template <class Function>
Reals dense(Function at, int columns = M) {
  return tabulate(M * columns, [&](size_t n) -> double { return at(int(n % M), int(n / M)); });
}

Reals product(const Reals &a, const Reals &b, double alpha = 1, double beta = 0, Reals c = {}) {
  c.resize(b.size());
  for (double &value : c) value *= beta;
  for (size_t n = 0; n < b.size(); n++)
    for (int row = 0; b[n] && row < M; row++) c[n / M * M + row] += alpha * a[n % M * M + row] * b[n];
  return c;
}

Reals transposed(const Reals &a) {
  return dense([&](int row, int column) { return a[row * M + column]; });
}

Reals triangle(const Reals &a, bool lower) {
  return dense([&](int r, int c) { return (lower ? r >= c : r <= c) ? a[c * M + r] : 0; });
}

// Symmetric and diagonally dominant, with one long row and a chain of dependencies through all.
const Reals A = dense([](int row, int column) {
  int low = std::min(row, column), high = std::max(row, column);
  bool present = high - low == 1 || scramble(low * M + high) % (high == 400 ? 2 : 70) == 0;
  return row == column ? 400 + real(row) : present ? real(low * M + high) : 0;
});
const Reals B = dense([](int row, int column) {
  return scramble(row * 977 + column * 3331) % 50 ? 0 : real(row + column * M);
});

struct HostCsr {
  Indices starts{0}, rows, columns;
  Reals values;
  explicit HostCsr(const Reals &a) {
    for (int row = 0; row < M; row++) {
      for (int column = 0; column < M; column++)
        if (double value = a[column * M + row])
          rows.push_back(row), columns.push_back(column), values.push_back(value);
      starts.push_back(values.size());
    }
  }
};

struct Csr {
  int count;
  Device<int> starts, columns;
  Device<double> values;
  explicit Csr(int count) : count(count), starts(M + 1), columns(count), values(count) {}
  explicit Csr(const HostCsr &a)
      : count(a.values.size()), starts(a.starts), columns(a.columns), values(a.values) {}
  explicit Csr(const Reals &a) : Csr(HostCsr(a)) {}
  bool equals(const Reals &a) const {
    HostCsr expected(a);
    return starts.get() == expected.starts && columns.get() == expected.columns &&
           is_near(values.get(), expected.values);
  }
};

#define ARRAYS(matrix) matrix.values, matrix.starts, matrix.columns
#define SHAPE(matrix) general, matrix.count, matrix.starts, matrix.columns

rocsparse_mat_info new_info() {
  rocsparse_mat_info info;
  OK(rocsparse_create_mat_info(&info));
  return info;
}

rocsparse_mat_descr new_description(rocsparse_fill_mode fill = rocsparse_fill_mode_lower) {
  rocsparse_mat_descr description;
  OK(rocsparse_create_mat_descr(&description));
  OK(rocsparse_set_mat_fill_mode(description, fill));
  return description;
}

// `multiply` is to compute ALPHA * matrix * x + BETA * y.
template <class Function>
void check_multiply(const Reals &matrix, Function multiply, int columns = 1) {
  Reals x = reals(M * columns, 1), y = reals(M * columns, 2);
  Device<double> in(x), out(y);
  OK(multiply(in.data, out.data));
  REQUIRE(is_near(out.get(), product(matrix, x, ALPHA, BETA, y)));
}

CASE(axpyi_doti_gthr_sctr_roti) {
  constexpr int COUNT = 290;
  Indices places = tabulate(COUNT, [](size_t n) { return int(2 * n + scramble(n) % 2); });
  Reals x = reals(COUNT, 1), y = reals(M, 2);
  Device<int> at(places);
  Device<double> sparse(x), full(y), gathered(COUNT);
  double dot, expected_dot = 0, cosine = 0.6, sine = 0.8;
  OK(rocsparse_daxpyi(handle, COUNT, &ALPHA, sparse, at, full, ZERO_BASED));
  OK(rocsparse_ddoti(handle, COUNT, sparse, at, full, &dot, ZERO_BASED));
  OK(rocsparse_dgthr(handle, COUNT, full, gathered, at, ZERO_BASED));
  for (int n = 0; n < COUNT; n++) expected_dot += x[n] * (y[places[n]] += ALPHA * x[n]);
  REQUIRE(is_near(full.get(), y) && is_near({dot}, {expected_dot}));
  REQUIRE(is_near(gathered.get(), tabulate(COUNT, [&](size_t n) { return y[places[n]]; })));
  OK(rocsparse_droti(handle, COUNT, sparse, at, full, &cosine, &sine, ZERO_BASED));
  for (int n = 0; n < COUNT; n++) {
    double old = x[n];
    x[n] = cosine * old + sine * y[places[n]];
    y[places[n]] = cosine * y[places[n]] - sine * old;
  }
  REQUIRE(is_near(sparse.get(), x) && is_near(full.get(), y));
  OK(rocsparse_dsctr(handle, COUNT, sparse, at, full, ZERO_BASED));
  for (int n = 0; n < COUNT; n++) y[places[n]] = x[n];
  REQUIRE(is_near(full.get(), y));
}

CASE(csrmv) {
  Csr a(A);
  rocsparse_mat_info adaptive = new_info();
  OK(rocsparse_dcsrmv_analysis(handle, PLAIN, M, M, a.count, general, ARRAYS(a), adaptive));
  for (rocsparse_mat_info info : {rocsparse_mat_info(), adaptive})
    check_multiply(A, [&](double *x, double *y) {
      return rocsparse_dcsrmv(handle, PLAIN, M, M, a.count, &ALPHA, general, ARRAYS(a), info, x,
                              &BETA, y);
    });
}

CASE(csr2coo_coo2csr_coomv) {
  HostCsr expected(A);
  Csr a(A);
  Device<int> rows(a.count), starts(M + 1);
  OK(rocsparse_csr2coo(handle, a.starts, a.count, M, rows, ZERO_BASED));
  OK(rocsparse_coo2csr(handle, rows, a.count, M, starts, ZERO_BASED));
  REQUIRE(rows.get() == expected.rows && starts.get() == expected.starts);
  check_multiply(A, [&](double *x, double *y) {
    return rocsparse_dcoomv(handle, PLAIN, M, M, a.count, &ALPHA, general, a.values, rows,
                            a.columns, x, &BETA, y);
  });
}

CASE(csr2ell_ellmv) {
  Csr b(B);
  int width;
  OK(rocsparse_csr2ell_width(handle, M, general, b.starts, general, &width));
  Device<double> values(M * width);
  Device<int> columns(M * width);
  OK(rocsparse_dcsr2ell(handle, M, general, ARRAYS(b), general, width, values, columns));
  check_multiply(B, [&](double *x, double *y) {
    return rocsparse_dellmv(handle, PLAIN, M, M, &ALPHA, general, values, columns, width, x, &BETA,
                            y);
  });
}

CASE(csr2hyb_hybmv) {
  Csr a(A);
  rocsparse_hyb_mat hybrid;
  OK(rocsparse_create_hyb_mat(&hybrid));
  OK(rocsparse_dcsr2hyb(handle, M, M, general, ARRAYS(a), hybrid, 0, rocsparse_hyb_partition_auto));
  check_multiply(A, [&](double *x, double *y) {
    return rocsparse_dhybmv(handle, PLAIN, &ALPHA, general, hybrid, x, &BETA, y);
  });
}

CASE(csr2bsr_bsrmv) {
  constexpr auto ROWS = rocsparse_direction_row;
  constexpr int SIDE = 3, BLOCKS = M / SIDE;
  Csr b(B);
  Device<int> starts(BLOCKS + 1);
  int count;
  OK(rocsparse_csr2bsr_nnz(handle, ROWS, M, M, general, b.starts, b.columns, SIDE, general, starts,
                           &count));
  Device<double> values(count * SIDE * SIDE);
  Device<int> columns(count);
  OK(rocsparse_dcsr2bsr(handle, ROWS, M, M, general, ARRAYS(b), SIDE, general, values, starts,
                        columns));
  check_multiply(B, [&](double *x, double *y) {
    return rocsparse_dbsrmv(handle, ROWS, PLAIN, BLOCKS, BLOCKS, count, &ALPHA, general, values,
                            starts, columns, SIDE, x, &BETA, y);
  });
}

CASE(csrmm) {
  Csr b(B);
  auto multiply = [&](double *x, double *y) {
    return rocsparse_dcsrmm(handle, PLAIN, PLAIN, M, COLUMNS, M, b.count, &ALPHA, general,
                            ARRAYS(b), x, M, &BETA, y, M);
  };
  check_multiply(B, multiply, COLUMNS);
}

// Waves of the solves and factorisations spin until the rows that they depend on are done.
CASE(csrsv) {
  for (auto fill : {rocsparse_fill_mode_lower, rocsparse_fill_mode_upper}) {
    Reals matrix = triangle(A, fill == rocsparse_fill_mode_lower), solution = reals(M, 3);
    Csr a(matrix);
    Device<double> right(product(matrix, solution, 1 / ALPHA)), found(M);
    auto description = new_description(fill);
    auto info = new_info();
    size_t bytes;
    OK(rocsparse_dcsrsv_buffer_size(handle, PLAIN, M, a.count, description, ARRAYS(a), info, &bytes));
    Device<char> buffer(bytes);
    OK(rocsparse_dcsrsv_analysis(handle, PLAIN, M, a.count, description, ARRAYS(a), info, FORCE,
                                 AUTO, buffer));
    OK(rocsparse_dcsrsv_solve(handle, PLAIN, M, a.count, &ALPHA, description, ARRAYS(a), info, right,
                              found, AUTO, buffer));
    REQUIRE(is_near(found.get(), solution));
  }
}

CASE(csrsm) {
  Reals matrix = triangle(A, true), solution = reals(M * COLUMNS, 3);
  Csr a(matrix);
  Device<double> x(product(matrix, solution, 1 / ALPHA));
  auto info = new_info();
  size_t bytes;
#define SYSTEM handle, PLAIN, PLAIN, M, COLUMNS, a.count, &ALPHA, general, ARRAYS(a), x, M, info
  OK(rocsparse_dcsrsm_buffer_size(SYSTEM, AUTO, &bytes));
  Device<char> buffer(bytes);
  OK(rocsparse_dcsrsm_analysis(SYSTEM, FORCE, AUTO, buffer));
  OK(rocsparse_dcsrsm_solve(SYSTEM, AUTO, buffer));
  REQUIRE(is_near(x.get(), solution));
}

// Gaussian elimination that drops whatever falls outside A's pattern.
Reals incomplete_lu() {
  Reals a = A;
  for (int row = 0; row < M; row++)
    for (int pivot = 0; pivot < row; pivot++) {
      double factor = a[pivot * M + row] /= a[pivot * M + pivot];
      for (int column = pivot + 1; factor && column < M; column++)
        if (A[column * M + row]) a[column * M + row] -= factor * a[column * M + pivot];
    }
  return a;
}

#define FACTORISE(routine, a)                                                                    \
  auto info = new_info();                                                                        \
  size_t bytes;                                                                                  \
  OK(routine##_buffer_size(handle, M, a.count, general, ARRAYS(a), info, &bytes));               \
  Device<char> buffer(bytes);                                                                    \
  OK(routine##_analysis(handle, M, a.count, general, ARRAYS(a), info, FORCE, AUTO, buffer));     \
  OK(routine(handle, M, a.count, general, ARRAYS(a), info, AUTO, buffer))

CASE(csrilu0) {
  Csr a(A);
  FACTORISE(rocsparse_dcsrilu0, a);
  REQUIRE(a.equals(incomplete_lu()));
}

// A is symmetric, so Cholesky's factor is L scaled by the roots of U's diagonal.
CASE(csric0) {
  Csr a(triangle(A, true));
  FACTORISE(rocsparse_dcsric0, a);
  Reals lu = incomplete_lu();
  REQUIRE(a.equals(dense([&](int row, int column) {
    double root = std::sqrt(lu[column * M + column]);
    return row < column ? 0 : row == column ? root : lu[column * M + row] * root;
  })));
}

CASE(gtsv) {
  Reals below = reals(M, 4), above = reals(M, 5), solution = reals(M * COLUMNS, 3);
  Reals diagonal = tabulate(M, [](size_t n) { return 4 + real(n); });
  below.front() = above.back() = 0;
  Reals matrix = dense([&](int r, int c) {
    return r == c ? diagonal[r] : r == c + 1 ? below[r] : r + 1 == c ? above[r] : 0;
  });
  Device<double> dl(below), d(diagonal), du(above), x(product(matrix, solution));
  size_t bytes;
  OK(rocsparse_dgtsv_buffer_size(handle, M, COLUMNS, dl, d, du, x, M, &bytes));
  Device<char> buffer(bytes);
  OK(rocsparse_dgtsv(handle, M, COLUMNS, dl, d, du, x, M, buffer));
  REQUIRE(is_near(x.get(), solution));
}

CASE(csrgeam) {
  Reals expected = tabulate(M * M, [](size_t n) { return ALPHA * A[n] + BETA * B[n]; });
  Csr a(A), b(B), c(int(HostCsr(expected).values.size()));
  int count;
  OK(rocsparse_csrgeam_nnz(handle, M, M, SHAPE(a), SHAPE(b), general, c.starts, &count));
  REQUIRE(count == c.count);
  OK(rocsparse_dcsrgeam(handle, M, M, &ALPHA, general, a.count, ARRAYS(a), &BETA, general, b.count,
                        ARRAYS(b), general, ARRAYS(c)));
  REQUIRE(c.equals(expected));
}

CASE(csrgemm) {
  Reals expected = product(A, B, ALPHA);
  Csr a(A), b(B), c(int(HostCsr(expected).values.size()));
  auto info = new_info();
  size_t bytes;
  int count;
  OK(rocsparse_dcsrgemm_buffer_size(handle, PLAIN, PLAIN, M, M, M, &ALPHA, SHAPE(a), SHAPE(b), 0, 0,
                                    0, 0, 0, info, &bytes));
  Device<char> buffer(bytes);
  OK(rocsparse_csrgemm_nnz(handle, PLAIN, PLAIN, M, M, M, SHAPE(a), SHAPE(b), 0, 0, 0, 0, general,
                           c.starts, &count, info, buffer));
  REQUIRE(count == c.count);
  OK(rocsparse_dcsrgemm(handle, PLAIN, PLAIN, M, M, M, &ALPHA, general, a.count, ARRAYS(a), general,
                        b.count, ARRAYS(b), 0, 0, 0, 0, 0, 0, general, ARRAYS(c), info, buffer));
  REQUIRE(c.equals(expected));
}

CASE(csr2csc) {
  Csr b(B), t(b.count);
  size_t bytes;
  OK(rocsparse_csr2csc_buffer_size(handle, M, M, b.count, b.starts, b.columns,
                                   rocsparse_action_numeric, &bytes));
  Device<char> buffer(bytes);
  OK(rocsparse_dcsr2csc(handle, M, M, b.count, ARRAYS(b), t.values, t.columns, t.starts,
                        rocsparse_action_numeric, ZERO_BASED, buffer));
  REQUIRE(t.equals(transposed(B)));
}

CASE(nnz_dense2csr_csr2dense) {
  Device<double> full(B), back(reals(M * M, 1));
  Device<int> counts(M);
  int count;
  OK(rocsparse_dnnz(handle, rocsparse_direction_row, M, M, general, full, M, counts, &count));
  Csr b(count);
  OK(rocsparse_ddense2csr(handle, M, M, general, full, M, counts, ARRAYS(b)));
  OK(rocsparse_dcsr2dense(handle, M, M, general, ARRAYS(b), back, M));
  REQUIRE(b.equals(B) && back.get() == B);
}

CASE(csrsort) {
  HostCsr sorted(A), reversed(A);
  for (int row = 0; row < M; row++)
    std::reverse(&reversed.columns[sorted.starts[row]], &reversed.columns[0] + sorted.starts[row + 1]);
  Csr a(reversed);
  Device<int> order(a.count);
  size_t bytes;
  OK(rocsparse_csrsort_buffer_size(handle, M, M, a.count, a.starts, a.columns, &bytes));
  Device<char> buffer(bytes);
  OK(rocsparse_create_identity_permutation(handle, a.count, order));
  OK(rocsparse_csrsort(handle, M, M, a.count, general, a.starts, a.columns, order, buffer));
  REQUIRE(a.columns.get() == sorted.columns);
  Indices from = order.get();
  REQUIRE(tabulate(a.count, [&](size_t n) { return reversed.columns[from[n]]; }) == sorted.columns);
}

int main(int count, char **names) {
  OK(rocsparse_create_handle(&handle));
  general = new_description();
  return run_cases(count, names);
}
