// Prints this machine's memory bandwidth and its rate of reading rows in random order, in bytes a
// second, and its f32 FMA peak in operations a second, on all the threads that OpenMP is given.
// Each is the best of several tries. It uses none of Supple's kernels, as the roofs in a report do,
// since it is what they are judged against.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#ifdef __AVX512F__
enum { lanes = 16 };
#else
enum { lanes = 8 };
#endif
typedef float Vector __attribute__((vector_size(4 * lanes)));
enum { tries = 9, sums = 12, turns = 10000000, floats = 1 << 25 };
enum { row_floats = 128, rows = floats / row_floats, rows_ahead = 16 };

static double time_update(float* to, const float* from) {
  const double start = omp_get_wtime();
#pragma omp parallel for
  for (long i = 0; i < floats; ++i) to[i] = from[i] + 1;
  return omp_get_wtime() - start;
}

static double time_random_rows(const float* table, const int* order) {
  const double start = omp_get_wtime();
#pragma omp parallel
  {
    Vector sum = {0};
#pragma omp for
    for (long i = 0; i < rows; ++i) {
      const float* row = table + (long)order[i] * row_floats;
      const float* later = table + (long)order[(i + rows_ahead) % rows] * row_floats;
      for (int line = 0; line < row_floats; line += 16) {
        __builtin_prefetch(later + line);
        sum += *(const Vector*)(row + line);
      }
    }
    __asm__ volatile("" : : "v"(sum));
  }
  return omp_get_wtime() - start;
}

static double time_products(void) {
  const double start = omp_get_wtime();
#pragma omp parallel
  {
    Vector sum[sums] = {0};
    const Vector x = {1};
    for (long turn = 0; turn < turns; ++turn) {
#pragma GCC unroll 12
      for (int i = 0; i < sums; ++i)
        __asm__ volatile("vfmadd231ps %1, %1, %0" : "+v"(sum[i]) : "v"(x));
    }
  }
  return omp_get_wtime() - start;
}

int main(void) {
  // NumPy asks for huge pages for the arrays that the kernels are timed on.
  enum { huge_page = 1 << 21 };
  static _Alignas(huge_page) float from[floats], to[floats];
  static int order[rows];
  madvise(from, sizeof from, MADV_HUGEPAGE);
  madvise(to, sizeof to, MADV_HUGEPAGE);
  for (int i = 0; i < rows; ++i) {
    const long other = random() % (i + 1);
    order[i] = order[other];
    order[other] = i;
  }
  for (long i = 0; i < floats; ++i) from[i] = to[i] = 1;
  double best[] = {1e9, 1e9, 1e9};
  for (int i = 0; i < tries; ++i) {
    const double times[] = {time_update(to, from), time_random_rows(from, order), time_products()};
    for (int kind = 0; kind < 3; ++kind)
      best[kind] = times[kind] < best[kind] ? times[kind] : best[kind];
  }
  printf("%g %g %g\n", 2.0 * sizeof from / best[0], sizeof from / best[1],
         2.0 * lanes * sums * turns * omp_get_max_threads() / best[2]);
  return to[1] != 2;
}
