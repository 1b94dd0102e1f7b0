// `.supple` files: what they answer, and how they fail.
#include <gmock/gmock.h>

#include "base/files.h"
#include "driver/convert_model.h"
#include "driver/model_file.h"
#include "supple/runtime.h"
#include "support.h"

namespace supple::test {
namespace {

using testing::HasSubstr;

const std::filesystem::path formats = SUPPLE_TESTS_DIR "/formats";

std::vector<Tensors> calls() {
  Random random(0);
  std::vector<Tensors> all;
  for (const int64_t n : {1, 2, 40}) {
    all.push_back({random_tensor(random, DType::f32, {n, 4}),
                   tensor(DType::i64, {2}, {0, static_cast<double>(n - 1)}),
                   tensor_of(n, DType::i64)});
  }
  all.push_back({Tensor::empty(DType::f32, {0, 4}), Tensor::empty(DType::i64, {0}),
                 tensor_of(int64_t{0}, DType::i64)});
  return all;
}

void expect_same(const Program& actual, const Program& expected, double tolerance) {
  for (const Tensors& inputs : calls()) {
    const Tensors wanted = expected(inputs);
    const int64_t compiled = stats().kernels_compiled;
    const Tensors got = actual(inputs);
    EXPECT_EQ(stats().kernels_compiled, compiled);
    for (size_t i = 0; i < wanted.size(); ++i)
      EXPECT_EQ(difference(got[i], wanted[i], tolerance), "") << join(inputs);
  }
}

class Saved : public testing::Test {
 public:
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "m.supple";
  const Program original = load(formats / "saved.sir");
};

TEST_F(Saved, GivesTheSameBitsWithoutCompiling) {
  original.save(path);
  const Stats before = stats();
  const Program program = load(path);
  EXPECT_EQ(stats().concretizations, before.concretizations);
  EXPECT_EQ(join(program.inputs()), join(original.inputs()));
  EXPECT_THAT(program.explain(), HasSubstr("attention"));
  expect_same(program, original, 0);
  Tensors bad = calls()[0];
  bad[1] = tensor(DType::i64, {1}, {9});
  EXPECT_THAT(error_of([&] { (void)program(bad); }),
              HasSubstr("index 9 is out of range for size 1"));
}

TEST_F(Saved, ServesEachOfItsTargetsAndNamesOneThatIsMissing) {
  original.save(path, {.targets = {"x86-64-v4"}});
  const ScopedVariable cap("SUPPLE_ISA", "avx2");
  EXPECT_THAT(error_of([&] { load(path); }),
              HasSubstr("it has code for x86-64-v4, and none that runs on x86-64-v3"));
  convert_model(path, path, {.targets = {"x86-64-v3", "sm_90"}}, {});
  expect_same(load(path), original, 1e-5);
  expect_same(load(path, {.device = "cuda"}), original, 1e-5);
  EXPECT_THAT(error_of([&] { original.save(path, {.targets = {"sm90"}}); }),
              HasSubstr("there is no target \"sm90\""));
}

TEST_F(Saved, DamageIsAnErrorOrTouchesNothingThatIsRead) {
  original.save(path);
  const std::string whole(map_file(path).bytes);
  Random random(0);
  int refused = 0;
  for (int round = 0; round < 100; ++round) {
    std::string bytes = whole;
    const int64_t place = random.between(0, round < 20 ? 63 : std::ssize(bytes) - 1);
    if (round % 4 == 0) {
      bytes.resize(place);
    } else {
      bytes[place] ^= 4;
    }
    write_file(path, bytes);
    const std::string error = error_of([&] { expect_same(load(path), original, 0); });
    if (error == "no error") continue;
    EXPECT_THAT(error, HasSubstr(path.string()));
    ++refused;
  }
  EXPECT_GT(refused, 60);
}

// Releases saved these files. They must open in every later one.
TEST_F(Saved, EachVersionStillOpensWhole) {
  for (const char* name : {"version1.supple", "version2.supple"}) {
    const Program program = load(formats / name);
    EXPECT_EQ(join(program.inputs()), join(original.inputs()));
    for (const Tensors& inputs : calls()) (void)program(inputs);
    expect_same(program, original, 1e-5);
    program.save(path);
    expect_same(load(path), original, 1e-5);
  }
}

TEST_F(Saved, TheRuntimeNamesTheCommandThatUpdatesVersion1) {
  supple_program* program = nullptr;
  EXPECT_EQ(supple_load((formats / "version1.supple").c_str(), 1, nullptr, &program),
            SUPPLE_FAILED);
  EXPECT_THAT(supple_last_error(), HasSubstr("`supple convert OLD.supple NEW.supple"));
  convert_model(formats / "version1.supple", path, {}, {});
  EXPECT_EQ(supple_load(path.c_str(), 1, nullptr, &program), SUPPLE_OK);
  supple_free_program(program);
}

}  // namespace
}  // namespace supple::test
