// Inference, the text form and the interpreter. Python's tests compare them with outside oracles.
#include <gmock/gmock.h>

#include "base/files.h"
#include "ir/index_map.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "support.h"
#include "sym/context.h"

namespace supple::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Graph graph_of(const std::string& inputs, const std::string& body) {
  return parse(strformat("graph({}) {{\n{}\n}}", inputs, body), "t.sir");
}

/// The output types, and then the checks.
std::string inferred(const std::string& inputs, const std::string& body) {
  const Graph graph = graph_of(inputs, body);
  std::string text = join(graph.outputs(), ", ",
                          [](const Output& output) { return to_string(output.value.type()); });
  for (const sym::Check& check : graph.checks()) text += "; " + to_string(check.constraint);
  return text;
}

std::string refusal(const std::string& inputs, const std::string& body) {
  return error_of([&] { graph_of(inputs, body); });
}

TEST(Inference, RecordsWhatItCannotProve) {
  EXPECT_EQ(inferred("%x: f32[b, n, 8], %y: f32[8]", "return add %x, %y"), "f32[b, n, 8]");
  EXPECT_EQ(inferred("%x: f32[m, k], %y: f32[j, 4]", "return matmul %x, %y"), "f32[m, 4]; k == j");
  EXPECT_EQ(inferred("%x: f32[n], %y: f32[m]", "return add %x, %y"),
            "f32[broadcast(n, m)]; n expands broadcast(n, m); m expands broadcast(n, m)");
  EXPECT_EQ(inferred("%x: f32[n], %y: f32[4]", "return add %x, %y"), "f32[4]; n expands 4");
  EXPECT_EQ(inferred("%x: f32[n], %y: f32[min(n, 512)]", "return add %x, %y"), "f32[n]; n <= 512");
  EXPECT_EQ(inferred("%x: f32[n]", "return reshape %x, shape=[n//4, 4]"),
            "f32[n//4, 4]; n == 4*(n//4)");
  EXPECT_EQ(inferred("%x: f32[n, 2], %y: i64[m, 2]", "return cat %x, %y, axis=-2"),
            "f32[n + m, 2]");
}

TEST(Inference, HandlesScalarsListsAndSeveralResults) {
  EXPECT_EQ(inferred("%x: u8[3], %k: i64", "return mul %x, %k"), "u8[3]");
  EXPECT_EQ(inferred("%k: i64", "return div %k, 2"), "f64");
  EXPECT_EQ(inferred("%k: i64", "return iota size=2*k"), "i64[2*k]; 0 <= 2*k");
  EXPECT_EQ(inferred("%x: f16[n, 8]", "return layer_norm %x, axis=1, epsilon=0.1"),
            "f16[n, 8], f32[n, 1], f32[n, 1]");
  EXPECT_EQ(inferred("%x: f32[n, 8]", "return unbind %x, axis=0"), "list(n, f32[8])");
  EXPECT_EQ(inferred("%x: f32[7]", "%l = split %x, axis=0, size=3\nreturn unpack %l, size=3"),
            "f32[3], f32[3], f32[1]");
}

TEST(Inference, KeepsDevicesApart) {
  EXPECT_EQ(inferred("%x: f32[2]@cuda:1, %y: f32[]", "return add %y, %x"), "f32[2]@cuda:1");
  EXPECT_EQ(refusal("%x: f32[2]@cuda:1, %y: f32[2]", "return add %x, %y"),
            "t.sir:2: add: f32[2]@cuda:1 is on cuda:1 but f32[2] is on cpu");
}

TEST(Inference, ErrorsNameThePlaceTheOpAndTheValues) {
  EXPECT_EQ(refusal("%x: f32[8, 64], %y: f32[32, 16]", "\nreturn matmul %x, %y"),
            "t.sir:3: matmul: cannot contract f32[8, 64] with f32[32, 16]: 64 != 32");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"add %x, %i", "add: cannot broadcast [2, 3] with [4]"},
      {"reshape %x, shape=[7]", "cannot view f32[2, 3] as f32[7]: 6 != 7"},
      {"permute %x, axes=[0, 0]", "[0, 0] is not an order of the axes of f32[2, 3]"},
      {"slice %x, axis=1, start=2, size=2", "2 elements from 2 run off axis 1 of f32[2, 3]"},
      {"softmax %x, axis=2", "axis 2 is out of range for rank 2"},
      {"bit_and %x, %x", "cannot take f32[2, 3] and f32[2, 3]"},
      {"gather %i, %x, axis=0", "indices must be integers, not f32[2, 3]"},
      {"where %x, %x, %x", "the condition must be bool"},
      {"exp %x, %x", "takes 1 operands, not 2"},
      {"add %x", "the operand `y` is missing"},
      {"item %x, start=0", "the operand `list` cannot be f32[2, 3]"},
      {"softmax %x", "the attribute `axis` is missing"},
      {"exp %x, axis=1", "there is no attribute \"axis\""},
      {"exq %x", "expected a number"},
      {"exp %nothing", "%nothing is not defined"},
      {"iota size=stranger", "no input gives the size stranger its value"},
      {"constant value=i8[2]{1, 300}", "300 does not fit in i8"},
      {"constant value=f32[99] file \"../secret\"", "is not a file in the graph's folder"},
  };
  for (const auto& [statement, message] : cases) {
    EXPECT_THAT(refusal("%x: f32[2, 3], %i: i64[4]", "return " + statement), HasSubstr(message));
  }
}

constexpr std::string_view everything = R"sir(sir 1
graph(%"a b\"\x0a": f32["n\\", 2], %k: i64, %"0": bool) {
  require 1 <= "n\\" at "why"
  %0 = constant value=f32[2]{-0.0, nan} at "here"  // f32[2]
  %1 = add %"a b\"\x0a", %0 at "there"  // f32["n\\", 2]
  %2, %3, %4 = layer_norm %1, none, %0, axis=1, epsilon=1e-05 at "norm"  // f32["n\\", 2], f32["n\\", 1], f32["n\\", 1]
  %5 = if %"0", %2, graph(%x: f32["n\\", 2]) {
    %6 = mul %x, -inf at "then"  // f32["n\\", 2]
    return %6
  }, graph(%x: f32["n\\", 2]) {
    return %x
  } at "branch"  // f32["n\\", 2]
  return "the result": %5, %4
}
)sir";

TEST(Text, PrintsWhatItParsed) {
  EXPECT_EQ(print(parse(everything), {.origins = true}), everything);
}

TEST(Text, TakesWindowsLineEndsAndAByteOrderMark) {
  std::string text = "\xef\xbb\xbf";
  for (const char c : everything) text += c == '\n' ? "\r\n" : std::string(1, c);
  EXPECT_EQ(print(parse(text), {.origins = true}), everything);
}

TEST(Text, EveryTruncationIsAnError) {
  for (size_t length = 0; length + 1 < everything.size(); ++length) {
    EXPECT_THAT(error_of([&] { parse(everything.substr(0, length)); }),
                testing::StartsWith("<text>:"))
        << length;
  }
}

TEST(Text, RefusesNewerVersionsAndDeepNesting) {
  EXPECT_THAT(error_of([] { parse("sir 2 graph() { return 1 }"); }), HasSubstr("version 2"));
  EXPECT_THAT(refusal("%x: f32[" + std::string(100000, '(') + "]", ""), HasSubstr("nested"));
}

TEST(Text, KeepsEveryConstantsBits) {
  Random random(0);
  for (const DType dtype : all_dtypes) {
    for (const int64_t count : {0, 60, 200}) {
      const Tensor value = random_tensor(random, dtype, {count}, true);
      Graph graph;
      graph.add_output("y", graph.add(Op::constant, {}, {.value = value}));
      EXPECT_EQ(difference(expected_outputs(parse(print(graph)), {})[0], value, 0), "");
    }
  }
}

// The file was saved by version 1 and uses each of its ops. It must open in every later release.
TEST(Text, Version1StillOpensWhole) {
  const MappedFile file = map_file(SUPPLE_TESTS_DIR "/formats/version1.sir");
  const Graph graph = parse(file.bytes);
  const auto after_version = [](std::string_view text) { return text.substr(text.find('\n')); };
  EXPECT_EQ(after_version(print(graph, {.origins = true})), after_version(file.bytes));
  Random random(0);
  EXPECT_THAT(values_of(expected_outputs(graph, random_inputs(random, graph))[4]),
              ElementsAre(255));
}

TEST(Interpreter, RunsRegions) {
  const Graph graph = graph_of("%x: f32[n], %count: i64, %flag: bool", R"(
    %grown = loop %count, %x, %x, graph(%i: i64, %sum: f32[n], %step: f32[n]) {
      %next = add %sum, %step
      %more = lt %i, 3
      return %more, %next
    }
    return if %flag, %grown, graph(%y: f32[n]) {
      %pair = slice %y, axis=0, start=0, size=2
      return reduce_sum %pair, axes=[0]
    }, graph(%y: f32[n]) {
      return reduce_max %y, axes=[0]
    })");
  const auto run = [&](const std::vector<double>& x, int64_t count, int64_t flag) {
    return values_of(expected_outputs(
        graph, {tensor(DType::f32, {std::ssize(x)}, x), tensor_of(count, DType::i64),
                tensor_of(flag, DType::boolean)})[0]);
  };
  EXPECT_THAT(run({1, 2, 4}, 0, 1), ElementsAre(3));
  EXPECT_THAT(run({1, 2, 4}, 2, 0), ElementsAre(12));
  EXPECT_THAT(run({1, 2, 4}, 99, 0), ElementsAre(20));
  // The first branch's check binds only the calls that take it.
  EXPECT_THAT(run({5}, 0, 0), ElementsAre(5));
  EXPECT_THAT(error_of([&] { run({5}, 0, 1); }), HasSubstr("it needs 2 <= n, but n is 1"));
}

TEST(Interpreter, GivesListsOfAnyLength) {
  const Graph graph = graph_of("%x: i64[n]", "return split %x, axis=0, size=2");
  const Tensors pieces = expected_outputs(graph, {tensor(DType::i64, {5}, {1, 2, 3, 4, 5})});
  ASSERT_EQ(pieces.size(), 3);
  EXPECT_THAT(values_of(pieces[1]), ElementsAre(3, 4));
  EXPECT_THAT(values_of(pieces[2]), ElementsAre(5));
}

TEST(Reshapes, SplitIntoTheSmallestGroups) {
  sym::Context context;
  const Expr a = context.symbol("a");
  const Expr b = context.symbol("b");
  EXPECT_THAT(group_axes({a, b, 384}, {a * b, 12, 32}),
              ElementsAre(AxisGroup{0, 2, 0, 1}, AxisGroup{2, 3, 1, 3}));
  EXPECT_THAT(group_axes({a, 3, b}, {b, 3, a}), ElementsAre(AxisGroup{0, 3, 0, 3}));
  EXPECT_THAT(group_axes({a, 8}, {b, 2, 8}),
              ElementsAre(AxisGroup{0, 1, 0, 2}, AxisGroup{1, 2, 2, 3}));
}

}  // namespace
}  // namespace supple::test
