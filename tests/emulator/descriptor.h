// The objects of cuBLASLt and cuDNN, which are bags of numbered attributes.
#pragma once

#include <cstring>
#include <map>
#include <string>

#include "gpu.h"

namespace supple::emulator {

struct Descriptor {
  int set(int attribute, const void* values, size_t bytes) {
    attributes[attribute].assign(static_cast<const char*>(values), bytes);
    return 0;
  }

  template <class Value>
  [[nodiscard]] std::vector<Value> all(int attribute) const {
    require(attributes.contains(attribute), "a descriptor has each attribute that it needs");
    const std::string& bytes = attributes.at(attribute);
    constexpr size_t each = sizeof(Value);  // NOLINT(bugprone-sizeof-expression): may be a handle.
    require(bytes.size() % each == 0, "an attribute has its documented type");
    std::vector<Value> values(bytes.size() / each);
    std::memcpy(static_cast<void*>(values.data()), bytes.data(), bytes.size());
    return values;
  }

  template <class Value>
  [[nodiscard]] Value one(int attribute) const {
    const std::vector<Value> values = all<Value>(attribute);
    require(values.size() == 1, "an attribute has its documented type");
    return values[0];
  }

  int kind = 0;
  bool is_final = false;
  std::map<int, std::string> attributes;
};

/// Gives a library's status.
template <class Object>
int create(Handle* handle, Object object) {
  *handle = new Object(std::move(object));
  return 0;
}

template <class Object>
int destroy(Handle handle) {
  delete static_cast<Object*>(handle);
  return 0;
}

template <class Object = Descriptor>
Object& at(Handle handle) {
  require(handle != nullptr, "a handle is not null");
  return *static_cast<Object*>(handle);
}

inline bool is_aligned(const void* address, int64_t bytes) {
  return reinterpret_cast<std::intptr_t>(address) % bytes == 0;
}

}  // namespace supple::emulator
