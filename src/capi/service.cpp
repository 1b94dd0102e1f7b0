#include "capi/service.h"

#include <algorithm>
#include <memory_resource>

#include "base/integers.h"
#include "base/mistaken_files.h"
#include "base/reach.h"
#include "runtime/forecast.h"
#include "saved/saved_program.h"

namespace supple {
namespace {

static_assert(SUPPLE_MAX_RANK == max_rank && SUPPLE_F64 == static_cast<int>(DType::f64));

/// Holds a few tensors on the stack, so that a warm call allocates nothing for them.
struct Tensors {
  explicit Tensors(size_t count) : items(count, &memory) {}

  std::array<std::byte, 12 * sizeof(Tensor)> stack;
  std::pmr::monotonic_buffer_resource memory{stack.data(), stack.size()};
  std::pmr::vector<Tensor> items;
};

Tensor tensor_in(const supple_input& input) {
  if (!is_dtype(input.dtype)) fail("there is no dtype {}", input.dtype);
  if (input.rank > 0 && input.shape == nullptr) fail("its shape is null");
  if (input.rank > max_rank) fail("it has {} axes, and the limit is {}", input.rank, max_rank);
  const Dims shape(std::span(input.shape, input.rank));
  const Tensor tensor = Tensor::borrow(static_cast<DType>(input.dtype), shape, input.data);
  return input.strides == nullptr ? tensor
                                  : tensor.view(shape, Dims(std::span(input.strides, input.rank)));
}

void describe(const Tensor& tensor, supple_output& output) {
  output.dtype = static_cast<supple_dtype>(tensor.dtype());
  output.rank = tensor.rank();
  std::ranges::copy(tensor.shape(), output.shape);
  output.bytes = tensor.byte_count();
}

/// Whether any of the bytes from `start` on lie between the tensor's first and last.
bool overlaps(const void* start, int64_t bytes, const Tensor& tensor) {
  if (bytes == 0 || tensor.element_count() == 0) return false;
  const int64_t offset =
      reinterpret_cast<std::intptr_t>(tensor.data()) - reinterpret_cast<std::intptr_t>(start);
  const auto [begin, end] = reach_of(tensor);
  const int64_t width = size_of(tensor.dtype());
  return offset + begin * width < bytes && offset + end * width > 0;
}

/// The caller's buffer for the last of the outputs, as a tensor.
Tensor buffer_for(std::span<const supple_output> outputs, const TensorInfo& info, const Dims& shape,
                  std::span<const Tensor> inputs) {
  const supple_output& output = outputs.back();
  Tensor room = Tensor::borrow(info.dtype, shape, output.buffer);
  const auto refuse = [&](const std::string& reason) {
    fail("the buffer for output {}, which is {}, {}", quote(info.name), room, reason);
  };
  const int64_t bytes = room.byte_count();
  if (std::cmp_greater(bytes, output.capacity))
    refuse(strformat("has {} bytes, and needs {}", output.capacity, bytes));
  if (!room.is_dense()) refuse("is not aligned for its dtype");
  for (const Tensor& input : inputs) {
    if (overlaps(output.buffer, bytes, input)) refuse("overlaps an input");
  }
  for (const supple_output& other : outputs.first(outputs.size() - 1)) {
    if (other.buffer != nullptr && overlaps(other.buffer, static_cast<int64_t>(other.bytes), room))
      refuse("overlaps another output");
  }
  return room;
}

/// Describes a result as the last of the outputs, and copies it to the buffer if that has one.
void deliver(const Tensor& result, const TensorInfo& info, std::span<supple_output> outputs,
             std::span<const Tensor> inputs) {
  describe(result, outputs.back());
  if (outputs.back().buffer != nullptr)
    result.copy_to(buffer_for(outputs, info, result.shape(), inputs).data());
}

void hand_over(std::span<const Tensor> results, std::span<supple_output> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    supple_output& output = outputs[i];
    if (output.buffer == nullptr)
      output.owner = new std::shared_ptr<const void>(results[i].owner());
    output.data = output.buffer != nullptr ? output.buffer : results[i].data();
  }
}

}  // namespace

Service::Service(const std::filesystem::path& path, const Options& options)
    : program_(Machine(options)) {
  read_file(
      path,
      [&](const MappedFile& file) {
        at_place([&] { return "cannot load " + path.string(); },
                 [&] { saved::SavedProgram(file).load(program_); });
      },
      Sharing::with_other_processes);
  if (program_.routine->stages.empty()) plans_ = program_.routine->blocks[0]->plans();
}

void Service::view(std::span<const supple_input> inputs, std::span<Tensor> tensors) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto place = [&] {
      return "input " +
             (i < program_.inputs.size() ? quote(program_.inputs[i].name) : std::to_string(i));
    };
    tensors[i] = at_place(place, [&] { return tensor_in(inputs[i]); });
  }
}

int64_t Service::measure(std::span<const supple_input> inputs,
                         std::span<supple_output> outputs) const {
  program_.check_output_count(outputs.size());
  std::vector<Tensor> given(inputs.size());
  view(inputs, given);
  int64_t widened = 0;
  for (size_t i = 0; i < std::min(given.size(), program_.inputs.size()); ++i) {
    static constexpr int64_t unread = 0;
    const Tensor& input = given[i];
    if (input.rank() == 0 && is_integer(input.dtype())) continue;
    if (stands_for_wider(input.dtype(), program_.inputs[i].dtype)) {
      given[i] = Tensor::borrow(DType::i64, input.shape(), &unread);
      widened = checked_add(widened, given[i].byte_count());
    } else if (input.data() == nullptr) {
      given[i] = Tensor::borrow(input.dtype(), input.shape(), &unread)
                     .view(input.shape(), input.strides());
    }
  }
  program_.widen_ids(given);
  const Forecast needs = forecast(*program_.routine, given);
  for (size_t i = 0; i < outputs.size(); ++i) describe(needs.outputs[i], outputs[i]);
  return checked_add(widened, needs.workspace_bytes);
}

void Service::run(std::span<const supple_input> inputs, std::span<supple_output> outputs) const {
  program_.check_output_count(outputs.size());
  Tensors tensors(inputs.size() + outputs.size());
  const auto given = std::span(tensors.items).first(inputs.size());
  const auto results = std::span(tensors.items).last(outputs.size());
  view(inputs, given);
  program_.widen_ids(given);
  if (plans_.empty() || program_.machine.device.is_gpu()) {
    program_.run(given, results);
    for (size_t i = 0; i < outputs.size(); ++i)
      deliver(results[i], program_.outputs[i], outputs.first(i + 1), given);
  } else {
    std::optional<Executor::Run> call;
    bind_first_plan(plans_, given, call);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Dims shape = call->output_shape(i);
      results[i] = outputs[i].buffer != nullptr
                       ? buffer_for(outputs.first(i + 1), program_.outputs[i], shape, given)
                       : Tensor::empty(program_.outputs[i].dtype, shape);
      describe(results[i], outputs[i]);
    }
    call->run_into(given, results);
  }
  hand_over(results, outputs);
}

void Service::step(Stream& stream, std::span<const supple_input> inputs,
                   std::span<supple_output> outputs) const {
  const std::vector<size_t>& free_inputs = stream.free_inputs();
  const std::vector<size_t>& free_outputs = stream.free_outputs();
  const bool has_all = inputs.size() == program_.inputs.size();
  if ((!has_all && inputs.size() != free_inputs.size()) || outputs.size() != free_outputs.size()) {
    fail("the stream takes {} inputs and gives {} outputs, but was given {} and room for {}",
         free_inputs.size(), free_outputs.size(), inputs.size(), outputs.size());
  }
  std::vector<std::optional<Tensor>> given(program_.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const size_t position = has_all ? i : free_inputs[i];
    given[position] = at_place([&] { return "input " + quote(program_.inputs[position].name); },
                               [&] { return tensor_in(inputs[i]); });
  }
  // A buffer that is too small fails the call before the state moves on.
  hand_over(stream.step(given,
                        [&](std::span<const Tensor> all, std::span<Tensor> results) {
                          program_.run(all, results);
                          for (size_t i = 0; i < outputs.size(); ++i) {
                            const size_t position = free_outputs[i];
                            deliver(results[position], program_.outputs[position],
                                    outputs.first(i + 1), all);
                          }
                        }),
            outputs);
}

}  // namespace supple
