// Defines a gated RMS norm with no framework, compiles it once, and calls it on two shapes.
#include <supple/supple.h>

#include <iostream>
#include <vector>

int main() try {
  using namespace supple;
  build::Function function;
  const build::Value x = function.input("x", DType::f32, {"rows", "width"});
  const build::Value gate = function.input("gate", DType::f32, {"width"});
  const build::Value mean_square = build::reduce("mean", x * x, {-1}, true);
  const Program program = function.compile({x / sqrt(mean_square + 1e-6) * sigmoid(gate)});

  for (const Dims& shape : {Dims{2, 4}, Dims{3, 100}}) {
    const std::vector<float> threes(shape[0] * shape[1], 3);
    const std::vector<float> zeros(shape[1]);
    const Tensor y = program({Tensor::borrow(DType::f32, shape, threes.data()),
                              Tensor::borrow(DType::f32, {shape[1]}, zeros.data())})[0];
    std::cout << to_string(y) << " " << y.data<float>()[0] << "\n";
  }
  std::cout << stats().kernels_launched << " kernels launched\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
