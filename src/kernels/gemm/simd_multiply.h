// The register-blocked product of some rows with one panel, for any weight format.
//
// A format's arithmetic is a struct that says how to take one word of each column of the panel:
//
//   word_terms, word_bytes    the terms in a word, and its size
//   parts, left_words         in how many steps, and with how many 32-bit words of the left operand
//   load(words, part)         the right vector of a step
//   left(word, part)          its left vector, from a word in each lane
//   add(sum, left, right)     adds their products to a vector of sums
//   combine(sum, other)       adds two vectors of sums
#pragma once

#include "kernels/microkernels.h"
#include "kernels/simd/vectors.h"

namespace supple::HWY_NAMESPACE {

inline constexpr int64_t panel_width = panel_width_of(Isa::SUPPLE_ISA);
inline constexpr int panel_vectors = panel_width / lanes;

/// The steps of depth in one turn of the main loop.
inline constexpr int unrolled = 4;
inline constexpr int64_t steps_ahead = 6;
inline constexpr int64_t cache_line = 64;
template <class Arithmetic>
inline constexpr int lines_per_turn = unrolled * panel_width * Arithmetic::word_bytes / cache_line;

/// The share of the next panel that one tile fetches: `step` bytes in each turn.
struct Prefetch {
  const char* next;
  int64_t step;
};

/// `last` is the number of columns in a row's last vector.
template <class Arithmetic, int Rows, int Vectors>
HWY_INLINE void write_tile(const PanelProduct& job, Vector (&sums)[Rows][Vectors],
                           int64_t first_row, int64_t last) {
  const int64_t stride = job.c_stride;
  float* const c = job.c + first_row * stride;
  int64_t counts[Vectors];
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) counts[v] = v + 1 == Vectors ? last : lanes;
  if (job.accumulate) {
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Vectors; ++i) {
      const int v = i % Vectors;
      Vector& sum = sums[i / Vectors][v];
      sum = Arithmetic::combine(sum, load_up_to(c + i / Vectors * stride + v * lanes, counts[v]));
    }
  }
  if (job.finish != nullptr) {
    const float* biases = job.finish->bias;
    const Clamp clamp(*job.finish);
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      const Vector bias =
          biases != nullptr ? load_up_to(biases + v * lanes, counts[v]) : hn::Zero(floats);
#pragma GCC unroll 8
      for (int row = 0; row < Rows; ++row) sums[row][v] = clamp(sums[row][v] + bias);
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) {
    const int v = i % Vectors;
    store_up_to(sums[i / Vectors][v], c + i / Vectors * stride + v * lanes, counts[v]);
  }
}

/// `Lines` is how many cache lines it prefetches in each turn.
template <class Arithmetic, int Rows, int Vectors, int Lines>
HWY_NOINLINE void multiply_tile(const PanelProduct& job, int64_t first_row, Prefetch prefetch) {
  constexpr int parts = Arithmetic::parts;
  constexpr int words = Arithmetic::left_words;
  constexpr int64_t vector_bytes = lanes * Arithmetic::word_bytes;
  Vector sums[Rows][Vectors];
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = hn::Zero(floats);

  // Two pointers reach all six rows with the scaled addressing that x86 has.
  int64_t row_bytes = job.a_row_bytes;
  const char* upper = static_cast<const char*>(job.a) + first_row * row_bytes;
  const char* lower = upper + 3 * row_bytes;
  const char* b = static_cast<const char*>(job.b);
  const auto step = [&](int64_t a_offset, int64_t a_step,
                        int64_t b_offset) __attribute__((always_inline)) {
#pragma GCC unroll 2
    for (int part = 0; part < parts; ++part) {
      Vector b_row[Vectors];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v)
        b_row[v] = Arithmetic::load(b + b_offset + v * vector_bytes, part);
#pragma GCC unroll 8
      for (int row = 0; row < Rows; ++row) {
        pin(row_bytes);
        float word = 0;
        __builtin_memcpy(
            &word,
            (row < 3 ? upper : lower) + row % 3 * row_bytes + a_offset + part % words * a_step, 4);
        const Vector factor = Arithmetic::left(hn::Set(floats, word), part);
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) Arithmetic::add(sums[row][v], factor, b_row[v]);
      }
    }
  };
  const auto advance = [&](int64_t a_bytes, int64_t b_bytes) __attribute__((always_inline)) {
    upper += a_bytes;
    lower += a_bytes;
    b += b_bytes;
    pin(upper);
    pin(lower);
  };

  // With constant strides the loop has almost no other instructions to compete with its FMAs.
  constexpr int64_t whole_lines = (Vectors * vector_bytes + cache_line - 1) / cache_line;
  const int64_t a_step = job.a_step_bytes;
  const int64_t b_step = job.b_stride * Arithmetic::word_bytes;
  const int64_t width = Vectors == panel_vectors ? Vectors * vector_bytes : b_step;
  int64_t left = job.depth / Arithmetic::word_terms;
  if constexpr (Arithmetic::word_bytes == 4 && Arithmetic::word_terms == 1 && Lines == 0) {
    if (const std::int32_t* offset = job.a_offsets) {
#pragma GCC unroll 2
      for (; left > 0; --left, b += b_step) step(4L * *offset++, 0, 0);
    }
  }
  if (a_step == 4 && b_step == width) {
    for (; left >= unrolled; left -= unrolled, advance(4L * words * unrolled, unrolled * width)) {
#pragma GCC unroll 4
      for (int64_t k = 0; k < unrolled; ++k) {
#pragma GCC unroll 4
        for (int64_t line = k; line < Lines; line += unrolled) {
          __builtin_prefetch(prefetch.next + line * cache_line, 0, 2);
        }
        // The panel is in the level-2 cache, from which the hardware alone fetches it too late.
#pragma GCC unroll 4
        for (int64_t line = 0; line < whole_lines; ++line) {
          __builtin_prefetch(b + (k + steps_ahead) * width + line * cache_line);
        }
        step(4L * words * k, 4, k * width);
      }
      if constexpr (Lines > 0) prefetch.next += prefetch.step;
    }
  }
  for (; left > 0; --left, advance(words * a_step, b_step)) step(0, a_step, 0);

  const int64_t last = job.columns - (Vectors - 1) * lanes;
  last >= lanes ? write_tile<Arithmetic>(job, sums, first_row, lanes)
                : write_tile<Arithmetic>(job, sums, first_row, last);
}

template <class Arithmetic, int Vectors, int Lines, int Rows = tile_rows>
HWY_INLINE void multiply_rows(const PanelProduct& job, int64_t first, int64_t rows,
                              Prefetch prefetch) {
  if (rows == Rows) {
    multiply_tile<Arithmetic, Rows, Vectors, Lines>(job, first, prefetch);
  } else if constexpr (Rows > 1) {
    multiply_rows<Arithmetic, Vectors, Lines, Rows - 1>(job, first, rows, prefetch);
  }
}

/// Cuts the rows into tiles of nearly equal height, which share the prefetching equally.
template <class Arithmetic, int Vectors, int Lines>
void multiply_tiles(const PanelProduct& job, int64_t tiles) {
  constexpr int all_lines = lines_per_turn<Arithmetic>;
  if constexpr (Lines > 1) {
    if (Lines / 2 * tiles >= all_lines)
      return multiply_tiles<Arithmetic, Vectors, Lines / 2>(job, tiles);
  }
  Prefetch prefetch{static_cast<const char*>(job.next_b),
                    Lines > 0 ? quotient(all_lines * cache_line + tiles - 1, tiles) : 0};
  const int64_t turns = job.depth / Arithmetic::word_terms / unrolled;
  const int64_t height = quotient(job.rows, tiles);
  const int64_t taller = job.rows - height * tiles;
  for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    const int64_t rows = tile < taller ? height + 1 : height;
    multiply_rows<Arithmetic, Vectors, Lines>(job, row, rows, prefetch);
    row += rows;
    if constexpr (Lines > 0) prefetch.next += prefetch.step * turns;
  }
}

template <class Arithmetic, int Vectors = panel_vectors>
void multiply(const PanelProduct& job) {
  if constexpr (Vectors > 1) {
    if (job.columns <= (Vectors - 1) * lanes) return multiply<Arithmetic, Vectors - 1>(job);
  }
  const int64_t tiles = (job.rows + tile_rows - 1) / tile_rows;
  if constexpr (Vectors == panel_vectors) {
    if (job.next_b != nullptr)
      return multiply_tiles<Arithmetic, Vectors, lines_per_turn<Arithmetic>>(job, tiles);
  }
  multiply_tiles<Arithmetic, Vectors, 0>(job, tiles);
}

/// `TileKernel::multiply_pair`. The hardware fetches two streams best when it is left alone.
template <class Arithmetic, int Rows = max_paired_rows>
void multiply_pair(const PanelProduct& job, int64_t gap) {
  if constexpr (Rows > 1) {
    if (job.rows < Rows) return multiply_pair<Arithmetic, Rows - 1>(job, gap);
  }
  static_assert(Arithmetic::word_terms == 1);
  constexpr int vectors = 2 * panel_vectors;
  constexpr int64_t vector_bytes = lanes * Arithmetic::word_bytes;
  Vector sums[Rows][vectors];
#pragma GCC unroll 16
  for (int i = 0; i < Rows * vectors; ++i) sums[i / vectors][i % vectors] = hn::Zero(floats);
  const char* a = static_cast<const char*>(job.a);
  const char* b = static_cast<const char*>(job.b);
  const int64_t a_row_bytes = job.a_row_bytes;
  const int64_t a_step = job.a_step_bytes;
  const int64_t end = job.depth * panel_vectors * vector_bytes;
#pragma GCC unroll 2
  for (int64_t line = 0; line < end; line += panel_vectors * vector_bytes, a += a_step) {
    Vector b_row[vectors];
#pragma GCC unroll 8
    for (int v = 0; v < vectors; ++v) {
      const int64_t offset = line + v / panel_vectors * gap + v % panel_vectors * vector_bytes;
      b_row[v] = Arithmetic::load(b + offset, 0);
    }
#pragma GCC unroll 2
    for (int row = 0; row < Rows; ++row) {
      const Vector factor = hn::Set(floats, *reinterpret_cast<const float*>(a + row * a_row_bytes));
#pragma GCC unroll 8
      for (int v = 0; v < vectors; ++v) Arithmetic::add(sums[row][v], factor, b_row[v]);
    }
  }
  write_tile<Arithmetic>(job, sums, 0, lanes);
}

/// The arithmetic of f32, for weights that are one float each and are widened as they are loaded.
template <DType Type>
struct FloatWords {
  static constexpr int word_terms = 1;
  static constexpr int word_bytes = sizeof(Stored<Type>);
  static constexpr int parts = 1;
  static constexpr int left_words = 1;

  static HWY_INLINE Vector load(const char* words, int /*part*/) {
    return widen_up_to<Type>(reinterpret_cast<const Stored<Type>*>(words));
  }
  static HWY_INLINE Vector left(Vector word, int /*part*/) { return word; }
  static HWY_INLINE void add(Vector& sum, Vector x, Vector y) { add_product(sum, x, y); }
  static HWY_INLINE Vector combine(Vector sum, Vector other) { return sum + other; }
};

/// Widening in registers takes slots from the products, and is repeated for each tile of rows.
inline constexpr int64_t max_widening_rows = 3 * tile_rows;

/// `FormatKernels::unpack`, by an arithmetic whose loads give f32.
template <class Arithmetic>
void unpack(const void* panel, int64_t terms, float* to) {
  const char* words = static_cast<const char*>(panel);
  for (int64_t term = 0; term < terms; term += Arithmetic::word_terms) {
#pragma GCC unroll 4
    for (int v = 0; v < panel_vectors; ++v, words += lanes * Arithmetic::word_bytes) {
      for (int part = 0; part < Arithmetic::parts; ++part) {
        hn::StoreU(Arithmetic::load(words, part), floats,
                   to + (term + part) * panel_width + v * lanes);
      }
    }
  }
}

}  // namespace supple::HWY_NAMESPACE
