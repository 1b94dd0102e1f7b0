#include "stream_module.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <utility>

#include "arrays.h"
#include "base/fail.h"
#include "base/labels.h"
#include "interruptible.h"
#include "program_module.h"
#include "runtime/stream.h"
#include "supple/supple.h"
#include "torch_tensors.h"

namespace supple::python {
namespace {

class ProgramStream {
 public:
  ProgramStream(Program program, std::span<const Stream::Link> links)
      : program_(std::move(program)), stream_(program_.inputs(), program_.outputs(), links) {
    for (const auto* values : {&program_.inputs(), &program_.outputs()})
      refuse_labelled(*values, "a stream");
  }

  nb::object call(const nb::args& positional, const nb::kwargs& named) {
    const std::vector<nb::handle> objects = match(positional, named);
    std::vector<HeldArray> held(objects.size());
    std::vector<std::optional<Tensor>> given(objects.size());
    std::optional<ScopedStream> gpu_stream;
    for (size_t i = 0; i < objects.size(); ++i) {
      if (!objects[i].is_valid()) continue;
      const Device device =
          given[i].emplace(borrow_input(objects[i], program_.inputs()[i], held[i])).device();
      if (device.is_gpu() && device != program_.device())
        fail("input {} is on {}, and the program on {}", quote(program_.inputs()[i].name), device,
             program_.device());
      if (device.is_gpu() && !gpu_stream) follow_torch(device, gpu_stream);
    }
    const std::vector<Tensor> outputs = step(given);
    const bool as_torch = std::ranges::any_of(
        objects, [](nb::handle object) { return object.is_valid() && is_torch_tensor(object); });
    if (outputs.size() == 1) return wrap_output(outputs[0], as_torch);
    nb::list results;
    for (const Tensor& output : outputs) results.append(wrap_output(output, as_torch));
    return nb::tuple(results);
  }

  void reset() { idle().reset(); }

  nb::dict state() {
    nb::dict copies;
    const std::vector<std::optional<Tensor>> state = idle().state();
    for (size_t i = 0; i < state.size(); ++i) {
      if (const std::optional<Tensor>& tensor = state[i])
        copies[to_text(program_.inputs()[i].name)] =
            wrap_output(to_device(*tensor, {}).clone(), false);
    }
    return copies;
  }

  ProgramStream copy() {
    idle();
    return *this;
  }

  [[nodiscard]] std::vector<TensorInfo> inputs() const {
    return picked(program_.inputs(), stream_.free_inputs());
  }
  [[nodiscard]] std::vector<TensorInfo> outputs() const {
    return picked(program_.outputs(), stream_.free_outputs());
  }

 private:
  static std::vector<TensorInfo> picked(std::span<const TensorInfo> all,
                                        std::span<const size_t> positions) {
    std::vector<TensorInfo> some;
    for (const size_t position : positions) some.push_back(all[position]);
    return some;
  }

  Stream& idle() {
    if (is_busy_) fail("this stream is in a call already; give each thread a stream of its own");
    return stream_;
  }

  /// One object for each input of the program, which may be absent.
  [[nodiscard]] std::vector<nb::handle> match(const nb::args& positional,
                                              const nb::kwargs& named) const {
    const std::vector<size_t>& free = stream_.free_inputs();
    if (positional.size() > free.size()) {
      fail("the stream takes {} inputs ({}), but was given {}", free.size(),
           join(inputs(), ", ", [](const TensorInfo& input) { return quote(input.name); }),
           positional.size());
    }
    std::vector<nb::handle> objects(program_.inputs().size());
    for (size_t i = 0; i < positional.size(); ++i) objects[free[i]] = positional[i];
    place_named(program_, named, objects);
    return objects;
  }

  std::vector<Tensor> step(std::span<const std::optional<Tensor>> given) {
    Stream& stream = idle();
    is_busy_ = true;
    const auto free = [](bool* flag) { *flag = false; };
    const std::unique_ptr<bool, decltype(free)> busy(&is_busy_);
    const Interruptible work;
    return stream.step(given, [&](std::span<const Tensor> inputs, std::span<Tensor> outputs) {
      program_.run(inputs, outputs);
    });
  }

  Program program_;
  Stream stream_;
  bool is_busy_ = false;  ///< The GIL guards it.
};

}  // namespace

void define_streams(nb::module_& module) {
  nb::class_<ProgramStream>(module, "Stream", "A program that keeps state from call to call.")
      .def("__call__", &ProgramStream::call,
           "Run on the inputs that are not carried, and give the outputs that are not.")
      .def("reset", &ProgramStream::reset, "Forget the state.")
      .def_prop_ro("state", &ProgramStream::state, "A copy of each carried input, by name.")
      .def_prop_ro("inputs", &ProgramStream::inputs, "What a call takes, in order.")
      .def_prop_ro("outputs", &ProgramStream::outputs, "What a call gives, in order.")
      .def("__copy__", &ProgramStream::copy)
      .def("__deepcopy__",
           [](ProgramStream& stream, nb::handle /*memo*/) { return stream.copy(); });
  nb::borrow<nb::class_<Program>>(module.attr("Program"))
      .def(
          "carry",
          [](const Program& program, const std::map<std::string, std::string>& links) {
            return ProgramStream(program, std::vector<Stream::Link>(links.begin(), links.end()));
          },
          nb::arg("links"),
          "A stream in which these outputs become these inputs of the next call.");
}

}  // namespace supple::python
