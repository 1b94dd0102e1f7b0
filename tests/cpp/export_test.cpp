// What the Python tests of exporting cannot reach with small files.
#include "formats/onnx/export/export.h"

#include <gtest/gtest.h>

#include "ops/build.h"
#include "support.h"
#include "sym/context.h"

namespace supple::test {
namespace {

TEST(Export, WeightsThatWouldOverfillTheFileGoBesideIt) {
  Random random(0);
  Graph graph;
  Value y = graph.add_input("x", {DType::f32, {graph.sizes().symbol("n"), 30}});
  for (int layer = 0; layer < 3; ++layer)
    y = ops::matmul(y, ops::constant(graph, random_tensor(random, DType::f32, {30, 30}))) + 1;
  graph.add_output("y", y);
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "m.onnx";
  onnx::export_model(graph, {}, path, {.opset = 20, .max_file_bytes = 5000});
  EXPECT_LT(file_size(path), 5000);
  EXPECT_EQ(file_size(folder.path() / "m.onnx.data"), 2 * 4096 + 3600);
  const Tensors inputs = random_inputs(random, graph);
  EXPECT_EQ(difference(load(path)(inputs)[0], expected_outputs(graph, inputs)[0], 1e-5), "");

  create_directory(folder.path() / "taken.onnx");
  EXPECT_NE(
      error_of([&] { onnx::export_model(graph, {}, folder.path() / "taken.onnx", {20, 5000}); }),
      "no error");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 3);
}

}  // namespace
}  // namespace supple::test
