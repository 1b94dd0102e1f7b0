// The compile-time parameters of a node. An op's row says which of them it uses.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "base/host_function.h"
#include "ir/type.h"

namespace supple {

struct Attributes {
  int64_t axis = 0;  ///< Never negative once in a graph, nor are `axes`.
  Axes axes;
  Shape shape;
  Expr start;
  Expr size;
  int64_t step = 1;
  Shape strides;
  Shape pads;
  Shape dilations;
  int64_t groups = 1;
  DType dtype = DType::f32;
  Device device;
  std::optional<Tensor> value;
  double scale = 1;
  double cap = 0;
  double fill = 0;
  double epsilon = 0;
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
  bool keep_dims = false;
  bool wrap = false;
  bool approximate = false;
  bool narrowed = false;
  bool adds_fill = false;
  bool zero_masked = false;
  bool zero_nan = false;
  bool descending = false;
  bool relu = false;
  bool gelu = false;
  std::shared_ptr<const HostFunction> host;
  std::vector<Type> results;
};

/// Calls `visit(name, pointer to member)` for each field.
template <class Visit>
void for_each_attribute(Visit visit) {
  visit("axis", &Attributes::axis);
  visit("axes", &Attributes::axes);
  visit("shape", &Attributes::shape);
  visit("start", &Attributes::start);
  visit("size", &Attributes::size);
  visit("step", &Attributes::step);
  visit("strides", &Attributes::strides);
  visit("pads", &Attributes::pads);
  visit("dilations", &Attributes::dilations);
  visit("groups", &Attributes::groups);
  visit("dtype", &Attributes::dtype);
  visit("device", &Attributes::device);
  visit("value", &Attributes::value);
  visit("scale", &Attributes::scale);
  visit("cap", &Attributes::cap);
  visit("fill", &Attributes::fill);
  visit("epsilon", &Attributes::epsilon);
  visit("low", &Attributes::low);
  visit("high", &Attributes::high);
  visit("keep_dims", &Attributes::keep_dims);
  visit("wrap", &Attributes::wrap);
  visit("approximate", &Attributes::approximate);
  visit("narrowed", &Attributes::narrowed);
  visit("adds_fill", &Attributes::adds_fill);
  visit("zero_masked", &Attributes::zero_masked);
  visit("zero_nan", &Attributes::zero_nan);
  visit("descending", &Attributes::descending);
  visit("relu", &Attributes::relu);
  visit("gelu", &Attributes::gelu);
  visit("host", &Attributes::host);
  visit("results", &Attributes::results);
}

/// Calls `visit(pointer to member)` for the field with this name.
template <class Visit>
void visit_attribute(std::string_view name, Visit visit) {
  for_each_attribute([&](std::string_view candidate, auto field) {
    if (candidate == name) visit(field);
  });
}

/// Calls `visit` on each size in the attributes, which may be const.
template <class MaybeConst, class Visit>
void for_each_size(MaybeConst& attributes, Visit visit) {
  visit(attributes.start);
  visit(attributes.size);
  for (auto* sizes :
       {&attributes.shape, &attributes.strides, &attributes.pads, &attributes.dilations}) {
    for (auto& size : *sizes) visit(size);
  }
  for (auto& type : attributes.results) {
    for (auto& size : type.shape) visit(size);
  }
}

/// Whether a `convolve` with these attributes can use Winograd's method.
inline bool suits_winograd(const Attributes& at) {
  return at.groups == 1 && at.shape == Shape{3, 3} && at.strides == Shape{1, 1} &&
         at.dilations == Shape{1, 1};
}

/// Floats and tensors compare by their bits.
bool operator==(const Attributes& a, const Attributes& b);
size_t hash_of(const Attributes& attributes);

}  // namespace supple
