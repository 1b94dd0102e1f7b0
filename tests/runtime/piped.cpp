// Serves a saved program over its standard streams, so that tests can call it under an emulator.
//
// A tensor is its dtype, rank, sizes and byte count as i64, and then its bytes. An answer is the
// number of outputs and those, or -1 and a message as one tensor.
#include <supple/runtime_cpp.h>

#include <iostream>

namespace {

using supple::runtime::Output;

int64_t read_number() {
  int64_t number = 0;
  std::cin.read(reinterpret_cast<char*>(&number), sizeof number);
  return number;
}

void write_number(int64_t number) {
  std::cout.write(reinterpret_cast<const char*>(&number), sizeof number);
}

void write_tensor(supple_dtype dtype, std::span<const int64_t> shape, std::span<const char> bytes) {
  write_number(dtype);
  write_number(std::ssize(shape));
  for (const int64_t size : shape) write_number(size);
  write_number(std::ssize(bytes));
  std::cout.write(bytes.data(), std::ssize(bytes));
}

void answer(const supple::runtime::Program& program, int64_t count) {
  std::vector<std::vector<int64_t>> shapes(count);
  std::vector<std::vector<char>> contents(count);
  std::vector<supple_input> inputs;
  for (int64_t i = 0; i < count; ++i) {
    const auto dtype = static_cast<supple_dtype>(read_number());
    shapes[i].resize(read_number());
    for (int64_t& size : shapes[i]) size = read_number();
    contents[i].resize(read_number());
    std::cin.read(contents[i].data(), std::ssize(contents[i]));
    inputs.push_back({dtype, shapes[i].size(), shapes[i].data(), contents[i].data()});
  }
  const std::vector<Output> outputs = program(inputs);
  write_number(std::ssize(outputs));
  for (const Output& output : outputs)
    write_tensor(output.dtype, output.sizes(), output.elements<char>());
}

}  // namespace

int main(int /*argc*/, char** argv) {
  std::ios::sync_with_stdio(false);
  const supple::runtime::Program program(argv[1]);
  for (int64_t count = read_number(); std::cin; count = read_number()) {
    try {
      answer(program, count);
    } catch (const supple::Error& error) {
      const std::string_view message = error.what();
      write_number(-1);
      write_tensor(SUPPLE_U8, std::vector{std::ssize(message)}, message);
    }
    std::cout.flush();
  }
}
