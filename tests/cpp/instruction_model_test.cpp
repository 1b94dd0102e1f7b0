// The kernels for dot products and for AMX, run on any CPU with a scalar model in place of those
// instructions. The model follows the pseudocode of Intel's manual, and faults where the CPU would.
//
// This file is compiled as the AVX2 microkernels are.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstring>

#include "kernels/gemm/formats/bf16.h"
#include "kernels/gemm/formats/int4.h"
#include "kernels/gemm/formats/int8.h"
#include "support.h"

namespace supple::HWY_NAMESPACE {
namespace {

float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x; }

/// The product of the even or the odd halves of two words, added to `sum`.
float add_half(float sum, std::uint32_t x, std::uint32_t y, int half) {
  const auto value = [&](std::uint32_t word) {
    return flushed(std::bit_cast<float>(word >> (16 * half) << 16));
  };
  return flushed(std::fma(value(x), value(y), flushed(sum)));
}

struct Model {
  static void add_pairs(Vector& sum, Vector x, Vector y) {
    auto sums = std::bit_cast<std::array<float, lanes>>(sum);
    const auto xs = std::bit_cast<std::array<std::uint32_t, lanes>>(x);
    const auto ys = std::bit_cast<std::array<std::uint32_t, lanes>>(y);
    for (int i = 0; i < lanes; ++i)
      sums[i] = add_half(add_half(sums[i], xs[i], ys[i], 1), xs[i], ys[i], 0);
    sum = std::bit_cast<Vector>(sums);
  }

  static void configure(const TileShapes& given) {
    EXPECT_EQ(given.palette, 1);
    for (int tile = 0; tile < 16; ++tile) {
      EXPECT_LE(given.rows[tile], tile < 8 ? 16 : 0);
      EXPECT_LE(given.row_bytes[tile], tile < 8 ? 64 : 0);
    }
    shapes = given;
    std::memset(tiles, 0, sizeof tiles);
  }

  static void release() { shapes = {.palette = 0}; }

  template <int Tile>
  static void clear() {
    EXPECT_GT(shapes.rows[Tile], 0);
    std::memset(tiles[Tile], 0, sizeof tiles[Tile]);
  }

  template <int Tile>
  static void load(const void* from, int64_t row_bytes) {
    clear<Tile>();
    for (int row = 0; row < shapes.rows[Tile]; ++row)
      std::memcpy(tiles[Tile][row], static_cast<const char*>(from) + row * row_bytes,
                  shapes.row_bytes[Tile]);
  }

  template <int Tile>
  static void store(void* to, int64_t row_bytes) {
    for (int row = 0; row < shapes.rows[Tile]; ++row)
      std::memcpy(static_cast<char*>(to) + row * row_bytes, tiles[Tile][row],
                  shapes.row_bytes[Tile]);
  }

  template <int Sums, int Left, int Right>
  static void add_tiles() {
    ASSERT_EQ(shapes.rows[Sums], shapes.rows[Left]);
    ASSERT_EQ(shapes.row_bytes[Sums], shapes.row_bytes[Right]);
    ASSERT_EQ(shapes.row_bytes[Left] / 4, shapes.rows[Right]);
    for (int m = 0; m < shapes.rows[Sums]; ++m) {
      for (int n = 0; n < shapes.row_bytes[Sums] / 4; ++n) {
        float halves[2] = {};
        for (int k = 0; k < 2 * shapes.rows[Right]; ++k)
          halves[k % 2] =
              add_half(halves[k % 2], tiles[Left][m][k / 2], tiles[Right][k / 2][n], k % 2);
        const float sum = std::bit_cast<float>(tiles[Sums][m][n]) + (halves[0] + halves[1]);
        tiles[Sums][m][n] = std::bit_cast<std::uint32_t>(flushed(sum));
      }
    }
  }

  static inline TileShapes shapes;
  static inline std::uint32_t tiles[8][16][16];
};

/// The same tiles, for unsigned bytes on the left and signed ones on the right.
struct ByteModel : Model {
  static std::uint32_t add_word(std::uint32_t sum, std::uint32_t x, std::uint32_t y) {
    for (int shift = 0; shift < 32; shift += 8)
      sum += static_cast<std::uint8_t>(x >> shift) * static_cast<std::int8_t>(y >> shift);
    return sum;
  }

  static void add_quads(Vector& sum, Vector x, Vector y) {
    using Words = std::array<std::uint32_t, lanes>;
    auto sums = std::bit_cast<Words>(sum);
    for (int i = 0; i < lanes; ++i)
      sums[i] = add_word(sums[i], std::bit_cast<Words>(x)[i], std::bit_cast<Words>(y)[i]);
    sum = std::bit_cast<Vector>(sums);
  }

  template <int Sums, int Left, int Right>
  static void add_tiles() {
    ASSERT_EQ(shapes.rows[Sums], shapes.rows[Left]);
    for (int m = 0; m < shapes.rows[Sums]; ++m) {
      for (int i = 0; i < 16 * shapes.rows[Right]; ++i)
        tiles[Sums][m][i % 16] =
            add_word(tiles[Sums][m][i % 16], tiles[Left][m][i / 16], tiles[Right][i / 16][i % 16]);
    }
  }
};

void expect_byte_products(void (*kernel)(const PanelProduct&)) {
  test::Random random(0);
  for (int round = 0; round < 30; ++round) {
    const int64_t rows = random.between(1, 40);
    const int64_t columns = random.between(1, panel_width);
    const int64_t depth = 4 * random.between(1, 40);
    const Tensor a = test::random_tensor(random, DType::u8, {rows, depth}, true);
    const Tensor b = test::random_tensor(random, DType::i8, {depth / 4, panel_width, 4}, true);
    const Tensor c = test::random_tensor(random, DType::i32, {rows, columns});
    std::vector<double> expected = test::values_of(c);
    const std::vector<double> right = test::values_of(b);
    for (int64_t i = 0; i < rows * columns * depth; ++i) {
      const auto [place, k] = std::div(i, depth);
      const int64_t row = place / columns;
      const double left = a.data<std::uint8_t>()[row * depth + k];
      const int64_t word = k / 4 * panel_width + place % columns;
      expected[place] += left * right[word * 4 + k % 4];
    }
    kernel({a.data(), depth, 4, b.data(), panel_width, c.data<float>(), columns, rows, columns,
            depth, true});
    EXPECT_EQ(test::values_of(c), expected);
  }
}

TEST(InstructionModel, DotProductsAndTilesOfBytes) {
  expect_byte_products(multiply<DotQuads<ByteModel>>);
  expect_byte_products(multiply_by_tiles<ByteModel, DotQuads<ByteModel>>);
}

/// The codes are at the ends of their ranges half of the time, and all the sums are exact.
template <class Codes>
void expect_block_products() {
  constexpr int64_t rows = 7;
  constexpr int64_t depth = 64;
  constexpr int64_t columns = 2 * panel_width;
  test::Random random(0);
  const auto code = [&](int64_t low, int64_t high) {
    return random.one_in(2) ? random.pick<int64_t>({low, high}) : random.between(low, high);
  };
  std::vector<std::int8_t> a(rows * depth);
  std::vector<float> a_sums(rows * 2);
  for (int64_t i = 0; i < rows * depth; ++i) {
    a[i] = static_cast<std::int8_t>(i < depth ? 127 : code(-127, 127));
    a_sums[i / 32] += static_cast<float>(a[i]);
  }
  std::vector<std::uint8_t> b(depth * columns);
  std::vector<float> expected(rows * columns);
  for (int64_t i = 0; i < depth * columns; ++i) {
    const auto [column, k] = std::div(i, depth);
    const int64_t high = Codes::quads == 2 ? 7 : 127;
    const int64_t weight = column == 0 ? high : code(-high - 1, high);
    const int64_t line = (column / panel_width * depth + k) / 4;
    b[(line / Codes::quads * panel_width + column % panel_width) * 4 + k % 4] |=
        static_cast<std::uint8_t>((weight + Codes::middle) * (line % Codes::quads == 0 ? 1 : 16));
    for (int64_t row = 0; row < rows; ++row)
      expected[row * columns + column] += static_cast<float>(a[row * depth + k] * weight);
  }
  const std::vector<float> ones(2 * columns, 1);
  std::vector<float> c(rows * columns);
  multiply_blocks<Codes>({a.data(),
                          ones.data(),
                          a_sums.data(),
                          {.codes = b.data(), .scales = ones.data(), .block_terms = 32},
                          2,
                          c.data(),
                          columns,
                          rows,
                          columns});
  EXPECT_EQ(c, expected);
}

TEST(InstructionModel, BlocksAreSummedExactly) {
  expect_block_products<ByteCodes<ByteModel, 128>>();
  expect_block_products<NibbleCodes<ByteModel>>();
  expect_block_products<PlainCodes>();
  expect_block_products<ShortNibbleSums>();
}

void expect_products(void (*kernel)(const PanelProduct&), int64_t width, int64_t depth_unit = 2) {
  test::Random random(0);
  for (int round = 0; round < 60; ++round) {
    const int64_t rows = random.between(1, 70);
    const int64_t columns = random.between(1, width);
    const int64_t depth = depth_unit * random.between(1, 100 / depth_unit);
    SCOPED_TRACE(strformat("{} x {} x {}", rows, depth, columns));
    // The left operand ends with its last row, so a sanitizer sees any read beyond that.
    const Tensor a = test::random_tensor(random, DType::bf16, {rows, depth});
    const Tensor b = test::random_tensor(random, DType::bf16, {depth / 2, width, 2});
    const Tensor bias = test::random_tensor(random, DType::f32, {columns});
    const Tensor c = test::random_tensor(random, DType::f32, {rows + 1, columns + 1});
    const Finish finish{bias.data<float>(), -30};
    const PanelProduct job{a.data(),
                           2 * depth,
                           4,
                           b.data(),
                           width,
                           c.data<float>(),
                           columns + 1,
                           rows,
                           columns,
                           depth,
                           random.one_in(2),
                           random.one_in(2) ? b.data() : nullptr,
                           random.one_in(2) ? &finish : nullptr};
    std::vector<double> expected = test::values_of(c);
    const std::vector<double> left = test::values_of(a);
    const std::vector<double> right = test::values_of(b);
    for (int64_t i = 0; i < rows * columns; ++i) {
      const auto [row, column] = std::div(i, columns);
      double& sum = expected[row * (columns + 1) + column];
      if (!job.accumulate) sum = 0;
      for (int64_t k = 0; k < depth; ++k)
        sum += left[row * depth + k] * right[(k / 2 * width + column) * 2 + k % 2];
      if (job.finish != nullptr) sum = std::max<double>(sum + finish.bias[column], finish.low);
    }
    kernel(job);
    EXPECT_EQ(test::difference(c, test::tensor(DType::f32, c.shape(), expected), 1e-6), "");
  }
}

TEST(InstructionModel, DotProductsOfPairs) {
  expect_products(multiply<DotPairs<Model>>, panel_width);
}

TEST(InstructionModel, Tiles) {
  expect_products(multiply_by_tiles<Model, DotPairs<Model>>, panel_width);
  // AMX goes with panels of 64 columns, which are too wide for these vectors to sum any remainder.
  expect_products(multiply_by_tiles<Model, DotPairs<Model>>, 64, 32);
  EXPECT_EQ(Model::shapes.palette, 0);
}

}  // namespace
}  // namespace supple::HWY_NAMESPACE
