// The C++ wrapper of `supple::runtime`: the C API, with ownership and exceptions.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "supple/error.h"
#include "supple/runtime.h"

namespace supple::runtime {

/// A `supple_output` that frees itself.
class Output : public supple_output {
 public:
  Output() : supple_output{} {}
  /// One that is written into the caller's memory.
  explicit Output(std::span<std::byte> room) : Output() {
    buffer = room.data();
    capacity = room.size();
  }
  Output(Output&& other) noexcept : supple_output(std::exchange<supple_output>(other, {})) {}
  Output& operator=(Output other) noexcept {
    std::swap<supple_output>(*this, other);
    return *this;
  }
  ~Output() { supple_free_output(this); }

  [[nodiscard]] std::span<const std::int64_t> sizes() const { return {shape, rank}; }
  template <class Element>
  [[nodiscard]] std::span<Element> elements() const {
    return {static_cast<Element*>(data), bytes / sizeof(Element)};
  }
};
static_assert(sizeof(Output) == sizeof(supple_output), "an array of one is passed as the other");

/// Copies share one program. Each method is the C function of its name, and throws `Error`.
class Program {
 public:
  explicit Program(const std::filesystem::path& path, int threads = 0, const char* device = "cpu") {
    supple_program* loaded = nullptr;
    check(supple_load(path.c_str(), threads, device, &loaded));
    program_.reset(loaded, supple_free_program);
  }

  [[nodiscard]] std::span<const supple_info> inputs() const {
    return {supple_input_info(get(), 0), supple_input_count(get())};
  }
  [[nodiscard]] std::span<const supple_info> outputs() const {
    return {supple_output_info(get(), 0), supple_output_count(get())};
  }

  void run(std::span<const supple_input> given, std::span<Output> results) const {
    check(supple_run(get(), given.data(), given.size(), results.data(), results.size()));
  }
  [[nodiscard]] std::vector<Output> operator()(const std::vector<supple_input>& given) const {
    std::vector<Output> results(outputs().size());
    run(given, results);
    return results;
  }

  /// Returns the bytes of working memory.
  std::size_t measure(std::span<const supple_input> given, std::span<Output> results) const {
    std::size_t bytes = 0;
    check(
        supple_measure(get(), given.data(), given.size(), results.data(), results.size(), &bytes));
    return bytes;
  }
  void release_memory() const { supple_release_memory(get()); }

  [[nodiscard]] const supple_program* get() const { return program_.get(); }

 private:
  static void check(supple_status status) {
    if (status != SUPPLE_OK) throw Error(supple_last_error());
  }

  std::shared_ptr<supple_program> program_;
};

}  // namespace supple::runtime
