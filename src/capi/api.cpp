// The C functions: they check for null, and turn exceptions into a status and a message.
#include <utility>

#include "base/fail.h"
#include "base/labels.h"
#include "capi/service.h"
#include "runtime/workspace.h"

namespace supple {
namespace {

using Owner = std::shared_ptr<const void>;

std::vector<supple_info> c_infos(const std::vector<TensorInfo>& tensors) {
  std::vector<supple_info> infos;
  refuse_labelled(tensors, "the C API");
  for (const TensorInfo& tensor : tensors) {
    const std::vector<TensorInfo::Size>& shape = tensor.shape;
    SUPPLE_ASSERT(shape.size() <= max_rank);
    supple_info info{tensor.name.c_str(), static_cast<supple_dtype>(tensor.dtype), shape.size()};
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const auto* text = std::get_if<std::string>(&shape[axis]);
      info.shape[axis] = text != nullptr ? -1 : std::get<int64_t>(shape[axis]);
      info.size_names[axis] = text != nullptr ? text->c_str() : nullptr;
    }
    infos.push_back(info);
  }
  return infos;
}

thread_local std::string last_error;

template <class Work>
supple_status attempt(Work work) {
  try {
    work();
    return SUPPLE_OK;
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
  } catch (const std::exception& error) {
    last_error = error.what();
  }
  return SUPPLE_FAILED;
}

template <class Item>
Item* not_null(Item* pointer, const char* name) {
  if (pointer == nullptr) fail("the argument `{}` is null", name);
  return pointer;
}

template <class Item>
std::span<Item> array_of(Item* first, size_t count, const char* name) {
  return {count > 0 ? not_null(first, name) : first, count};
}

/// Frees the outputs, but gives what keeps their memory: the last run's results may be the next
/// one's inputs.
std::vector<Owner> take_owners(std::span<supple_output> outputs) {
  std::vector<Owner> owners;
  for (supple_output& output : outputs) {
    if (output.owner != nullptr) owners.push_back(*static_cast<Owner*>(output.owner));
    supple_free_output(&output);
  }
  return owners;
}

}  // namespace
}  // namespace supple

using supple::array_of;
using supple::attempt;
using supple::not_null;

struct supple_program {  // NOLINT(readability-identifier-naming)
  supple::Service service;
  std::vector<supple_info> inputs = supple::c_infos(service.program().inputs);
  std::vector<supple_info> outputs = supple::c_infos(service.program().outputs);
};

struct supple_stream {  // NOLINT(readability-identifier-naming)
  supple::Service service;
  supple::Stream stream;
};

const char* supple_last_error() { return supple::last_error.c_str(); }

supple_status supple_load(const char* path, int threads, const char* device,
                          supple_program** program) {
  return attempt([&] {
    *not_null(program, "program") = nullptr;
    *program =
        new supple_program{{not_null(path, "path"), {threads, device != nullptr ? device : "cpu"}}};
  });
}

void supple_free_program(supple_program* program) { delete program; }

size_t supple_input_count(const supple_program* program) {
  return program != nullptr ? program->inputs.size() : 0;
}

size_t supple_output_count(const supple_program* program) {
  return program != nullptr ? program->outputs.size() : 0;
}

const supple_info* supple_input_info(const supple_program* program, size_t position) {
  return position < supple_input_count(program) ? &program->inputs[position] : nullptr;
}

const supple_info* supple_output_info(const supple_program* program, size_t position) {
  return position < supple_output_count(program) ? &program->outputs[position] : nullptr;
}

supple_status supple_run(const supple_program* program, const supple_input* inputs,
                         size_t input_count, supple_output* outputs, size_t output_count) {
  return attempt([&] {
    const std::span results = array_of(outputs, output_count, "outputs");
    const std::vector earlier = supple::take_owners(results);
    not_null(program, "program")->service.run(array_of(inputs, input_count, "inputs"), results);
  });
}

void supple_free_output(supple_output* output) {
  if (output == nullptr) return;
  delete static_cast<supple::Owner*>(std::exchange(output->owner, nullptr));
  output->data = nullptr;
}

supple_status supple_measure(const supple_program* program, const supple_input* inputs,
                             size_t input_count, supple_output* outputs, size_t output_count,
                             size_t* workspace_bytes) {
  return attempt([&] {
    const std::span results = array_of(outputs, output_count, "outputs");
    const int64_t bytes = not_null(program, "program")
                              ->service.measure(array_of(inputs, input_count, "inputs"), results);
    for (supple_output& result : results) supple_free_output(&result);
    if (workspace_bytes != nullptr) *workspace_bytes = bytes;
  });
}

void supple_release_memory(const supple_program* program) {
  if (program != nullptr) supple::Workspace::release();
}

supple_status supple_carry(const supple_program* program, const char* const* outputs,
                           const char* const* inputs, size_t count, supple_stream** stream) {
  return attempt([&] {
    *not_null(stream, "stream") = nullptr;
    std::vector<supple::Stream::Link> links;
    for (size_t i = 0; i < count; ++i) {
      links.emplace_back(not_null(not_null(outputs, "outputs")[i], "outputs[i]"),
                         not_null(not_null(inputs, "inputs")[i], "inputs[i]"));
    }
    const supple::Service& service = not_null(program, "program")->service;
    *stream =
        new supple_stream{service, {service.program().inputs, service.program().outputs, links}};
  });
}

supple_status supple_step(supple_stream* stream, const supple_input* inputs, size_t input_count,
                          supple_output* outputs, size_t output_count) {
  return attempt([&] {
    const std::span results = array_of(outputs, output_count, "outputs");
    const std::vector earlier = supple::take_owners(results);
    not_null(stream, "stream")
        ->service.step(stream->stream, array_of(inputs, input_count, "inputs"), results);
  });
}

void supple_reset(supple_stream* stream) {
  if (stream != nullptr) stream->stream.reset();
}

void supple_free_stream(supple_stream* stream) { delete stream; }
