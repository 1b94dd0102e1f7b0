#include "runner.h"

#include <algorithm>
#include <memory_resource>

#include "base/log.h"
#include "base/reach.h"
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
  const auto [begin, end] = reach_of(tensor);
  const int64_t width = size_of(tensor.dtype());
  return {tensor.data() + begin * width, tensor.data() + end * width};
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

Runner::Runner(const std::string& json, const nb::callable& hosts, bool freezes, int threads)
    : imported_(import_captured(json, hosts, {.keep_layouts = true})),
      settings_({.threads = threads, .device = to_string(device_of(imported_))}),
      may_freeze_(freezes && imported_.gpus.empty()),
      is_light_(imported_.gpus.empty() && is_light(imported_.graph)) {
  const std::vector<Input>& inputs = imported_.graph.inputs();
  for (const std::string& name : imported_.changed_inputs)
    changed_inputs_.push_back(std::ranges::find(inputs, name, &Input::name) - inputs.begin());
}

Runner::State Runner::compile_with(std::span<const std::optional<Tensor>> constants) {
  const Interruptible work;
  return compile(freeze_inputs(imported_.graph, constants), settings_, "captured graph");
}

Runner::State Runner::choose_program(std::span<CallInput> inputs, bool& is_frozen) {
  if (std::exchange(may_freeze_, false)) weights_ = WeightWatch(imported_, changed_inputs_, inputs);
  if (!weights_.are_unchanged(inputs)) {
    if (frozen_) short_lives_ = calls_unchanged_ < settling_calls ? short_lives_ + 1 : 0;
    frozen_.reset();
    frozen_weights_.clear();
    calls_unchanged_ = 0;
    ++changes_;
    const std::optional<size_t> weight = weights_.changed();
    cause_ = weight ? strformat("the weight {} has changed",
                                quote(imported_.graph.inputs()[*weight].name))
                    : "an optimizer has stepped, or refresh() was called";
  }
  ++calls_unchanged_;
  is_frozen =
      !weights_.positions().empty() && (short_lives_ < 2 || calls_unchanged_ > settling_calls);
  if (const State& known = is_frozen ? frozen_ : live_) return known;

  std::vector<std::optional<Tensor>> constants(inputs.size());
  if (!is_frozen) {
    if (changes_ > 1) log_event(cause_ + "; as weights keep changing, they become inputs");
    return live_ = compile_with(constants);
  }
  for (const size_t i : weights_.positions()) {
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
  if (changes > 1) log_event(cause_ + ", so the weights are compiled in again");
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

const Input* Runner::read_inputs(std::span<CallInput> inputs, bool is_frozen,
                                 std::span<Tensor> tensors, std::span<Number> numbers) const {
  for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (is_frozen && weights_.contains(i)) continue;
    const Input& input = imported_.graph.inputs()[i];
    if (!read_input(inputs[i], input.declared, imported_.input_devices[i], tensors[next],
                    numbers[next]))
      return &input;
    ++next;
  }
  return nullptr;
}

std::string Runner::why_declined(std::span<CallInput> inputs) const {
  const State state = current();
  constexpr const char* weight_misfit = "a weight has another dtype, shape or device";
  if (!state) return weight_misfit;
  std::vector<Tensor> tensors(state->inputs.size());
  std::vector<Number> numbers(tensors.size());
  if (const Input* input = read_inputs(inputs, frozen_ != nullptr, tensors, numbers))
    return strformat("{} is on another device, or of another kind", quote(input->name));
  try {
    state->routine->check_fit(tensors);
  } catch (const Error& error) {
    return error.what();
  }
  return weight_misfit;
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
  const auto given = std::span(tensors).first(state->inputs.size());
  if (const Input* misfit_input = read_inputs(inputs, is_frozen, given, numbers))
    return decline("input " + quote(misfit_input->name));
  int64_t element_total = 0;
  for (const Tensor& tensor : given) element_total += tensor.element_count();
  const auto results = std::span(tensors).subspan(state->inputs.size());
  std::optional<ScopedStream> stream;
  if (state->machine.device.is_gpu()) follow_torch(state->machine.device, stream);
  const size_t count = imported_.layouts.size();
  {
    std::optional<nb::gil_scoped_release> unlocked;
    if (!is_light_ || element_total > max_light_elements) unlocked.emplace();
    if (!state->routine->run(given, results, misfit)) return Outcome::misfit;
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
  const State state = current();
  return state ? supple::explain(*state) : "captured graph: not compiled yet\n";
}

}  // namespace supple::python
