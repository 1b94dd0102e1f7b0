#include "passes/weights/weight_store.h"

#include <map>
#include <mutex>
#include <utility>

#include "base/digest.h"
#include "base/files.h"
#include "base/interrupt.h"
#include "base/memory.h"
#include "base/reach.h"

namespace supple {
namespace {

/// The contents decide, since an address may come to hold other numbers.
std::string key_of(const Tensor& given) {
  const auto [begin, end] = reach_of(given);
  const bool has_gaps = end - begin > given.element_count();
  const Tensor source = has_gaps ? given.clone() : given;
  const int64_t width = size_of(source.dtype());
  const std::string_view bytes(source.data<char>() + (has_gaps ? 0 : begin * width),
                               has_gaps ? source.byte_count() : (end - begin) * width);
  std::string key = strformat("{} {} {}", source, source.strides(), digest(bytes));
  release_mapped_pages(given);
  return key;
}

std::string key_for(const WeightRequest& request) {
  return strformat("{} {} {}", request.form, request.shape, join(request.sources, " ", key_of));
}

class WeightStore {
 public:
  std::shared_ptr<std::byte> find(const std::string& key) {
    const std::lock_guard lock(mutex_);
    const auto found = weights_.find(key);
    return found != weights_.end() ? found->second.lock() : nullptr;
  }

  void add(const std::string& key, const std::shared_ptr<std::byte>& memory) {
    const std::lock_guard lock(mutex_);
    if (weights_.size() >= 2 * size_after_sweep_) {
      std::erase_if(weights_, [](const auto& entry) { return entry.second.expired(); });
      size_after_sweep_ = weights_.size() + 1;
    }
    weights_[key] = memory;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<std::byte>> weights_;
  size_t size_after_sweep_ = 0;
};

}  // namespace

std::vector<Tensor> obtain_weights(std::span<const WeightRequest> requests,
                                   FunctionRef<void(size_t, const Tensor&)> fill) {
  // Never destroyed, as a thread may be compiling when the process ends.
  static WeightStore& store = *new WeightStore();
  const auto tensor_in = [&](size_t i, const std::shared_ptr<std::byte>& memory) {
    return Tensor::borrow(requests[i].dtype, requests[i].shape, memory.get(), memory);
  };
  std::vector<std::string> keys;
  std::vector<Tensor> tensors;
  int64_t missing_bytes = 0;
  for (size_t i = 0; i < requests.size(); ++i) {
    tensors.push_back(tensor_in(i, store.find(keys.emplace_back(key_for(requests[i])))));
    if (!tensors[i].owner())
      missing_bytes = checked_add(missing_bytes, aligned_size(tensors[i].byte_count()));
  }
  const std::shared_ptr<std::byte> block = allocate_pages(missing_bytes);
  int64_t offset = 0;
  for (size_t i = 0; i < requests.size(); ++i) {
    if (tensors[i].owner()) continue;
    check_interrupt();
    std::shared_ptr<std::byte> memory = store.find(keys[i]);
    if (!memory) {
      const int64_t bytes = aligned_size(tensors[i].byte_count());
      memory = part_of_pages(block, std::exchange(offset, offset + bytes), bytes);
      fill(i, tensor_in(i, memory));
      for (const Tensor& source : requests[i].sources) release_mapped_pages(source);
      store.add(keys[i], memory);
    }
    tensors[i] = tensor_in(i, memory);
  }
  return tensors;
}

}  // namespace supple
