#include "runner.h"

#include <dlfcn.h>

#include <algorithm>
#include <memory_resource>

#include "base/environment.h"
#include "base/log.h"
#include "base/reach.h"
#include "base/thread_pool.h"
#include "driver/explain.h"
#include "fixed_layouts.h"
#include "interruptible.h"
#include "ir/transplant.h"
#include "replay.h"
#include "torch_rooms.h"

namespace supple::python {
namespace {

/// Weights that have twice been packed for fewer calls than this must last as long to be packed
/// again.
constexpr std::int64_t settling_calls = 32;
/// Until then they are read, to see whether they last, once in this many calls.
constexpr std::int64_t sampling_calls = 16;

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
    const auto call = [&] { return call_python([&] { return (*function)(arguments); }); };
    for (const nb::handle result : Replay::from_outside(call)) results.push_back(share(result));
    return results;
  };
}

/// Null unless PyTorch has loaded an OpenMP library. Each of the usual ones has this entry.
ScopedThreadTeam::Start openmp_start() {
  static void* const start = dlsym(RTLD_DEFAULT, "GOMP_parallel");
  return reinterpret_cast<ScopedThreadTeam::Start>(start);
}

/// It lasts as long as any runner that trains. The GIL guards it.
std::weak_ptr<Recycler> training_recycler;

std::shared_ptr<Recycler> shared_recycler() {
  std::shared_ptr<Recycler> recycler = training_recycler.lock();
  if (!recycler) training_recycler = recycler = std::make_shared<Recycler>();
  return recycler;
}

/// Returns false if the object is not of the input's kind.
bool read_input(CallInput& input, const Type& type, Device device, Tensor& tensor, Number& number) {
  if (!type.is_scalar()) {
    const DLTensor* view = input.look();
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
  remember_room(tensor);
  if (std::ranges::is_sorted(layout)) return to_torch_result(tensor);
  Dims shape = tensor.shape();
  Dims strides = tensor.strides();
  for (size_t i = 0; i < layout.size(); ++i) {
    shape[layout[i]] = tensor.shape()[i];
    strides[layout[i]] = tensor.strides()[i];
  }
  return to_torch_result(tensor.view(shape, strides));
}

std::pair<const std::byte*, const std::byte*> extent_of(CallInput& input) {
  const DLTensor* view = input.look();
  if (view == nullptr) return {};
  const Tensor tensor = borrow(*view);
  if (tensor.element_count() == 0) return {};
  const auto [begin, end] = reach_of(tensor);
  const int64_t width = size_of(tensor.dtype());
  return {tensor.data() + begin * width, tensor.data() + end * width};
}

/// An input as it is now, whatever the caller does next. Parameters are too large to copy.
Tensor keep_input(nb::handle object, const Tensor& seen) {
  if (!is_plain_tensor(object)) return seen.clone();
  return share(is_parameter(object) ? nb::borrow(object) : object.attr("detach")().attr("clone")());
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

void release_training_memory() {
  if (const std::shared_ptr<Recycler> recycler = training_recycler.lock()) recycler->release();
}

Runner::Runner(const std::string& json, const nb::callable& hosts, int freezing, int threads,
               const std::string& precision, bool unread_padding)
    : imported_(import_captured(json, hosts, {.keep_layouts = true})),
      settings_({.threads = threads,
                 .device = to_string(device_of(imported_)),
                 .precision = precision,
                 .unread_padding = unread_padding}),
      freezing_(imported_.gpus.empty() ? static_cast<Freezing>(freezing) : Freezing::none),
      trains_(freezing_ != Freezing::all && imported_.gpus.empty()),
      recycler_(trains_ ? shared_recycler() : nullptr),
      follows_torch_threads_(threads == 0 && read_environment().threads == 0),
      is_light_(imported_.gpus.empty() && is_light(imported_.graph)) {
  settings_.passes.is_never_saved = true;
  const std::vector<Input>& inputs = imported_.graph.inputs();
  for (const std::string& name : imported_.changed_inputs)
    changed_inputs_.push_back(std::ranges::find(inputs, name, &Input::name) - inputs.begin());
}

Runner::State Runner::compile_with(std::span<const std::optional<Tensor>> constants) {
  const Interruptible work;
  return compile(freeze_inputs(imported_.graph, constants), settings_, "captured graph");
}

void Runner::find_weights(std::span<CallInput> inputs) {
  std::vector<size_t> weights;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Input& input = imported_.graph.inputs()[i];
    const nb::handle object = inputs[i].object;
    const bool is_weight = freezing_ == Freezing::all
                               ? imported_.weights.contains(input.name) || is_parameter(object)
                               : is_parameter(object) && !requires_grad(object);
    if (is_weight && static_dims(input.declared.shape) &&
        std::ranges::count(changed_inputs_, i) == 0)
      weights.push_back(i);
  }
  weights_ = std::move(weights);
}

void Runner::thaw(const WeightWatch::Change& change) {
  using enum WeightWatch::Change::Kind;
  short_lives_ = calls_unchanged_ < settling_calls ? short_lives_ + 1 : 0;
  calls_unchanged_ = 0;
  sample_.clear();
  const std::string weight = "the weight " + quote(imported_.graph.inputs()[change.input].name);
  switch (change.kind) {
    case edited: cause_ = weight + " has changed"; break;
    case exposed: cause_ = weight + " can no longer be watched"; break;
    case sealable: cause_ = weight + " can now be watched"; break;
    case refreshed: cause_ = "refresh() was called";
  }
  frozen_.reset();
}

bool Runner::have_settled(std::span<CallInput> inputs) {
  if (short_lives_ < 2) return true;
  if (calls_unchanged_++ % sampling_calls != 0) return false;
  std::string sample;
  for (const size_t i : weights_) {
    const DLTensor* view = inputs[i].look();
    if (view == nullptr || device_of(*view).is_gpu()) return false;
    sample += fingerprint(borrow(*view), settings_.machine.threads);
  }
  sample_age_ = sample == sample_ ? sample_age_ + sampling_calls : 0;
  sample_ = std::move(sample);
  return sample_age_ >= settling_calls;
}

std::shared_ptr<Runner::Frozen> Runner::freeze(std::span<CallInput> inputs) {
  const auto frozen =
      std::make_shared<Frozen>(Frozen{.watch = {weights_, inputs, settings_.machine.threads}});
  std::vector<std::string> unwatched;
  for (const size_t i : weights_) {
    const Input& input = imported_.graph.inputs()[i];
    const std::optional<Tensor>& weight = frozen->watch.constants()[i];
    if (!weight) {
      unwatched.push_back(input.name);
    } else if (weight->dtype() != input.declared.dtype ||
               shape_of(weight->shape()) != input.declared.shape) {
      return nullptr;
    }
  }
  if (!cause_.empty()) log_event(cause_ + ", so the weights are compiled in again");
  if (!unwatched.empty()) {
    log_event(
        strformat("{} of the weights, such as {}, may be written from outside PyTorch, so they "
                  "stay inputs and are not packed",
                  unwatched.size(), quote(unwatched[0])));
  }
  // Other threads run while it compiles. What they write, the next call's watch sees.
  frozen->program = compile_with(frozen->watch.constants());
  return frozen;
}

Runner::State Runner::choose_program(std::span<CallInput> inputs, std::shared_ptr<Frozen>& frozen) {
  if (freezing_ != Freezing::none) find_weights(inputs);
  freezing_ = Freezing::none;
  for (frozen = frozen_; frozen; frozen = frozen_) {
    const std::optional<WeightWatch::Change> change = frozen->watch.find_change(inputs);
    if (!change) {
      ++calls_unchanged_;
      return frozen->program;
    }
    // Another thread may have seen it first.
    if (frozen == frozen_) thaw(*change);
  }
  if (!weights_.empty() && have_settled(inputs)) {
    frozen = freeze(inputs);
    if (!frozen) return nullptr;
    frozen_ = frozen;
    ++calls_unchanged_;
    return frozen->program;
  }
  if (live_) return live_;
  if (!cause_.empty()) log_event(cause_ + "; as weights keep changing, they become inputs");
  return live_ = compile_with(std::vector<std::optional<Tensor>>(inputs.size()));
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

const Input* Runner::read_inputs(std::span<CallInput> inputs, const Frozen* frozen,
                                 std::span<Tensor> tensors, std::span<Number> numbers) const {
  auto replaced = replaced_inputs_.begin();
  for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
    const bool is_replaced = replaced != replaced_inputs_.end() && *replaced == i;
    if (is_replaced) ++replaced;
    if (frozen != nullptr && frozen->watch.constants()[i]) continue;
    const Input& input = imported_.graph.inputs()[i];
    if (!read_input(inputs[i], input.declared, imported_.input_devices[i], tensors[next],
                    numbers[next]))
      return &input;
    if (is_replaced && imported_.gpus.empty())
      tensors[next] = given_up_if_unshared(inputs[i], tensors[next]);
    ++next;
  }
  return nullptr;
}

std::string Runner::why_declined(std::span<CallInput> inputs) const {
  if (const aten::FixedLayout* layout = find_broken_layout(imported_, inputs))
    return quote(layout->input) + " lies otherwise in memory, and the function can tell";
  const State state = current();
  constexpr const char* weight_misfit = "a weight has another dtype, shape or device";
  if (!state) return weight_misfit;
  std::vector<Tensor> tensors(state->inputs.size());
  std::vector<Number> numbers(tensors.size());
  if (const Input* input = read_inputs(inputs, frozen_.get(), tensors, numbers))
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
  if (find_broken_layout(imported_, inputs) != nullptr) return Outcome::misfit;
  const auto decline = [&](const std::string& what) {
    if (misfit == Misfit::raise) fail("{} is not of the kind that was captured", what);
    return Outcome::misfit;
  };
  if (has_overlap(inputs)) return Outcome::overlap;
  const int thread_limit = follows_torch_threads_ ? torch_thread_count() : max_threads;
  const ScopedThreadLimit limit(thread_limit);
  std::shared_ptr<Frozen> frozen;
  const State state = choose_program(inputs, frozen);
  if (!state) return decline("a parameter");

  std::array<std::byte, 8192> stack;
  std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
  std::pmr::vector<Tensor> tensors(state->inputs.size() + graph.outputs().size(), &memory);
  std::pmr::vector<Number> numbers(state->inputs.size(), &memory);
  const auto given = std::span(tensors).first(state->inputs.size());
  if (const Input* misfit_input = read_inputs(inputs, frozen.get(), given, numbers))
    return decline("input " + quote(misfit_input->name));
  int64_t element_total = 0;
  for (const Tensor& tensor : given) element_total += tensor.element_count();
  const auto results = std::span(tensors).subspan(state->inputs.size());
  std::optional<ScopedStream> stream;
  if (state->machine.device.is_gpu()) follow_torch(state->machine.device, stream);
  const size_t count = imported_.layouts.size();
  {
    std::optional<ScopedThreadTeam> team;
    if (trains_ && openmp_start() != nullptr) team.emplace(openmp_start(), torch_thread_count());
    std::optional<Recycler::Scope> recycling;
    if (recycler_) recycling.emplace(*recycler_);
    std::optional<Interruptible> unlocked;
    if (!is_light_ || element_total > max_light_elements) unlocked.emplace();
    if (!state->routine->run(given, results, misfit)) return Outcome::misfit;
    for (size_t i = 0; stream && i < count; ++i)
      results[i] = to_device(results[i], imported_.output_devices[i]);
  }
  if (Replay::is_noting()) {
    Replay::Run noted{.program = state, .thread_limit = thread_limit};
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!frozen || !frozen->watch.constants()[i])
        noted.inputs.push_back(keep_input(inputs[i].object, given[noted.inputs.size()]));
    }
    Replay::note(std::move(noted));
  }
  outputs.reserve(count);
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
