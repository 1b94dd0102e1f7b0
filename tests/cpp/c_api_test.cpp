// `supple::runtime`, through its C++ wrapper and its C functions.
#include <gmock/gmock.h>

#include "runtime_support.h"

namespace supple::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class CApi : public testing::Test {
 public:
  runtime::Program saved(const Program& program) const {
    program.save(folder.path() / "m.supple");
    return runtime::Program(folder.path() / "m.supple", 2);
  }

  const TemporaryFolder folder;
  const Program compiled = compile_text(R"(graph(%x: f32[n, 3], %i: i64[m]) {
    %rows = gather %x, %i, axis=0
    %sums = cumsum %rows, axis=0
    %twice = add %sums, %sums
    return %twice, %rows
  })");
  const runtime::Program program = saved(compiled);
  Tensors inputs = {tensor(DType::f32, {2, 3}, {1, 2, 3, 4, 5, 6}),
                    tensor(DType::i64, {2}, {1, 0})};
};

TEST_F(CApi, DescribesItsInputs) {
  const supple_info& x = program.inputs()[0];
  EXPECT_STREQ(x.name, "x");
  EXPECT_EQ(x.dtype, SUPPLE_F32);
  EXPECT_THAT(std::span(x.shape, x.rank), ElementsAre(-1, 3));
  EXPECT_STREQ(x.size_names[0], "n");
  EXPECT_EQ(x.size_names[1], nullptr);
  EXPECT_EQ(supple_input_info(program.get(), 2), nullptr);
}

TEST_F(CApi, OutlivesChangesToItsFile) {
  const auto table_of = [](int value) {
    return compile_text(strformat(R"(graph(%i: i64[m]) {{
      %table = constant value=f32[3]{{0, 1, {}}}
      return gather %table, %i, axis=0 }})",
                                  value));
  };
  const runtime::Program served = saved(table_of(2));
  table_of(3).save(folder.path() / "other.supple");
  inputs = {tensor(DType::i64, {1}, {2})};
  std::filesystem::copy_file(folder.path() / "other.supple", folder.path() / "m.supple",
                             std::filesystem::copy_options::overwrite_existing);
  EXPECT_THAT(served(c_inputs(inputs))[0].elements<float>(), ElementsAre(2));
  std::filesystem::resize_file(folder.path() / "m.supple", 0);
  EXPECT_THAT(served(c_inputs(inputs))[0].elements<float>(), ElementsAre(2));
}

TEST_F(CApi, MeasuresAModelThatSkipsPadding) {
  const Program lean =
      compile_text(R"(graph(%x: f32[b, n, 4], %w: f32[4, 4], %real: bool[b, 1, n]) {
    %y = matmul %x, %w
    %seen = attention %y, %y, %y, none, %real, scale=0.5, fill=-inf, zero_masked=true
    %column = permute %real, axes=[0, 2, 1]
    %kept = mul %column, %seen
    return reduce_sum %kept, axes=[1]
  })");
  ASSERT_THAT(lean.explain(), HasSubstr("skip the positions"));
  inputs = {Tensor::borrow(DType::f32, {7, 1000, 4}, nullptr),
            Tensor::borrow(DType::f32, {4, 4}, nullptr),
            Tensor::borrow(DType::boolean, {7, 1, 1000}, nullptr)};
  std::vector<runtime::Output> outputs(1);
  EXPECT_GE(saved(lean).measure(c_inputs(inputs), outputs), 2 * 7000 * 4 * 4);
  EXPECT_THAT(outputs[0].sizes(), ElementsAre(7, 4));
}

TEST_F(CApi, TakesStridesNarrowIdsAndItsOwnOutputs) {
  inputs = {inputs[0].view({2, 3}, {1, 2}), tensor(DType::i32, {3}, {1, 1, 0})};
  std::vector<runtime::Output> outputs = program(c_inputs(inputs));
  EXPECT_THAT(outputs[1].elements<float>(), ElementsAre(2, 4, 6, 2, 4, 6, 1, 3, 5));
  EXPECT_EQ(difference(view_of(outputs[0]), compiled(inputs)[0], 0), "");
  inputs = {view_of(outputs[1]), tensor(DType::i64, {1}, {2})};
  program.run(c_inputs(inputs), outputs);
  EXPECT_THAT(outputs[0].elements<float>(), ElementsAre(2, 6, 10));
}

TEST_F(CApi, MeasuresACallAndWritesItIntoTheCallersBuffers) {
  std::vector<runtime::Output> outputs(2);
  const Tensors large = {Tensor::borrow(DType::f32, {9, 3}, nullptr),
                         Tensor::borrow(DType::i64, {1'000'000'000}, nullptr)};
  EXPECT_GE(program.measure(c_inputs(large), outputs), 12'000'000'000);
  EXPECT_THAT(outputs[0].sizes(), ElementsAre(1'000'000'000, 3));
  EXPECT_EQ(outputs[0].bytes, 12'000'000'000);

  std::vector<float> room(13, -1);
  const auto run_at = [&](size_t second, size_t count) {
    outputs[0] = runtime::Output(std::as_writable_bytes(std::span(room).first(6)));
    outputs[1] = runtime::Output(std::as_writable_bytes(std::span(room).subspan(second, count)));
    return error_of([&] { program.run(c_inputs(inputs), outputs); });
  };
  EXPECT_EQ(run_at(6, 6), "no error");
  EXPECT_THAT(room, ElementsAre(8, 10, 12, 10, 14, 18, 4, 5, 6, 1, 2, 3, -1));
  EXPECT_THAT(run_at(6, 5), HasSubstr("which is f32[2, 3], has 20 bytes, and needs 24"));
  EXPECT_THAT(run_at(5, 6), HasSubstr("overlaps another output"));
  inputs[0] = Tensor::borrow(DType::f32, {2, 3}, &room[7]);
  EXPECT_THAT(run_at(6, 6), HasSubstr("overlaps an input"));
  EXPECT_EQ(outputs[0].data, nullptr);
}

TEST_F(CApi, RunsControlFlowIntoBuffersAndCannotMeasureIt) {
  const Program staged = load(SUPPLE_TESTS_DIR "/formats/saved.sir");
  Random random(0);
  inputs = {random_tensor(random, DType::f32, {5, 4}), inputs[1],
            tensor_of(int64_t{3}, DType::i64)};
  std::vector<runtime::Output> outputs(3);
  std::array<float, 4> room{};
  outputs[2] = runtime::Output(std::as_writable_bytes(std::span(room)));
  for (const char* device : {"cpu", "cuda"}) {
    staged.save(folder.path() / "m.supple", {.targets = {"x86-64-v3", "sm_90"}});
    const runtime::Program loaded(folder.path() / "m.supple", 0, device);
    loaded.run(c_inputs(inputs), outputs);
    EXPECT_EQ(outputs[2].data, room.data());
    for (size_t i = 0; i < outputs.size(); ++i)
      EXPECT_EQ(difference(view_of(outputs[i]), staged(inputs)[i], 1e-5), "");
    EXPECT_THAT(error_of([&] { loaded.measure(c_inputs(inputs), outputs); }),
                HasSubstr("the model has control flow"));
  }
}

TEST_F(CApi, CarriesStateFromCallToCall) {
  const char* from = "present";
  const char* to = "past";
  supple_stream* stream = nullptr;
  {
    const runtime::Program growing = saved(compile_text(R"(graph(%x: f32[n, 4], %past: f32[m, 4]) {
      %present = cat %past, %x, axis=0
      %sums = reduce_sum %present, axes=[0]
      return %present, %sums
    })"));
    EXPECT_EQ(supple_carry(growing.get(), &to, &from, 1, &stream), SUPPLE_FAILED);
    EXPECT_THAT(supple_last_error(), HasSubstr("there is no output named \"past\""));
    from = growing.outputs()[0].name;
    ASSERT_EQ(supple_carry(growing.get(), &from, &to, 1, &stream), SUPPLE_OK);
  }
  inputs = {tensor(DType::f32, {1, 4}, {1, 2, 3, 4})};
  std::array<float, 4> sums{};
  const auto step = [&](size_t capacity) {
    supple_output output{.buffer = sums.data(), .capacity = capacity};
    return supple_step(stream, c_inputs(inputs).data(), 1, &output, 1);
  };
  for (int i = 0; i < 100; ++i) ASSERT_EQ(step(sizeof sums), SUPPLE_OK);
  EXPECT_EQ(step(4), SUPPLE_FAILED);
  EXPECT_EQ(step(sizeof sums), SUPPLE_OK);
  EXPECT_THAT(sums, ElementsAre(101, 202, 303, 404));
  supple_reset(stream);
  EXPECT_EQ(step(sizeof sums), SUPPLE_OK);
  EXPECT_THAT(sums, ElementsAre(1, 2, 3, 4));
  supple_free_stream(stream);
}

TEST_F(CApi, ReleasesItsArena) {
  inputs[1] = Tensor::empty(DType::i64, {1});
  *inputs[1].data<int64_t>() = 0;
  inputs[1] = inputs[1].view({4'000'000}, {0});
  (void)program(c_inputs(inputs));
  const int64_t held = resident_bytes();
  program.release_memory();
  EXPECT_LT(resident_bytes(), held - (48 << 20));
  EXPECT_EQ(program(c_inputs(inputs))[1].elements<float>().back(), 3);
}

TEST_F(CApi, BadArgumentsAreErrors) {
  const auto error_with = [&](FunctionRef<void(supple_input&)> change) {
    std::vector<supple_input> given = c_inputs(inputs);
    change(given[0]);
    return error_of([&] { (void)program(given); });
  };
  EXPECT_EQ(error_with([](supple_input& x) { x.dtype = 77; }), "input \"x\": there is no dtype 77");
  EXPECT_THAT(error_with([](supple_input& x) { x.rank = 99; }), HasSubstr("it has 99 axes"));
  EXPECT_THAT(error_with([](supple_input& x) { x.shape = nullptr; }), HasSubstr("shape is null"));
  EXPECT_THAT(error_with([](supple_input& x) { x.data = nullptr; }), HasSubstr("it has no data"));
  EXPECT_THAT(error_of([&] { (void)program({}); }),
              HasSubstr("takes 2 inputs (x, i), but was given 0"));
  EXPECT_THAT(error_of([&] { program.run(c_inputs(inputs), {}); }), HasSubstr("room for 0"));
  EXPECT_THAT(error_of([&] { (void)runtime::Program(folder.path() / "none"); }),
              HasSubstr("No such file"));
  EXPECT_EQ(supple_run(nullptr, nullptr, 0, nullptr, 0), SUPPLE_FAILED);
  EXPECT_STREQ(supple_last_error(), "the argument `program` is null");
}

}  // namespace
}  // namespace supple::test
