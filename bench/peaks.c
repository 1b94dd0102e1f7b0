// Prints this machine's memory bandwidth in bytes a second and its f32 FMA peak in operations a
// second, on all the threads that OpenMP is given. Each is the best of several tries. It uses
// none of Supple's kernels, as the roofs in a report do, since it is what they are judged against.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __AVX512F__
enum { lanes = 16 };
#else
enum { lanes = 8 };
#endif
typedef float Vector __attribute__((vector_size(4 * lanes)));
enum { tries = 9, sums = 12, turns = 10000000, floats = 1 << 25 };

static double time_update(float* to, const float* from) {
  const double start = omp_get_wtime();
#pragma omp parallel for
  for (long i = 0; i < floats; ++i) to[i] = from[i] + 1;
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
  float* from = malloc(floats * sizeof(float));
  float* to = malloc(floats * sizeof(float));
  if (from == NULL || to == NULL) return 1;
  for (long i = 0; i < floats; ++i) from[i] = to[i] = 1;
  double update = 1e9;
  double products = 1e9;
  for (int i = 0; i < tries; ++i) {
    const double times[] = {time_update(to, from), time_products()};
    update = times[0] < update ? times[0] : update;
    products = times[1] < products ? times[1] : products;
  }
  printf("%g %g\n", 2.0 * floats * sizeof(float) / update,
         2.0 * lanes * sums * turns * omp_get_max_threads() / products);
  return to[1] != 2;
}
