// Runs a BERT-like encoder on one sentence's token ids: embed MODEL.onnx
#include <supple/supple.h>

#include <cstdint>
#include <iostream>
#include <vector>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: embed MODEL.onnx\n";
    return 2;
  }
  try {
    const supple::Program program = supple::load(argv[1]);

    const std::vector<std::int64_t> ids = {101, 7592, 2088, 102};
    const std::vector<std::int64_t> mask(ids.size(), 1);
    const std::vector<std::int64_t> types(ids.size(), 0);
    const auto row = [](const std::vector<std::int64_t>& values) {
      return supple::Tensor::borrow(supple::DType::i64, {1, std::ssize(values)}, values.data());
    };

    const supple::Tensor hidden = program({row(ids), row(mask), row(types)})[0];
    std::cout << to_string(hidden) << ' ' << hidden.data<float>()[0] << '\n';
    return 0;
  } catch (const supple::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
