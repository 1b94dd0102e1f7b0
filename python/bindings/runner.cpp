#include "runner.h"

#include <algorithm>
#include <memory_resource>

#include "driver/explain.h"
#include "driver/stages.h"
#include "interruptible.h"
#include "ir/transplant.h"

namespace supple::python {
namespace {

/// Weights that have twice been packed for fewer calls than this must last as long to be packed
/// again.
constexpr std::int64_t settling_calls = 32;

constexpr int64_t max_light_elements = 4096;

std::int64_t refresh_count = 0;

/// Whether the graph is short and straight, and each of its values is small or grows only as an
/// input does.
bool is_light(const Graph& graph) {
  constexpr size_t max_nodes = 200;
  constexpr int64_t max_fixed_elements = 1 << 16;
  const auto is_small = [&](const Type& type) {
    const Expr count = element_count(type.shape);
    const auto bounds_it = [&](const Input& input) {
      const auto divides_it = [&](Expr size) {
        const auto ratio = size.is_constant() ? std::nullopt : sym::exact_quotient(count, size);
        return ratio && ratio->range().high <= max_light_elements;
      };
      return divides_it(element_count(input.value.shape())) ||
             std::ranges::any_of(input.value.shape(), divides_it);
    };
    return count.range().high <= max_fixed_elements ||
           std::ranges::any_of(graph.inputs(), bounds_it);
  };
  return graph.nodes().size() <= max_nodes &&
         std::ranges::all_of(graph.nodes(), [&](const Node& node) {
           return !is_barrier(node) && std::ranges::all_of(node.types, is_small);
         });
}

decltype(HostFunction::run) host_function(nb::object function) {
  return [function = keep(std::move(function))](std::span<const Tensor> operands) {
    const nb::gil_scoped_acquire locked;
    nb::list arguments;
    // PyTorch may keep what it is given, and the caller's memory is ours only for this call.
    for (const Tensor& operand : operands) {
      if (operand.owner()) {
        arguments.append(to_torch(operand));
      } else {
        arguments.append(operand.device().is_gpu() ? to_torch(operand).attr("clone")()
                                                   : to_torch(operand.clone()));
      }
    }
    std::vector<Tensor> results;
    for (const nb::handle result : (*function)(arguments)) results.push_back(share(result));
    return results;
  };
}

/// Returns false if the object is not of the input's kind.
bool read_input(CallInput& input, const Type& type, Device device, Tensor& tensor, Number& number) {
  if (!type.is_scalar()) {
    const dlpack::View* view = input.look();
    if (view != nullptr) tensor = borrow(*view);
    return view != nullptr && tensor.device() == device;
  }
  const nb::handle object = input.object;
  if (type.dtype == DType::f64) {
    tensor =
        Tensor::borrow(type.dtype, {}, &number.emplace<double>(PyFloat_AsDouble(object.ptr())));
  } else {
    tensor =
        Tensor::borrow(type.dtype, {}, &number.emplace<int64_t>(PyLong_AsLongLong(object.ptr())));
  }
  if (PyErr_Occurred() == nullptr) return true;
  PyErr_Clear();
  return false;
}

nb::object write_output(const Tensor& tensor, const Type& type, const Axes& layout) {
  if (type.is_scalar()) {
    const Number number = element_at(tensor, 0);
    if (type.dtype == DType::f64) return nb::float_(as_real(number));
    if (type.dtype == DType::boolean) return nb::bool_(as_real(number) != 0);
    return nb::int_(std::get<int64_t>(number));
  }
  if (std::ranges::is_sorted(layout)) return to_torch(tensor);
  Dims shape = tensor.shape();
  Dims strides = tensor.strides();
  for (size_t i = 0; i < layout.size(); ++i) {
    shape[layout[i]] = tensor.shape()[i];
    strides[layout[i]] = tensor.strides()[i];
  }
  return to_torch(tensor.view(shape, strides));
}

std::pair<const std::byte*, const std::byte*> extent_of(CallInput& input) {
  const dlpack::View* view = input.look();
  if (view == nullptr) return {};
  const Tensor tensor = borrow(*view);
  if (tensor.element_count() == 0) return {};
  int64_t span = 1;
  for (size_t axis = 0; axis < tensor.rank(); ++axis)
    span += (tensor.shape()[axis] - 1) * tensor.strides()[axis];
  return {tensor.data(), tensor.data() + span * size_of(tensor.dtype())};
}

}  // namespace

aten::Imported import_captured(const std::string& json, const nb::callable& hosts,
                               aten::ImportOptions options) {
  options.host = [&](const aten::NodeSpec& node) {
    return host_function(hosts(node.name.c_str()));
  };
  return aten::import_model(aten::read_model(json), options);
}

Device device_of(const aten::Imported& imported) {
  const std::set<int>& gpus = imported.gpus;
  if (gpus.size() > 1)
    fail("a graph runs on one GPU, and this one has tensors on cuda:{}", join(gpus, " and cuda:"));
  return gpus.empty() ? Device() : Device{Device::Kind::cuda, *gpus.begin()};
}

Runner::Runner(const std::string& json, const nb::callable& hosts, bool freezes)
    : imported_(import_captured(json, hosts, {.keep_layouts = true})),
      settings_({.device = to_string(device_of(imported_))}),
      may_freeze_(freezes && imported_.gpus.empty()),
      is_weight_(imported_.graph.inputs().size()),
      is_light_(imported_.gpus.empty() && is_light(imported_.graph)) {
  const std::vector<Input>& inputs = imported_.graph.inputs();
  for (const std::string& name : imported_.changed_inputs)
    changed_inputs_.push_back(std::ranges::find(inputs, name, &Input::name) - inputs.begin());
}

void Runner::refresh_all() { ++refresh_count; }

void Runner::choose_weights(std::span<CallInput> inputs) {
  may_freeze_ = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Input& input = imported_.graph.inputs()[i];
    const bool is_statistic = imported_.statistics.contains(input.name);
    is_weight_[i] = (is_statistic || is_parameter(inputs[i].object)) &&
                    version_of(inputs[i].object) && static_dims(input.declared.shape) &&
                    std::ranges::count(changed_inputs_, i) == 0;
    if (is_weight_[i]) weights_.push_back(i);
    if (is_weight_[i] && is_statistic) statistics_.emplace_back(i, "");
  }
}

bool Runner::statistics_are_unchanged(std::span<CallInput> inputs) {
  bool unchanged = true;
  for (auto& [input, noted] : statistics_) {
    const dlpack::View* view = inputs[input].look();
    const Tensor now = view != nullptr && !device_of(*view).is_gpu()
                           ? borrow(*view).dense()
                           : Tensor::empty(DType::u8, {0});
    const std::string_view bytes(now.data<char>(), now.byte_count());
    if (bytes == noted) continue;
    noted = bytes;
    unchanged = false;
  }
  return unchanged;
}

bool Runner::snapshots_agree(std::span<CallInput> inputs) const {
  TensorSnapshot now;
  const auto agrees = [&](size_t input, const TensorSnapshot& before) {
    return take_snapshot(inputs[input].object, now) && now == before;
  };
  return refreshes_ == refresh_count && std::ranges::equal(weights_, snapshots_, agrees);
}

bool Runner::weights_are_unchanged(std::span<CallInput> inputs) {
  const auto is_tensor = [&](size_t input) { return is_plain_tensor(inputs[input].object); };
  if (std::ranges::all_of(weights_, is_tensor) && snapshots_agree(inputs)) return true;
  snapshots_.clear();
  size_t next = 0;
  bool unchanged = true;
  const auto note = [&](std::int64_t word) {
    if (next == fingerprint_.size()) fingerprint_.push_back(~word);
    unchanged &= std::exchange(fingerprint_[next++], word) == word;
  };
  note(refreshes_ = refresh_count);
  for (const size_t i : weights_) {
    dlpack::View view;
    const auto version =
        look_at(inputs[i].object, view) ? version_of(inputs[i].object) : std::nullopt;
    if (!version) {
      fingerprint_.clear();
      return false;
    }
    if (TensorSnapshot snapshot; take_snapshot(inputs[i].object, snapshot))
      snapshots_.push_back(snapshot);
    note(*version);
    note(reinterpret_cast<std::intptr_t>(inputs[i].object.ptr()));
    note(reinterpret_cast<std::intptr_t>(view.data) + static_cast<std::int64_t>(view.byte_offset));
    note(view.dtype.code << 16 | view.dtype.bits << 8 | view.ndim);
    for (int axis = 0; axis < view.ndim; ++axis) {
      note(view.shape[axis]);
      note(view.strides[axis]);
    }
  }
  return unchanged;
}

Runner::State Runner::compile_with(std::span<const std::optional<Tensor>> constants) {
  const Interruptible work;
  return compile(freeze_inputs(imported_.graph, constants), settings_, "captured graph");
}

Runner::State Runner::choose_program(std::span<CallInput> inputs, bool& is_frozen) {
  if (may_freeze_) choose_weights(inputs);
  const bool has_same_statistics = statistics_are_unchanged(inputs);
  if (!weights_.empty() && !(weights_are_unchanged(inputs) && has_same_statistics)) {
    if (frozen_) short_lives_ = calls_unchanged_ < settling_calls ? short_lives_ + 1 : 0;
    frozen_.reset();
    frozen_weights_.clear();
    calls_unchanged_ = 0;
    ++changes_;
  }
  ++calls_unchanged_;
  is_frozen = !weights_.empty() && (short_lives_ < 2 || calls_unchanged_ > settling_calls);
  if (const State& known = is_frozen ? frozen_ : live_) return known;

  std::vector<std::optional<Tensor>> constants(inputs.size());
  if (!is_frozen) return live_ = compile_with(constants);
  for (const size_t i : weights_) {
    if (inputs[i].look() == nullptr) return nullptr;
    const Tensor weight = share(inputs[i].object);
    const Type& declared = imported_.graph.inputs()[i].declared;
    if (weight.device().is_gpu() || weight.dtype() != declared.dtype ||
        shape_of(weight.shape()) != declared.shape)
      return nullptr;
    constants[i] = weight;
  }
  // Other threads run while it compiles, and may see other weights.
  const std::int64_t changes = changes_;
  State state = compile_with(constants);
  if (changes == changes_) {
    frozen_ = state;
    frozen_weights_ = std::move(constants);
  }
  return state;
}

bool Runner::has_overlap(std::span<CallInput> inputs) const {
  for (const size_t changed : changed_inputs_) {
    const auto [begin, end] = extent_of(inputs[changed]);
    for (size_t other = 0; other < inputs.size(); ++other) {
      const auto [other_begin, other_end] = extent_of(inputs[other]);
      if (other != changed && std::less()(begin, other_end) && std::less()(other_begin, end))
        return true;
    }
  }
  return false;
}

Runner::Outcome Runner::run(std::span<CallInput> inputs, std::pmr::vector<nb::object>& outputs,
                            Misfit misfit) {
  const Graph& graph = imported_.graph;
  if (inputs.size() != graph.inputs().size())
    fail("the graph takes {} inputs, but was given {}", graph.inputs().size(), inputs.size());
  const auto decline = [&](const std::string& what) {
    if (misfit == Misfit::raise) fail("{} is not of the kind that was captured", what);
    return Outcome::misfit;
  };
  if (has_overlap(inputs)) return Outcome::overlap;
  bool is_frozen = false;
  const State state = choose_program(inputs, is_frozen);
  if (!state) return decline("a parameter");

  std::array<std::byte, 8192> stack;
  std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
  std::pmr::vector<Tensor> tensors(state->inputs.size() + graph.outputs().size(), &memory);
  std::pmr::vector<Number> numbers(state->inputs.size(), &memory);
  int64_t element_total = 0;
  for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (is_frozen && is_weight_[i]) continue;
    if (!read_input(inputs[i], graph.inputs()[i].declared, imported_.input_devices[i],
                    tensors[next], numbers[next]))
      return decline("input " + quote(graph.inputs()[i].name));
    element_total += tensors[next++].element_count();
  }
  const auto results = std::span(tensors).subspan(state->inputs.size());
  std::optional<ScopedStream> stream;
  if (state->machine.device.is_gpu()) follow_torch(state->machine.device, stream);
  const size_t count = imported_.layouts.size();
  {
    std::optional<nb::gil_scoped_release> unlocked;
    if (!is_light_ || element_total > max_light_elements) unlocked.emplace();
    if (!state->routine->run(std::span(tensors).first(state->inputs.size()), results, misfit))
      return Outcome::misfit;
    for (size_t i = 0; stream && i < count; ++i)
      results[i] = to_device(results[i], imported_.output_devices[i]);
  }
  for (size_t i = 0; i < count; ++i)
    outputs.push_back(
        write_output(results[i], graph.outputs()[i].value.type(), imported_.layouts[i]));
  for (size_t i = 0; i < changed_inputs_.size(); ++i) {
    nb::module_::import_("supple._torch.host")
        .attr("write_back")(inputs[changed_inputs_[i]].object, to_torch(results[count + i]));
  }
  return Outcome::done;
}

std::string Runner::explain() const {
  const State state = frozen_ ? frozen_ : live_;
  return state ? supple::explain(*state) : "captured graph: not compiled yet\n";
}

}  // namespace supple::python
