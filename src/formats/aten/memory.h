// PyTorch's tensors share memory and change in place. This keeps track of that, so that the graph
// can stay pure.
#pragma once

#include <map>
#include <memory>

#include "formats/aten/model.h"
#include "formats/aten/symbols.h"

namespace supple::aten {

/// The order of the axes in memory, outermost first, if the strides leave no gap and no overlap.
std::optional<Axes> dense_order(const TensorMeta& meta, Symbols& symbols);

class Memory {
 public:
  /// A tensor with memory of its own.
  void define(const std::string& name, Value value, const TensorMeta* meta = nullptr);
  /// The same for memory that the caller sees.
  void define_input(const std::string& name, Value value, const TensorMeta& meta);
  /// A tensor that comes from the current value of `parent`, or of its storage, by views alone.
  void define_view(const std::string& name, const std::string& parent, Value view);
  /// A tensor that may or may not share the memory of `parent`. After a write to either one,
  /// reading the other is an error.
  void define_twin(const std::string& name, const std::string& parent, Value value,
                   const TensorMeta* meta);

  /// The tensor as it is after all the writes so far.
  Value read(const std::string& name);
  void write(const std::string& name, Value values);

  /// The tensor that owns the memory, as it is now.
  struct Storage {
    Value root;
    const TensorMeta* meta = nullptr;
    bool is_input = false;
    bool is_stale = false;
    std::vector<std::weak_ptr<Storage>> twins;
  };
  const Storage& storage(const std::string& name) { return *find(name).storage; }

 private:
  struct Binding {
    std::shared_ptr<Storage> storage;
    Value root;  ///< What the storage's root was when `value` was derived.
    Value value;
  };

  Binding& find(const std::string& name);

  std::map<std::string, Binding> bindings_;
};

}  // namespace supple::aten
