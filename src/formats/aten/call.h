// One ATen node as its converter sees it, and the tables of converters.
#pragma once

#include <functional>
#include <set>

#include "formats/aten/memory.h"
#include "ir/infer.h"
#include "ir/promotion.h"
#include "ops/indexing.h"
#include "ops/math.h"

namespace supple::aten {

/// Thrown for a form of an op that its converter does not cover. PyTorch may then run it.
struct Unsupported {
  std::string reason;
};

/// What the converters of one graph share.
struct Scope {
  Graph& graph;
  const GraphSpec& spec;
  Symbols symbols;
  Memory memory;
  Value seed;
  int64_t random_ops = 0;
  StorageUse storage_use = StorageUse::none;
  /// The orders of axes in memory that we have worked out, where PyTorch's record may be wrong.
  std::map<std::string, Axes> layouts;

  /// The order of a tensor's axes in eager's memory, if its strides say.
  std::optional<Axes> layout(const std::string& name);
  [[nodiscard]] const TensorMeta& meta(const std::string& name) const;
  /// A tensor, or a number as a scalar.
  Value value(const Argument& argument);
};

/// Arguments go by the names in the op's schema. One that is left out or None is absent, and where
/// there is no fallback that is `Unsupported`.
class AtenCall {
 public:
  using Name = std::string_view;

  AtenCall(Scope& scope, const NodeSpec& node) : scope_(scope), node_(node) {}

  [[nodiscard]] Graph& graph() const { return scope_.graph; }
  [[nodiscard]] const NodeSpec& node() const { return node_; }
  bool has(Name name) { return find(name) != nullptr; }
  bool is_list(Name name) { return has(name) && find(name)->kind == Argument::Kind::list; }

  /// The first argument, whatever its name.
  Value input();
  /// A tensor, or a number as a scalar.
  Value value(Name name) { return scope_.value(get(name)); }
  Value value(Name name, Number fallback);
  Value optional(Name name) { return has(name) ? value(name) : Value(); }
  /// A list, in which None is an absent value.
  Values values(Name name);
  Expr size(Name name, std::optional<Expr> fallback = {});
  /// A list of sizes; empty if it is absent. One size counts as a list.
  Shape sizes(Name name);
  /// These must be the same in every call.
  int64_t integer(Name name, std::optional<int64_t> fallback = {});
  Axes integers(Name name);
  double real(Name name, std::optional<double> fallback = {});
  bool flag(Name name, bool fallback = false) { return integer(name, fallback ? 1 : 0) != 0; }
  std::string text(Name name, std::string_view fallback = "");
  std::optional<DType> dtype(Name name = "dtype");
  /// An axis of `x`, counted from the front. Rank 0 counts as rank 1.
  int64_t axis(Value x, std::optional<int64_t> fallback = {}, Name name = "dim");

  /// Marks arguments that cannot change the result.
  void ignore(std::initializer_list<Name> names) { read_.insert(names); }
  /// Throws `Unsupported` if the converter passed over an argument.
  void expect_all_read() const;

  /// What PyTorch recorded of a result. Its dtype carries PyTorch's default, which we cannot see.
  /// The fallback serves an overload that has no such result.
  [[nodiscard]] DType recorded_dtype(size_t result = 0, DType fallback = DType::f32) const;
  Shape recorded_shape(size_t result = 0);
  Shape input_strides();
  /// The order of the first argument's axes in eager's memory, if its strides say.
  std::optional<Axes> input_layout() { return scope_.layout(node_.arguments.at(0).value.text); }
  Symbols& symbols() { return scope_.symbols; }
  /// The first argument's whole storage as a vector, and where in that the argument starts.
  std::pair<Value, Expr> storage();

  /// An i64 of fresh random bits for each element.
  Value random_bits(const Shape& shape);
  /// Has a tensor argument take new values, once the conversion has succeeded.
  void update(Name name, Value values) { updates_.emplace_back(get(name).text, values); }
  [[nodiscard]] const auto& updates() const { return updates_; }

 private:
  const Argument* find(Name name);
  const Argument& get(Name name);
  Expr size_of(const Argument& argument);
  Shape sizes_of(const std::vector<Formula>& formulas);

  Scope& scope_;
  const NodeSpec& node_;
  std::set<Name> read_;
  std::vector<std::pair<std::string, Value>> updates_;
};

/// Adds the nodes for one ATen node, and gives a value for each result. It is known by the op's
/// name with no overload, and serves the in-place and `out` forms too.
class Converter {
 public:
  template <class Function>
  Converter(Function function)
      : function_(
            [function = std::move(function)](AtenCall& call) { return Values{function(call)}; }) {}

  Values operator()(AtenCall& call) const { return function_(call); }

 private:
  std::function<Values(AtenCall&)> function_;
};

using Converters = std::map<std::string_view, Converter>;

/// Each result comes from the first argument by views alone, and shares its memory.
Converters view_converters();
/// Each result shares the first argument's memory if its layout and dtype allow.
Converters maybe_view_converters();
Converters activation_converters();
Converters attention_converters();
Converters convolution_converters();
Converters creation_converters();
Converters elementwise_converters();
Converters embedding_converters();
Converters indexing_converters();
Converters joining_converters();
Converters norm_converters();
Converters pooling_converters();
Converters product_converters();
Converters random_converters();
Converters recurrent_converters();
Converters reduction_converters();
Converters resampling_converters();
Converters sorting_converters();

/// Requires `lhs relation rhs` of the sizes in each call.
void require(Value beside, Expr lhs, sym::Relation relation, Expr rhs, const std::string& reason);
/// `x`, or a vector of one element if it has rank 0.
Value at_least_vector(Value x);
/// A list of `count` sizes, from one that may have a single size for all or none at all.
Shape per_axis(Shape sizes, int64_t count, std::optional<Expr> fallback = {});
/// A lower or upper bound for the first argument, or an absent value. An integer that lies beyond
/// all that its dtype holds limits nothing.
Value clamp_bound(AtenCall& call, AtenCall::Name name, bool is_lower);
/// A mask that keeps each element with probability `chance`.
Value random_mask(AtenCall& call, const Shape& shape, Value chance);

}  // namespace supple::aten
